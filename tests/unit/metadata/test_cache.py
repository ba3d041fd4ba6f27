import pytest

from tests.support.rigs.controller import ControllerRig
from tinybroker.config.description import Resource
from tinybroker.errors import StartupError
from tinybroker.metadata import records, replay
from tinybroker.metadata.image import MetadataImage, PartitionState
from tinybroker.ports.slices import at_once
from tinybroker_protocol import messages


def follow(cache, rig):
    """Apply what the cache has not seen yet, and return the deltas."""
    deltas, offset = [], 0
    cache.subscribe(deltas.append)
    for batch in rig.batches:
        offset += len(batch)
        if offset > cache.image.offset:
            cache.apply(batch, offset)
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


def delete(rig, name):
    rig.write([messages.RemoveTopicRecord(topic_id=rig.image.topics[name].id)])


def eventful_rig():
    rig = ControllerRig(4, racks="abab")
    rig.create("gone", partitions=2)
    rig.create("t", partitions=5, config={"retention.ms": "5"}, grows_to=3)
    rig.create("pinned", [(2, 3)], pinned=True)
    rig.configure("log.retention.ms", "7", topic=None)
    rig.fence(2, 3)
    rig.register(2)
    delete(rig, "gone")
    group = {"resource_type": Resource.GROUP, "resource_name": "g"}
    rig.write(
        [
            messages.ProducerIdsRecord(next_producer_id=3000),
            messages.LeavingRecord(node_id=4, leaving=True),
            messages.AclRecord(resource_name="kept"),
            messages.AclRecord(resource_name="gone"),
            messages.AclRecord(resource_name="gone", removed=True),
            messages.CredentialRecord(name="kept", mechanism=1, iterations=4096, salt=b"salt"),
            messages.CredentialRecord(name="gone", mechanism=1, iterations=4096),
            messages.CredentialRecord(name="gone", mechanism=1),
            messages.ClientQuotaRecord(user=None, name="request_percentage", value=0.5),
            messages.ClientQuotaRecord(client_id="gone", name="producer_byte_rate", value=1),
            messages.ClientQuotaRecord(client_id="gone", name="producer_byte_rate"),
            messages.ConfigRecord(**group, name="consumer.session.timeout.ms", value="50000"),
        ]
    )
    rig.plan_moves()
    return rig


def test_the_log_a_snapshot_and_a_copy_all_give_the_controllers_image():
    rig = eventful_rig()
    replayed, restored = rig.new_cache(), rig.new_cache()
    follow(replayed, rig)
    at_once(restored.restore_in_steps(list(replayed.snapshot()), replayed.image.offset))
    for image in (replayed.image, restored.image, rig.image.copy()):
        assert contents(image) == contents(rig.image)
    empty = vars(MetadataImage())
    assert [name for name, value in vars(rig.image).items() if value == empty[name]] == [
        "first_epoch_of_any"
    ]


def test_a_copy_does_not_change_with_its_original():
    rig = eventful_rig()
    copy = rig.image.copy()
    before = repr(contents(copy))
    rig.configure("retention.ms", "9")
    rig.configure("log.retention.ms", "9", topic=None)
    rig.fence(1)
    delete(rig, "pinned")
    assert repr(contents(copy)) == before


def test_a_snapshot_is_of_the_moment_at_which_it_was_asked_for():
    rig = eventful_rig()
    cache = rig.new_cache()
    follow(cache, rig)
    expected, snapshot = list(cache.snapshot()), cache.snapshot()
    delete(rig, "pinned")
    follow(cache, rig)
    assert list(snapshot) == expected != list(cache.snapshot())


def test_a_batch_takes_effect_whole_in_its_last_step():
    cache = ControllerRig().new_cache()
    values = [records.encode(messages.AclRecord(resource_name=str(n))) for n in range(10)]
    assert [len(cache.image.acls) for _ in cache.apply_in_steps(values, 10)] == [0] * 10
    assert (len(cache.image.acls), cache.image.offset) == (10, 10)


