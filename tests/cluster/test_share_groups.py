"""Share groups through fail-overs, at their limits, and under a test's controls."""

import contextlib
import json

import confluent_kafka
import pytest
from click.testing import CliRunner

from tests.compat.differential.answers import error_codes
from tests.support import share
from tests.support.batches import Record, batch
from tests.support.client import SupportClient
from tests.support.share import ACCEPT, RELEASE, RENEW
from tests.support.topics import Topic, produce_request
from tests.support.waiting import wait_until
from tests.support.wire import Connection
from tinybroker import BrokerError, Cluster, TimedOutError
from tinybroker.cli.root import root
from tinybroker.client import share_groups, topics
from tinybroker.coordinators.share import delayed_share_fetch, manager, sessions
from tinybroker.testing.report import FailureReport
from tinybroker_protocol.errors import ErrorCode

GROUP = "workers"
SMALL = {"offsets.topic.num.partitions": 1}


@pytest.fixture(scope="module")
def shared():
    with Cluster(broker_config=SMALL) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared):
    shared.reset()
    return shared


@pytest.fixture
def member():
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(Member(*arguments, **options))


class Member(Connection):
    """It has joined the group, and has a session with the partition's leader."""

    def __init__(self, cluster, topic, name="a", node=None):
        super().__init__((node or cluster.leader(topic.name, 0)).address)
        self.session = share.Session(GROUP, name, topic)
        joining = share.heartbeat_request(GROUP, name, 0, [topic.name])
        wait_until(lambda: not call(cluster.coordinator(GROUP), joining).error_code, "the group")

    def fetch(self, wait_ms=0, **fields):
        return self.call(self.session.fetch(max_wait_ms=wait_ms, **fields))

    def take(self, wait_ms=30_000, **fields):
        return share.acquired_in(self.fetch(wait_ms, **fields))

    def say(self, *acknowledgements, **fields):
        return error_codes(self.call(self.session.acknowledge(*acknowledgements, **fields)))


def call(node, request):
    with Connection(node.address) as connection:
        return connection.call(request)


def jobs(cluster, count, *, reset="earliest", **options):
    setting = share.settings_request(GROUP, auto_offset_reset=reset)
    assert not error_codes(call(cluster.nodes[0], setting))
    cluster.create_topic("jobs", **options)
    topic = Topic("jobs", SupportClient(cluster).describe_topic("jobs").id)
    call(cluster.leader("jobs", 0), produce_request(topic, {0: batch(*[b"job"] * count)}))
    return topic


def command(cluster, *words, status=0):
    result = CliRunner().invoke(root, ["groups", *words, "--bootstrap", cluster.bootstrap_servers])
    assert result.exit_code == status, result.output
    return result.output


def test_what_was_accepted_or_released_outlasts_the_leader_and_the_coordinator(member):
    with Cluster(nodes=3, broker_config=SMALL) as cluster:
        topic = jobs(cluster, 6)
        first = member(cluster, topic)
        assert len(first.take()) == 6
        assert not first.say((0, 0, ACCEPT), (2, 4, ACCEPT, RELEASE, ACCEPT))
        for node in (cluster.leader("jobs", 0), cluster.coordinator(GROUP)):
            node.kill()
            node.restart()
            cluster.wait_until_healthy()
        for node in cluster.nodes:
            node.stop()
        cluster.heal()
        cluster.wait_until_healthy()
        got = member(cluster, topic, "b").take()
        assert got.keys() == {1, 3, 5} and got[3] == got[1] + 1


def test_a_leader_that_was_cut_off_confirms_and_delivers_nothing(member):
    settings = SMALL | {"offsets.commit.timeout.ms": 500, "auto.leader.rebalance.enable": False}
    with Cluster(nodes=3, broker_config=settings) as cluster:
        topic = jobs(cluster, 4)
        old = cluster.leader("jobs", 0)
        stale = member(cluster, topic)
        assert stale.take(max_records=1, share_acquire_mode=share.RECORD_LIMIT) == {0: 1}
        cluster.isolate(old)
        wait_until(lambda: cluster.leader("jobs", 0) != old, "a new leader")
        current = member(cluster, topic, "b")
        assert len(current.take()) == 4
        assert not current.say((1, 3, ACCEPT))
        assert stale.take(0) == {}
        assert stale.say((0, 0, ACCEPT))


