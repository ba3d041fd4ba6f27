"""Committing, fetching and deleting offsets. The handlers have checked that the topics exist."""

from collections.abc import Iterable, Mapping

from tinybroker.coordination.records import Outcome, Record
from tinybroker.groups.classic.group import ClassicGroup
from tinybroker.groups.consumer.group import ConsumerGroup
from tinybroker.groups.context import Committer, Context
from tinybroker.groups.embedded import CONSUMER_PROTOCOL_TYPE
from tinybroker.groups.offsets import Partition, offset_key
from tinybroker.groups.state import GroupsState
from tinybroker.metadata.image import Image
from tinybroker_protocol.codec import ZERO_UUID
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.offset_commit_value import OffsetCommitValue

NO_EXPIRY = -1
_VERSION_WITH_EXPIRY = 1

Fetched = dict[Partition, OffsetCommitValue | ErrorCode]


def commit(
    state: GroupsState,
    context: Context,
    group_id: str,
    committer: Committer,
    offsets: Mapping[Partition, OffsetCommitValue],
) -> list[Record]:
    group = state.groups.get(group_id)
    if isinstance(group, ClassicGroup):
        group.admit_commit(committer, context.now_ms)
    elif isinstance(group, ConsumerGroup):
        group.admit_commit(committer, ((v.topic_id, index) for (_, index), v in offsets.items()))
    elif committer.epoch >= 0:
        state.refuse_if_dropped(group_id)
        raise KafkaError(ErrorCode.GROUP_ID_NOT_FOUND)
    else:
        state.require_room_for(group_id)
    return [
        Record(
            offset_key(group_id, partition),
            value,
            None if value.expire_timestamp == NO_EXPIRY else _VERSION_WITH_EXPIRY,
        )
        for partition, value in offsets.items()
    ]


def fetch(
    state: GroupsState,
    image: Image,
    group_id: str,
    partitions: Iterable[Partition] | None,
    *,
    require_stable: bool,
    member_id: str | None,
    member_epoch: int,
) -> Outcome[Fetched]:
    """The offsets of `partitions`, or all. A partition without one is left out."""
    group = state.groups.get(group_id)
    if isinstance(group, ConsumerGroup):
        group.admit_fetch(member_id, member_epoch)
    committed = state.offsets.committed(group_id)
    fetched: Fetched = {}
    for partition in committed if partitions is None else partitions:
        stored = committed.get(partition)
        if require_stable and state.offsets.is_pending(group_id, partition):
            fetched[partition] = ErrorCode.UNSTABLE_OFFSET_COMMIT
        elif stored is not None and not is_orphan(partition, stored.value, image):
            fetched[partition] = stored.value
    return Outcome(fetched)


def delete(
    state: GroupsState, group_id: str, partitions: Iterable[Partition]
) -> Outcome[dict[Partition, ErrorCode]]:
    """Answers with the partitions that were refused."""
    group = state.find(group_id)
    if not group.is_empty and group.protocol_type != CONSUMER_PROTOCOL_TYPE:
        raise KafkaError(ErrorCode.NON_EMPTY_GROUP)
    existing = state.offsets.everything(group_id)
    refused, tombstones = {}, []
    for partition in partitions:
        if group.subscribes_to(partition[0]):
            refused[partition] = ErrorCode.GROUP_SUBSCRIBED_TO_TOPIC
        elif partition in existing:
            tombstones.append(Record(offset_key(group_id, partition), None))
    return Outcome(refused, tombstones)


def is_orphan(partition: Partition, value: OffsetCommitValue, image: Image) -> bool:
    """Its topic was deleted, even if the name is in use again."""
    topic = image.topics.get(partition[0])
    return topic is None or value.topic_id not in (topic.id, ZERO_UUID)