def test_a_stored_partition_record_keeps_its_meaning():
    stored = bytes.fromhex(
        "0004 0000" + "ab" * 16 + "00000007 03 00000001 00000002 02 00000001"
        "00000001 00000005 00000009 02 00000002 01 01 01 01 00000002 00000001 01 00000003 01 00"
    )
    state = PartitionState((1, 2), (1,), 1, 5, 9, (2,), min_isr=2, wanted_replicas=3, pinned=True)
    assert records.decode(stored) == (b"\xab" * 16, 7, state)
    assert records.encode(records.PartitionChange(b"\xab" * 16, 7, state)) == stored


@pytest.mark.parametrize("head", ["7fff 0000", "0004 0063"])
def test_a_record_from_a_newer_release_stops_the_node_and_changes_nothing(head):
    cache = ControllerRig().new_cache()
    known = records.encode(messages.ProducerIdsRecord(next_producer_id=5))
    with pytest.raises(StartupError, match="upgrade this node"):
        cache.apply([known, bytes.fromhex(head)], 2)
    assert contents(cache.image) == contents(MetadataImage())


def test_a_delta_names_only_what_changed():
    rig = ControllerRig()
    cache = rig.new_cache()
    rig.create("t", partitions=3)
    rig.create("other", partitions=3)
    follow(cache, rig)
    rig.set_isr((2, 3), index=1)
    rig.configure("retention.ms", "1", topic="other")
    isr_change, config_change = follow(cache, rig)
    assert list(isr_change.partitions) == [(cache.image.topics["t"].id, 1)]
    assert not (isr_change.brokers or isr_change.topic_configs or config_change.partitions)
    assert list(config_change.topic_configs) == [cache.image.topics["other"].id]


def test_a_snapshot_is_reported_as_its_difference_from_the_old_image():
    rig = ControllerRig()
    slow, fast = rig.new_cache(), rig.new_cache()
    rig.create("same")
    rig.create("t")
    deltas = follow(slow, rig)
    old_id = slow.image.topics["t"].id
    delete(rig, "t")
    rig.create("t", config={"retention.ms": "1"})
    follow(fast, rig)
    at_once(slow.restore_in_steps(list(fast.snapshot()), fast.image.offset))
    new_id = slow.image.topics["t"].id
    assert [topic.id for topic in deltas[-1].removed_topics] == [old_id]
    assert list(deltas[-1].partitions) == [(new_id, 0)]
    assert list(deltas[-1].topic_configs) == [new_id]
    assert not deltas[-1].brokers


def test_a_topics_settings_follow_its_own_then_the_clusters_then_the_static_ones():
    rig = ControllerRig()
    cache = rig.new_cache({"log.retention.ms": 1})
    rig.create()

    def retention():
        follow(cache, rig)
        return cache.topic_config(cache.image.topics["t"]).retention_ms

    assert retention() == 1
    rig.configure("log.retention.ms", "2", topic=None)
    assert retention() == 2
    rig.configure("retention.ms", "3")
    assert retention() == 3
    rig.configure("retention.ms", None)
    assert retention() == 2


def test_a_recreated_topic_starts_above_its_old_leader_epochs():
    rig = ControllerRig()
    rig.create(assignments=[(1, 2, 3), (2, 3, 1)])
    rig.fence(2)
    delete(rig, "t")
    rig.create("t")
    rig.create("fresh")
    assert (rig.partition("t").leader_epoch, rig.partition("fresh").leader_epoch) == (2, 0)


def test_the_names_of_deleted_topics_are_bounded_but_their_epochs_still_hold(monkeypatch):
    monkeypatch.setattr(replay, "REMEMBERED_TOPIC_NAMES", 2)
    rig = ControllerRig()
    for name in "aaabcd":
        rig.create(name)
        delete(rig, name)
    assert list(rig.image.first_epochs) == ["c", "d"]
    assert rig.image.first_leader_epoch("a") == 3