def test_no_partition_starves_behind_another_ones_backlog(cluster, member):
    topic = jobs(cluster, 20, partitions=2)
    call(cluster.nodes[0], produce_request(topic, {1: batch(*[b"job"] * 20)}))
    worker, served = member(cluster, topic), []
    worker.session.indexes = [0, 1]
    for _ in range(8):
        answer = worker.fetch(30_000, max_records=1, share_acquire_mode=share.RECORD_LIMIT)
        served += [index for index in (0, 1) if share.acquired_in(answer, index)]
        assert not worker.say()  # takes an epoch of the session, as each commit of a client does
    assert sorted(served[-4:]) == [0, 0, 1, 1]


def test_the_wrong_node_names_the_leader(member):
    with Cluster(nodes=2, broker_config=SMALL) as cluster:
        topic = jobs(cluster, 1)
        leader = cluster.leader("jobs", 0)
        (other,) = set(cluster.nodes) - {leader}
        response = member(cluster, topic, node=other).fetch()
        (answer,) = share.partitions_in(response)
        assert answer.error_code == ErrorCode.NOT_LEADER_OR_FOLLOWER
        assert answer.current_leader.leader_id == response.node_endpoints[0].node_id == leader.id


def test_advance_clock_ends_locks_but_for_the_renewed(cluster, member):
    topic = jobs(cluster, 2)
    a, b = member(cluster, topic), member(cluster, topic, "b")
    a.take()
    cluster.advance_clock(16)
    assert not a.say((1, 1, RENEW), is_renew_ack=True)
    assert b.take(0) == {}
    cluster.advance_clock(16)
    assert b.take(0) == {0: 2}
    assert a.say((0, 0, ACCEPT)) == {ErrorCode.INVALID_RECORD_STATE}
    assert not a.say((1, 1, ACCEPT))


def test_skipped_time_counts_for_a_start_by_duration(cluster, member):
    topic = jobs(cluster, 2, reset="by_duration:P2D")
    cluster.advance_clock(2 * 86_400)
    cluster.send("jobs", ["new"])
    assert member(cluster, topic).take() == {2: 1}


def test_compacted_records_are_passed_over(cluster, member):
    cluster.create_topic("jobs", config={"cleanup.policy": "compact"})
    topic = Topic("jobs", SupportClient(cluster).describe_topic("jobs").id)
    call(cluster.nodes[0], share.settings_request(GROUP, auto_offset_reset="earliest"))
    for key in "abbba":
        call(cluster.nodes[0], produce_request(topic, {0: batch(Record(b"job", key.encode()))}))
    cluster.compact("jobs")
    a = member(cluster, topic)
    assert a.take() == {3: 1, 4: 1}
    assert not a.say((3, 4, ACCEPT))
    cluster.wait_for_lag(GROUP, 0, timeout=0)


def test_a_lock_and_a_member_run_out_by_themselves(member):
    settings = {
        "group.share.record.lock.duration.ms": 1000,
        "group.share.session.timeout.ms": 1000,
        "group.share.heartbeat.interval.ms": 100,
    }
    with Cluster(broker_config=SMALL | settings) as cluster:
        a = member(cluster, jobs(cluster, 1))
        assert [a.take(), a.take()] == [{0: 1}, {0: 2}]
        cluster.wait_for_members(GROUP, 0)


def test_an_operators_change_reaches_a_leader_that_still_has_a_session(cluster, member):
    topic = jobs(cluster, 2)
    a = member(cluster, topic)
    a.take()
    assert not a.say((0, 0, ACCEPT))
    assert "stop its consumers first" in command(cluster, "reset", GROUP, "--to", "0", status=1)
    call(cluster.nodes[0], share.heartbeat_request(GROUP, "a", -1))
    command(cluster, "reset", GROUP, "--to", "earliest")
    assert member(cluster, topic, "b").take() == {0: 1, 1: 1}
    assert a.say((1, 1, ACCEPT)) == {ErrorCode.INVALID_RECORD_STATE}


