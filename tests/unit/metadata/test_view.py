import asyncio

import pytest

from tests.support.controller import Bench
from tinybroker.config.broker import BrokerConfig
from tinybroker.errors import StartupError
from tinybroker.metadata import records, replay
from tinybroker.metadata.image import Image, PartitionState
from tinybroker.metadata.view import MetadataView
from tinybroker.ports.clock import Clock


def new_view(settings=None):
    async def build():
        return MetadataView(1, BrokerConfig.parse(settings or {}), Clock())

    return asyncio.run(build())


def follow(view, bench):
    """Apply what the view has not seen yet, and return the deltas."""
    deltas, offset = [], 0
    view.subscribe(deltas.append)
    for batch in bench.batches:
        offset += len(batch)
        if offset > view.image.offset:
            view.apply(batch, offset)
    return deltas


def contents(image):
    """Everything in an image, with the order of its dictionaries."""

    def ordered(value):
        if isinstance(value, dict):
            return [(key, ordered(item)) for key, item in value.items()]
        if hasattr(value, "partitions"):
            return [ordered(getattr(value, name)) for name in value.__slots__]
        return value

    fields = dict(vars(image), preferred_counts=sorted((+image.preferred_counts).items()))
    return ordered(fields)


def delete(bench, name):
    bench.write([records.RemoveTopicRecord(topic_id=bench.image.topics[name].id)])


def eventful_bench():
    bench = Bench(4, racks="abab")
    bench.create("gone", partitions=2)
    bench.create("t", partitions=5, config={"retention.ms": "5"}, grows_to=3)
    bench.create("pinned", [(2, 3)], pinned=True)
    bench.configure("log.retention.ms", "7", topic=None)
    bench.fence(2, 3)
    bench.register(2)
    delete(bench, "gone")
    group = {"resource_type": records.GROUP_RESOURCE, "resource_name": "g"}
    bench.write(
        [
            records.ProducerIdsRecord(next_producer_id=3000),
            records.LeavingRecord(node_id=4, leaving=True),
            records.AclRecord(resource_name="kept"),
            records.AclRecord(resource_name="gone"),
            records.AclRecord(resource_name="gone", removed=True),
            records.CredentialRecord(name="kept", mechanism=1, iterations=4096, salt=b"salt"),
            records.CredentialRecord(name="gone", mechanism=1, iterations=4096),
            records.CredentialRecord(name="gone", mechanism=1),
            records.ConfigRecord(**group, name="consumer.session.timeout.ms", value="50000"),
        ]
    )
    bench.reshape()
    return bench


def test_the_log_a_snapshot_and_a_copy_all_give_the_controllers_image():
    bench, replayed, restored = eventful_bench(), new_view(), new_view()
    follow(replayed, bench)
    restored.restore(list(replayed.snapshot()), replayed.image.offset)
    for image in (replayed.image, restored.image, bench.image.copy()):
        assert contents(image) == contents(bench.image)
    empty = vars(Image())
    assert [name for name, value in vars(bench.image).items() if value == empty[name]] == [
        "first_epoch_of_any"
    ]


def test_a_copy_does_not_change_with_its_original():
    bench = eventful_bench()
    copy = bench.image.copy()
    before = repr(contents(copy))
    bench.configure("retention.ms", "9")
    bench.configure("log.retention.ms", "9", topic=None)
    bench.fence(1)
    delete(bench, "pinned")
    assert repr(contents(copy)) == before


def test_a_stored_partition_record_keeps_its_meaning():
    stored = bytes.fromhex(
        "0004 0000" + "ab" * 16 + "00000007 03 00000001 00000002 02 00000001"
        "00000001 00000005 00000009 02 00000002 01 01 01 01 00000002 00000001 01 00000003 01 00"
    )
    state = PartitionState((1, 2), (1,), 1, 5, 9, (2,), min_isr=2, wanted_replicas=3, pinned=True)
    assert records.decode(stored) == (b"\xab" * 16, 7, state)
    assert records.encode(records.partition_record(b"\xab" * 16, 7, state)) == stored


@pytest.mark.parametrize("head", ["7fff 0000", "0004 0063"])
def test_a_record_from_a_newer_release_stops_the_node_and_changes_nothing(head):
    view = new_view()
    known = records.encode(records.ProducerIdsRecord(next_producer_id=5))
    with pytest.raises(StartupError, match="upgrade this node"):
        view.apply([known, bytes.fromhex(head)], 2)
    assert contents(view.image) == contents(Image())


def test_a_delta_names_only_what_changed():
    bench, view = Bench(), new_view()
    bench.create("t", partitions=3)
    bench.create("other", partitions=3)
    follow(view, bench)
    bench.set_isr((2, 3), index=1)
    bench.configure("retention.ms", "1", topic="other")
    isr_change, config_change = follow(view, bench)
    assert list(isr_change.partitions) == [(view.image.topics["t"].id, 1)]
    assert not (isr_change.brokers or isr_change.topic_configs or config_change.partitions)
    assert list(config_change.topic_configs) == [view.image.topics["other"].id]


def test_a_snapshot_is_reported_as_its_difference_from_the_old_image():
    bench, slow, fast = Bench(), new_view(), new_view()
    bench.create("same")
    bench.create("t")
    deltas = follow(slow, bench)
    old_id = slow.image.topics["t"].id
    delete(bench, "t")
    bench.create("t", config={"retention.ms": "1"})
    follow(fast, bench)
    slow.restore(list(fast.snapshot()), fast.image.offset)
    new_id = slow.image.topics["t"].id
    assert [topic.id for topic in deltas[-1].removed_topics] == [old_id]
    assert list(deltas[-1].partitions) == [(new_id, 0)]
    assert list(deltas[-1].topic_configs) == [new_id]
    assert not deltas[-1].brokers


def test_a_topics_settings_follow_its_own_then_the_clusters_then_the_static_ones():
    bench, view = Bench(), new_view({"log.retention.ms": 1})
    bench.create()

    def retention():
        follow(view, bench)
        return view.topic_config(view.image.topics["t"]).retention_ms

    assert retention() == 1
    bench.configure("log.retention.ms", "2", topic=None)
    assert retention() == 2
    bench.configure("retention.ms", "3")
    assert retention() == 3
    bench.configure("retention.ms", None)
    assert retention() == 2


def test_a_recreated_topic_starts_above_its_old_leader_epochs():
    bench = Bench()
    bench.create(assignments=[(1, 2, 3), (2, 3, 1)])
    bench.fence(2)
    delete(bench, "t")
    bench.create("t")
    bench.create("fresh")
    assert (bench.partition("t").leader_epoch, bench.partition("fresh").leader_epoch) == (2, 0)


def test_the_names_of_deleted_topics_are_bounded_but_their_epochs_still_hold(monkeypatch):
    monkeypatch.setattr(replay, "REMEMBERED_TOPIC_NAMES", 2)
    bench = Bench()
    for name in "aaabcd":
        bench.create(name)
        delete(bench, name)
    assert list(bench.image.first_epochs) == ["c", "d"]
    assert bench.image.first_leader_epoch("a") == 3
