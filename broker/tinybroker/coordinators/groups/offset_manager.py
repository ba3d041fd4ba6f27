"""Committing, fetching, deleting and expiring offsets: Kafka's `OffsetMetadataManager`.

Each function reads a shard's state, and returns the records to write. The handlers have checked
that the topics exist.
"""

from collections.abc import Callable, Iterable, Mapping

from tinybroker.coordinators.groups.embedded import CONSUMER_PROTOCOL_TYPE
from tinybroker.coordinators.groups.group import Committer, GroupContext
from tinybroker.coordinators.groups.offsets import Partition, offset_bytes, offset_key, tombstone
from tinybroker.coordinators.groups.state import GroupsState
from tinybroker.coordinators.runtime.records import CoordinatorRecord, CoordinatorResult
from tinybroker.metadata.image import MetadataImage
from tinybroker_protocol.codec import ZERO_UUID
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import OffsetCommitValue
from tinybroker_protocol.messages.offset_fetch_request import OffsetFetchRequestGroup

NO_EXPIRY = -1
_VERSION_WITH_EXPIRY = 1

Fetched = dict[Partition, OffsetCommitValue | ErrorCode]


def commit(
    state: GroupsState,
    context: GroupContext,
    group_id: str,
    committer: Committer,
    offsets: Mapping[Partition, OffsetCommitValue],
) -> list[CoordinatorRecord]:
    group = state.groups.get(group_id)
    if group is None:
        if committer.epoch >= 0:
            raise KafkaError(ErrorCode.GROUP_ID_NOT_FOUND)
        state.require_room_for(group_id, context)
    else:
        group.require_offsets()
        if not committer.needs_no_membership(group.is_empty):
            partitions = ((value.topic_id, index) for (_, index), value in offsets.items())
            group.validate_offset_commit(committer, partitions, context.now_ms)
    replaced = {} if committer.transactional else state.offsets.committed(group_id)
    growth = 0
    for partition, value in offsets.items():
        old = replaced.get(partition)
        if old is None:
            growth += offset_bytes(partition, value)
        else:
            growth += len(value.metadata) - len(old.value.metadata)
    context.require_room(growth)
    return to_records(group_id, offsets)


def to_records(
    group_id: str, offsets: Mapping[Partition, OffsetCommitValue]
) -> list[CoordinatorRecord]:
    return [
        CoordinatorRecord(
            offset_key(group_id, partition),
            value,
            None if value.expire_timestamp == NO_EXPIRY else _VERSION_WITH_EXPIRY,
        )
        for partition, value in offsets.items()
    ]


def fetch(
    state: GroupsState,
    image: MetadataImage,
    asked: OffsetFetchRequestGroup,
    partitions: Iterable[Partition] | None,
    require_stable: bool,
) -> Fetched:
    """The offsets of `partitions`, or all. A partition without one is left out."""
    group_id = asked.group_id
    if group := state.groups.get(group_id):
        group.validate_offset_fetch(asked.member_id, asked.member_epoch)
    committed = state.offsets.committed(group_id)
    fetched: Fetched = {}
    for partition in committed if partitions is None else partitions:
        stored = committed.get(partition)
        if require_stable and state.offsets.is_pending(group_id, partition):
            fetched[partition] = ErrorCode.UNSTABLE_OFFSET_COMMIT
        elif stored is not None and not is_orphan(partition, stored.value, image):
            fetched[partition] = stored.value
    return fetched


def delete(
    state: GroupsState, group_id: str, partitions: Iterable[Partition]
) -> CoordinatorResult[dict[Partition, ErrorCode]]:
    """Answers with the partitions that were refused."""
    group = state.find(group_id)
    group.require_offsets()
    if not group.is_empty and group.protocol_type != CONSUMER_PROTOCOL_TYPE:
        raise KafkaError(ErrorCode.NON_EMPTY_GROUP)
    existing = state.offsets.everything(group_id)
    refused, tombstones = {}, []
    for partition in partitions:
        if group.subscribes_to(partition[0]):
            refused[partition] = ErrorCode.GROUP_SUBSCRIBED_TO_TOPIC
        elif partition in existing:
            tombstones.append(tombstone(group_id, partition))
    return CoordinatorResult(refused, tombstones)


def is_orphan(partition: Partition, value: OffsetCommitValue, image: MetadataImage) -> bool:
    """Its topic was deleted, even if the name is in use again."""
    topic = image.topics.get(partition[0])
    return topic is None or value.topic_id not in (topic.id, ZERO_UUID)


def orphans(state: GroupsState, group_id: str, image: MetadataImage) -> list[CoordinatorRecord]:
    """Tombstones for a group's offsets in deleted topics."""
    group = state.groups.get(group_id)
    return (group.orphans(image) if group else []) + [
        tombstone(group_id, partition)
        for partition, value in state.offsets.everything(group_id).items()
        if is_orphan(partition, value, image)
    ]


def expired(
    state: GroupsState, retention_ms: int, age_ms: Callable[[int], int], group_id: str
) -> list[CoordinatorRecord]:
    """Tombstones for a group's expired offsets, and for the group if that leaves nothing of it."""
    group = state.groups.get(group_id)
    if group is None or (start_ms := group.retention_start_ms()) is None:
        return []

    def is_old(value: OffsetCommitValue) -> bool:
        if value.expire_timestamp != NO_EXPIRY:
            return age_ms(value.commit_timestamp) >= value.expire_timestamp - value.commit_timestamp
        return age_ms(max(value.commit_timestamp, start_ms)) >= retention_ms

    offsets = state.offsets.everything(group.id)
    tombstones = [
        tombstone(group.id, partition)
        for partition, value in offsets.items()
        if not state.offsets.is_pending(group.id, partition)
        and not group.subscribes_to(partition[0])
        and is_old(value)
    ]
    if group.is_empty and len(tombstones) == len(offsets):
        tombstones += group.tombstones()
    return tombstones