def test_the_command_the_waits_and_the_report_agree_on_the_lag(cluster, member):
    topic = jobs(cluster, 5, reset="latest")
    command(cluster, "reset", GROUP, "--share", "--topic", "jobs", "--to", "earliest")
    a = member(cluster, topic)
    a.take()
    assert not a.say((0, 0, ACCEPT), (3, 4, ACCEPT))
    assert command(cluster, "list").split()[3:] == [GROUP, "Stable", "share"]
    described = json.loads(command(cluster, "describe", GROUP, "--json"))
    row = {"topic": "jobs", "partition": 0, "start": 1, "end": 5, "lag": 2, "readers": 1}
    assert described["partitions"] == [row | {"lag_exact": True}]
    report = FailureReport(cluster).text()
    assert "'workers' (share): Stable, 1 member, lag 2" in report and "latest" not in report
    cluster.wait_for_lag(GROUP, 2, timeout=0)
    with pytest.raises(TimedOutError, match="is done up to 1 and ends at 5"):
        cluster.wait_for_lag(GROUP, 1, timeout=0)
    with pytest.raises(BrokerError, match="is a share group"):
        cluster.rebalance(GROUP)


def test_the_report_explains_a_start_at_the_end(cluster, member):
    assert member(cluster, jobs(cluster, 3, reset="latest")).take(0) == {}
    assert "was not given the first 3 records of 'jobs'" in FailureReport(cluster).text()


def test_a_deleted_topic_takes_its_progress_along(cluster, member):
    a = member(cluster, jobs(cluster, 1))
    a.take()
    with SupportClient(cluster).session() as session:
        topics.delete_topics(session, ["jobs"])
        assert share_groups.progress(session, GROUP) == {}
    assert error_codes(a.fetch()) == {ErrorCode.UNKNOWN_TOPIC_ID}
    assert member(cluster, jobs(cluster, 1)).take() == {0: 1}


def test_a_live_consumer_goes_on_after_a_restore_and_a_reset(tmp_path):
    with Cluster(broker_config=SMALL | {"group.share.heartbeat.interval.ms": 100}) as cluster:
        jobs(cluster, 2)
        settings = {"bootstrap.servers": cluster.bootstrap_servers, "group.id": GROUP}
        with confluent_kafka.ShareConsumer(settings | {"log_level": 0}) as consumer:

            def next_offsets():
                offsets = wait_until(
                    lambda: [m.offset() for m in consumer.poll(0.1) if not m.error()]
                )
                consumer.commit_sync()
                return offsets

            consumer.subscribe(["jobs"])
            assert next_offsets() == [0, 1]
            cluster.send("jobs", ["third"])
            cluster.snapshot(tmp_path / "saved")
            assert next_offsets() == [2]
            cluster.restore(tmp_path / "saved")
            assert next_offsets() == [2]
            with SupportClient(cluster).session() as session:
                own = share_groups.overrides(session, GROUP)
                assert own == {"share.auto.offset.reset": "earliest"}
                cluster.reset()
                assert share_groups.overrides(session, GROUP) == {}
            jobs(cluster, 1)
            assert next_offsets() == [0]


def test_members_and_sessions_are_bounded(member):
    limits = {"group.share.max.size": 2, "group.share.max.share.sessions": 1}
    with Cluster(broker_config=SMALL | limits) as cluster:
        topic = jobs(cluster, 1)
        a, b = member(cluster, topic), member(cluster, topic, "b")
        third = call(cluster.nodes[0], share.heartbeat_request(GROUP, "c", 0, ["jobs"]))
        assert third.error_code == ErrorCode.GROUP_MAX_SIZE_REACHED
        a.take()
        assert b.fetch(epoch=0).error_code == ErrorCode.SHARE_SESSION_LIMIT_REACHED
        a.close()
        assert wait_until(lambda: b.take(epoch=0), "a session") == {0: 2}


def test_locks_and_partitions_are_bounded_on_a_node(cluster, member, monkeypatch):
    topic = jobs(cluster, 2)
    cluster.send("jobs", ["third"])
    monkeypatch.setattr(delayed_share_fetch, "MAX_LOCKS", 2)
    a = member(cluster, topic)
    assert a.take(max_records=1) == {0: 1, 1: 1}
    assert a.take(0) == {}
    assert not a.say((0, 0, ACCEPT))
    assert a.take() == {2: 1}

    monkeypatch.setattr(manager, "MAX_SHARE_PARTITIONS", 1)
    other = share.Session("others", "a", topic)
    assert error_codes(a.call(other.fetch())) == {ErrorCode.POLICY_VIOLATION}
    monkeypatch.setattr(sessions, "MAX_SESSION_PARTITIONS", 2)
    assert member(cluster, topic, "b").fetch().error_code == ErrorCode.SHARE_SESSION_LIMIT_REACHED
