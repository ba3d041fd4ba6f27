"""Saving a cluster, and what clients then find in one that is restored from it."""

import asyncio
import threading
from contextlib import closing
from datetime import timedelta
from functools import partial
from pathlib import Path

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from tests.support.client import SupportClient
from tests.support.snapshots import commit, delete_records, observe, transactional_producer, write
from tests.support.waiting import wait_until
from tinybroker import (
    ArgumentError,
    BrokerError,
    Cluster,
    StartupError,
    TimedOutError,
    connect,
    real_time,
)
from tinybroker.client import configs
from tinybroker.config.description import Resource
from tinybroker.local.snapshots import file, loading, saving
from tinybroker.local.snapshots.batches import BatchRewriter
from tinybroker.local.snapshots.file import Contents, SavedPartition, SavedTopic
from tinybroker.log.replication.leader_partition import LeaderPartition
from tinybroker_protocol import records
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.alter_configs_request import (
    AlterableConfig,
    AlterConfigsRequest,
    AlterConfigsResource,
)

DAY_MS = 86_400_000


def values(cluster, topic, **options):
    return [record.value for record in cluster.records(topic, **options)]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A snapshot with gaps of every kind, and what its cluster showed."""
    path = tmp_path_factory.mktemp("saved") / "all.snapshot"
    with Cluster() as cluster:
        cluster.create_topic("orders", partitions=3, config={"retention.ms": 3 * DAY_MS})
        rows = [{"id": number} for number in range(30)]
        cluster.send("orders", rows, key="id", headers=[("a", "1"), ("a", None)])
        cluster.create_topic("unused", partitions=12)
        cluster.create_topic("users", config={"cleanup.policy": "compact"})
        for key, value in (("ann", b"1"), ("bob", b"2"), ("ann", b"3"), ("bob", None)):
            cluster.send("users", [value], key=key.encode())
        cluster.compact("users")
        cluster.send("trimmed", [b"a secret", b"kept"])
        delete_records(cluster, "trimmed", 1)
        cluster.send("drained", [b"a", b"b", b"c"])
        delete_records(cluster, "drained", 3)
        cluster.create_topic("payments")
        first, second = (transactional_producer(cluster, name) for name in "ab")
        write(first, "payments", b"aborted")
        write(second, "payments", b"paid", end="commit")
        first.abort_transaction(30)
        write(first, "payments", b"paid too", end="commit")
        commit(cluster, "billing", "orders", 1, 4, "a note")
        cluster.snapshot(path)
        return path, observe(cluster)


@pytest.fixture(scope="module")
def shared():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(shared):
    yield shared
    shared.reset()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.snapshot"


def forge(path, batches, *, start=0, config=None):
    """A snapshot of one partition of "t", as from a cluster that no test could set up."""
    with file.writing(str(path)) as writer:
        position, rewriter = writer.position, BatchRewriter(start)
        for batch in batches:
            for piece in rewriter.rewrite(records.read_header(batch), batch):
                writer.write(piece)
        partition = SavedPartition(start, rewriter.end_offset, position, writer.position - position)
        topic = SavedTopic("t", None, config or {}, {}, [partition])
        writer.finish(Contents(real_time.wall_ms(), [topic], []))


def days_ago(monkeypatch, days):
    now_ms = real_time.wall_ms() - days * DAY_MS
    monkeypatch.setattr(saving, "real_time", type("Past", (), {"wall_ms": lambda: now_ms}))
    return now_ms


def test_the_sample_has_the_gaps_that_it_is_meant_to(saved):
    path, (seen, offsets) = saved
    assert [(each.offset, each.value) for each in seen["users"]["committed"]] == [
        (2, b"3"),
        (3, None),
    ]
    assert [each.offset for each in seen["payments"]["committed"]] == [1, 4]
    assert [each.offset for each in seen["payments"]["uncommitted"]] == [0, 1, 4]
    assert (seen["drained"]["starts"], seen["drained"]["ends"]) == ({0: 3}, {0: 3})
    assert offsets == {"billing": {("orders", 1): (4, "a note")}}
    assert b"kept" in path.read_bytes()
    assert b"a secret" not in path.read_bytes()


@pytest.mark.parametrize(
    ("nodes", "processes"),
    [(1, False), (2, False), (5, False), pytest.param(3, True, marks=pytest.mark.slow)],
)
def test_a_cluster_of_any_size_starts_with_all_of_it(saved, nodes, processes):
    path, seen = saved
    before = path.read_bytes()
    with Cluster(nodes=nodes, processes=processes, snapshot=path) as cluster:
        assert observe(cluster) == seen
        cluster.wait_until_healthy(timeout=0)
        described = SupportClient(cluster).describe_topic("orders")
        assert {len(each.isr) for each in described.partitions} == {min(nodes, 3)}
        assert cluster.log("drained").append(b"d") == 3
        assert cluster.log("payments").append(b"more") == 6
    assert path.read_bytes() == before


@pytest.mark.slow
def test_every_replica_has_it_and_it_outlasts_a_power_cut(saved, tmp_path):
    path, seen = saved
    with Cluster(nodes=3, snapshot=path) as cluster:
        for node in cluster.nodes:
            node.wipe()
            node.restart()
            cluster.wait_until_healthy()
        assert observe(cluster) == seen
    with Cluster(data_dir=tmp_path, snapshot=path) as cluster:
        cluster.node(1).power_off()
        cluster.node(1).restart()
        assert observe(cluster) == seen


def test_restore_heals_and_replaces_all_and_can_be_repeated(saved):
    path, seen = saved
    with Cluster(nodes=3) as cluster:
        for _ in range(2):
            cluster.send("orders", [b"stale"])
            cluster.send("other", [b"stale"])
            SupportClient(cluster).commit("stale", {("orders", 0): 1})
            cluster.fail("Fetch", error="CORRUPT_MESSAGE", times=None)
            cluster.node(3).stop()
            cluster.restore(path)
            assert observe(cluster) == seen
            assert cluster.requests() == []
        cluster.reset()
        assert observe(cluster) == ({}, {})


def test_a_snapshot_of_a_restored_cluster_is_the_same(saved, cluster, path):
    async def twice():
        await cluster.aio.restore(saved[0])
        await cluster.aio.snapshot(path)
        await cluster.aio.restore(path)

    asyncio.run(twice())
    assert observe(cluster) == saved[1]


def test_only_the_named_topics_and_their_offsets_are_saved(saved, cluster, path):
    cluster.restore(saved[0])
    with pytest.raises(BrokerError, match="'absent' does not exist"):
        cluster.snapshot(path, topics=["users", "absent"])
    with pytest.raises(ArgumentError, match="is internal"):
        cluster.snapshot(path, topics="__consumer_offsets")
    cluster.snapshot(path, topics="users")
    cluster.restore(path)
    assert observe(cluster) == ({"users": saved[1][0]["users"]}, {})


def test_an_open_transaction_is_aborted_in_the_copy_and_hides_no_later_record(cluster, path):
    cluster.create_topic("t")
    producer = transactional_producer(cluster, "a")
    write(producer, "t", b"open")
    cluster.send("t", [b"behind it"])
    cluster.snapshot(path)
    with Cluster(snapshot=path) as copy:
        assert values(copy, "t") == [b"behind it"]
        assert values(copy, "t", isolation_level="read_uncommitted") == [b"open", b"behind it"]
    producer.commit_transaction(30)
    write(producer, "t", b"open at the restore")
    cluster.restore(path)
    assert cluster.log("t").append(b"next") == 3  # no marker of the old topic's got into it


def test_a_live_producer_goes_on_though_the_snapshot_has_its_earlier_batches(cluster, path):
    cluster.create_topic("t")
    producer = Producer(cluster.client_config("confluent-kafka") | {"enable.idempotence": True})
    producer.list_topics("t", timeout=30)
    for value in (b"a", b"b", b"c"):
        producer.produce("t", value)
        assert producer.flush(30) == 0
        if value == b"a":
            cluster.snapshot(path)
        if value == b"b":
            cluster.restore(path)
    assert values(cluster, "t") == [b"a", b"c"]


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_live_consumer_goes_on_from_the_restored_offset(protocol, path):
    quick = {
        "group.consumer.heartbeat.interval.ms": 50,
        "group.consumer.min.heartbeat.interval.ms": 50,
    }
    with Cluster(broker_config=quick) as cluster:
        cluster.send("t", [b"a", b"b", b"c"])
        SupportClient(cluster).commit("g", {("t", 0): 1})
        cluster.snapshot(path)
        settings = cluster.client_config("confluent-kafka") | {
            "group.id": "g",
            "group.protocol": protocol,
            "auto.offset.reset": "earliest",
            "fetch.wait.max.ms": 10,
            "fetch.error.backoff.ms": 10,
        }
        if protocol == "classic":
            settings["heartbeat.interval.ms"] = 50
        read, stop = [], threading.Event()

        def consume():
            with closing(Consumer(settings)) as consumer:
                consumer.subscribe(["t"])
                while not stop.is_set():
                    if (message := consumer.poll(0.01)) is not None and not message.error():
                        read.append(message.value())

        thread = threading.Thread(target=consume)
        thread.start()
        try:
            wait_until(lambda: len(read) >= 2)
            cluster.restore(path)
            cluster.send("t", [b"d"])
            wait_until(lambda: read[2:][-3:] == [b"b", b"c", b"d"], timeout=20)
        finally:
            stop.set()
            thread.join()
        assert read == [b"b", b"c", b"b", b"c", b"d"]


def test_clients_are_told_to_retry_while_the_logs_are_being_filled(saved, cluster, monkeypatch):
    fill, refusals = loading._fill, []

    def try_to_use():
        with connect(cluster.bootstrap_servers, timeout=0.3) as client:
            for use in (client.log("trimmed").latest, partial(client.log("trimmed").append, b"x")):
                with pytest.raises(TimedOutError) as raised:
                    use()
                refusals.append(str(raised.value))

    async def fill_later(*arguments):
        if not refusals:
            await asyncio.to_thread(try_to_use)
        await fill(*arguments)

    monkeypatch.setattr(loading, "_fill", fill_later)
    cluster.restore(saved[0])
    assert "NOT_LEADER_OR_FOLLOWER" in refusals[0]
    assert observe(cluster) == saved[1]


def test_a_log_whose_filling_was_interrupted_is_completed(cluster, path, monkeypatch):
    written = [bytes([number]) * 700_000 for number in range(4)]
    for value in written:
        cluster.send("t", [value])
    cluster.snapshot(path)
    append = LeaderPartition.append_placed

    def deposed_after_each_run(leader, batches):
        append(leader, batches)
        raise KafkaError(ErrorCode.NOT_LEADER_OR_FOLLOWER)

    monkeypatch.setattr(LeaderPartition, "append_placed", deposed_after_each_run)
    cluster.restore(path)
    assert values(cluster, "t") == written


def test_a_real_consumer_skips_what_was_aborted_or_compacted(saved, cluster):
    cluster.restore(saved[0])
    write(transactional_producer(cluster, "a"), "payments", b"new", end="commit")
    settings = {"group.id": "g", "fetch.wait.max.ms": 10}
    with closing(Consumer(cluster.client_config("confluent-kafka") | settings)) as consumer:
        consumer.list_topics(timeout=30)
        consumer.assign([TopicPartition(name, 0, 0) for name in ("payments", "users")])
        read = sorted(
            (each.topic(), each.offset(), each.value()) for each in consumer.consume(5, 30)
        )
    assert read == [
        ("payments", 1, b"paid"),
        ("payments", 4, b"paid too"),
        ("payments", 6, b"new"),
        ("users", 2, b"3"),
        ("users", 3, None),
    ]


def test_retention_counts_as_if_no_time_had_passed(cluster, path, tmp_path, monkeypatch):
    then_ms = days_ago(monkeypatch, 400)
    cluster.create_topic("t", config={"retention.ms": 3 * DAY_MS})
    cluster.send("t", [b"two days old"], timestamp=then_ms - 2 * DAY_MS)
    cluster.snapshot(path)
    monkeypatch.undo()
    cluster.restore(path)
    cluster.snapshot(path)  # it must pass on the pause
    with Cluster(nodes=3, data_dir=tmp_path / "data", snapshot=path):
        pass
    with Cluster(nodes=3, data_dir=tmp_path / "data") as copy:
        copy.leader("t").stop()
        setting = AlterableConfig(name="retention.ms", value=str(3 * DAY_MS))
        resource = AlterConfigsResource(
            resource_type=Resource.TOPIC, resource_name="t", configs=[setting]
        )
        copy.leader("t")
        SupportClient(copy).ask("alter", AlterConfigsRequest(resources=[resource]), "responses")
        copy.advance_clock(timedelta(hours=23))
        assert [each.timestamp_ms for each in copy.records("t")] == [then_ms - 2 * DAY_MS]
        copy.send("t", [b"new"])
        copy.advance_clock(timedelta(hours=2))
        assert values(copy, "t") == [b"new"]
        copy.advance_clock(timedelta(days=3))
        assert values(copy, "t") == []


def test_the_compaction_lag_counts_so_too(cluster, path, monkeypatch):
    then_ms = days_ago(monkeypatch, 400)
    cluster.create_topic("t", config={"cleanup.policy": "compact", "min.compaction.lag.ms": DAY_MS})
    cluster.send("t", [b"1", b"2"], key=b"k", timestamp=then_ms)
    cluster.snapshot(path)
    cluster.restore(path)
    cluster.advance_clock(timedelta(hours=23))
    assert values(cluster, "t") == [b"1", b"2"]
    cluster.advance_clock(timedelta(hours=2))
    assert values(cluster, "t") == [b"2"]


def test_a_tombstone_whose_horizon_has_passed_since_is_kept(cluster, path):
    batch = records.build_batch([records.Record(b"k", None, 1000)])
    batch = records.rebuild_batch(batch, records.read_records(batch), delete_horizon=2000)
    forge(path, [batch], config={"cleanup.policy": "compact"})
    cluster.restore(path)
    cluster.compact("t")
    assert [(each.value, each.timestamp_ms) for each in cluster.records("t")] == [(None, 1000)]


def test_the_old_brokers_retention_holds_unless_the_new_one_was_given_its_own(cluster, path):
    with Cluster(broker_config={"log.retention.hours": -1}) as source:
        source.send("t", [b"a"], timestamp=10**12)
        source.snapshot(path)
    cluster.restore(path)
    cluster.advance_clock(0)
    assert values(cluster, "t") == [b"a"]
    with Cluster(snapshot=path, broker_config={"log.retention.ms": DAY_MS}) as copy:
        copy.advance_clock(0)
        assert values(copy, "t") == []


@pytest.mark.slow
def test_a_replication_factor_that_was_chosen_is_kept_as_far_as_it_fits(path):
    with Cluster(nodes=4) as source:
        for name, factor in (("one", 1), ("usual", None), ("four", 4)):
            source.create_topic(name, replication_factor=factor, config={"min.insync.replicas": 3})
        source.snapshot(path)
    for nodes, expected in ((2, [1, 2, 2]), (5, [1, 3, 4])):
        with Cluster(nodes=nodes, snapshot=path) as copy:
            described = map(SupportClient(copy).describe_topic, ("one", "usual", "four"))
            assert [len(each.partitions[0].replicas) for each in described] == expected
            assert copy.log("four").append(b"writable") == 0


def test_a_setting_that_tinybroker_lacks_is_left_out_with_a_warning(cluster, path, caplog):
    config = {"confluent.tier.enable": "true", "remote.storage.enable": "true", "flush.ms": "5"}
    forge(path, [], config=config)
    cluster.restore(path)
    with SupportClient(cluster).session() as session:
        assert configs.overrides(session, "t") == {"flush.ms": "5"}
    assert "lacks the setting 'confluent.tier.enable=true', so 't' is" in caplog.text
    assert "'remote.storage.enable=true'" in caplog.text


def test_gaps_wider_than_a_segment_and_batches_larger_than_a_read(path):
    written = {10**10: b"a" * (3 << 20), 2 * 10**10: b"b", 2 * 10**10 + 1: b"c" * (9 << 20)}
    now_ms = real_time.wall_ms()
    batches = [
        records.build_batch([records.Record(None, value, now_ms)], base_offset=offset)
        for offset, value in written.items()
    ]
    forge(path, batches, start=7)
    with Cluster(nodes=2, snapshot=path) as cluster:
        cluster.leader("t").stop()
        assert {each.offset: each.value for each in cluster.records("t")} == written


def test_a_save_that_retention_overtakes_begins_the_partition_anew(cluster, path, monkeypatch):
    cluster.send("t", [b"a", b"b", b"c"])
    fetch = saving._TopicCopier._fetch

    def overtaken(self, topic, partition, offset):
        delete_records(cluster, "t", 2)
        return fetch(self, topic, partition, offset)

    monkeypatch.setattr(saving._TopicCopier, "_fetch", overtaken)
    cluster.snapshot(path)
    cluster.restore(path)
    assert [(each.offset, each.value) for each in cluster.records("t")] == [(2, b"c")]


def test_a_save_that_fails_leaves_the_old_file_and_no_other(path, tmp_path):
    with Cluster(nodes=3) as cluster:
        cluster.create_topic("t", replication_factor=1)
        cluster.snapshot(path)
        before = path.read_bytes()
        cluster.leader("t").kill()
        with cluster._session.within(0.1), pytest.raises(TimedOutError):
            cluster.snapshot(path)
        with pytest.raises(ArgumentError, match=r"cannot write the snapshot .* not a file"):
            cluster.snapshot(tmp_path)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)


def test_a_snapshot_that_is_damaged_or_does_not_fit_changes_nothing(saved, path):
    path.write_bytes(saved[0].read_bytes()[:-40])
    with Cluster(broker_config={"max.partitions": 10}) as cluster:
        cluster.send("mine", [b"a"])
        SupportClient(cluster).commit("g", {("mine", 0): 1})
        before, fault = observe(cluster), cluster.fail("Produce", error="CORRUPT_MESSAGE")
        with pytest.raises(ArgumentError, match=r"a\.snapshot' is damaged or half-written"):
            cluster.restore(path)
        assert fault.active
        with pytest.raises(BrokerError, match=r"all\.snapshot'.*max\.partitions"):
            cluster.restore(saved[0])
        assert observe(cluster) == before


def test_only_an_empty_directory_is_seeded(saved, tmp_path):
    directory = tmp_path / "data"
    with pytest.raises(ArgumentError, match="No such file"):
        Cluster(data_dir=directory, snapshot=tmp_path / "absent").start()
    assert not directory.exists()
    with Cluster(data_dir=directory, snapshot=saved[0]) as cluster:
        cluster.send("trimmed", [b"mine"])
    with Cluster(data_dir=directory, snapshot=saved[0]) as cluster:
        assert values(cluster, "trimmed") == [b"kept", b"mine"]


def test_a_directory_that_is_half_seeded_is_never_taken_for_data(saved, tmp_path):
    path, seen = saved
    with pytest.raises(BrokerError):
        Cluster(data_dir=tmp_path, snapshot=path, broker_config={"max.partitions": 10}).start()
    with pytest.raises(StartupError, match="only a part of a snapshot"):
        Cluster(data_dir=tmp_path).start()
    with Cluster(data_dir=tmp_path, snapshot=path) as cluster:
        assert observe(cluster) == seen
    with Cluster(data_dir=tmp_path) as cluster:
        assert observe(cluster) == seen


def test_a_secured_cluster_saves_and_restores_and_keeps_its_users(saved, path):
    with Cluster(nodes=2, users={"ann": "secret"}, snapshot=saved[0]) as cluster:
        cluster.snapshot(path)
        cluster.restore(path)
        assert observe(cluster) == saved[1]


@pytest.mark.kafka(snapshot=Path("tests/formats/v1.snapshot"), topics=["extra"])
def test_the_marker_takes_a_path_from_the_root_directory(request, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    cluster = request.getfixturevalue("kafka_cluster")
    assert (values(cluster, "trimmed"), values(cluster, "extra")) == ([b"kept"], [])
