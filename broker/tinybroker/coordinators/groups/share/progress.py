"""Loading, writing, altering and deleting a share group's progress: Kafka's `ShareCoordinator`.

Each function reads a shard's state, and returns the records to write. A partition's progress has
one writer: the leader that loaded it last, and so holds its token. Altering or deleting takes the
token away, so nothing that a leader still remembers can overwrite an operator's change.
"""

from bisect import bisect_left
from collections.abc import Container, Mapping

from tinybroker.coordinators.groups.group import GroupContext, TopicIdPartition
from tinybroker.coordinators.groups.share import records
from tinybroker.coordinators.groups.share.group import ShareGroup
from tinybroker.coordinators.groups.state import GroupsState
from tinybroker.coordinators.runtime.records import CoordinatorRecord, CoordinatorResult
from tinybroker.metadata.image import TopicImage
from tinybroker_protocol.errors import ErrorCode, KafkaError, reported_in
from tinybroker_protocol.messages.share_state_request import ShareStateChange, ShareStateRequest
from tinybroker_protocol.messages.share_state_response import ShareStateResponse, ShareStateResult


def exchange(
    request: ShareStateRequest, state: GroupsState, context: GroupContext
) -> CoordinatorResult[ShareStateResponse]:
    group = state.find_as(ShareGroup, request.group_id)
    response, changes = ShareStateResponse(), []
    for change in request.partitions:
        response.partitions.append(result := ShareStateResult())
        where = change.topic_id, change.partition
        with reported_in(result):
            stored = _stored(group, where)
            if change.leader_epoch < stored.leader_epoch:
                raise KafkaError(ErrorCode.FENCED_LEADER_EPOCH)
            if change.token == records.NO_TOKEN:
                result.token = context.random.getrandbits(63)
                result.start_offset, result.deliveries = stored.start_offset, stored.deliveries
                changes.append(records.progress(group.id, where, _loaded(change, result)))
            elif change.token != stored.token:
                raise KafkaError(ErrorCode.FENCED_STATE_EPOCH)
            elif change.sequence >= stored.sequence:  # or else it was overtaken by its own retry
                changes.append(records.progress(group.id, where, _written(change)))
    return CoordinatorResult(response, changes)


def alter(
    group_id: str,
    starts: Mapping[TopicImage, Mapping[int, int]],
    state: GroupsState,
    context: GroupContext,
) -> CoordinatorResult[None]:
    """Start these partitions anew at these offsets. A group that does not exist is created."""
    changes: list[CoordinatorRecord] = []
    if group_id in state.groups:
        group = _empty_group(state, group_id)
    else:
        state.require_room_for(group_id, context)
        group = ShareGroup(group_id)
        changes.append(records.epoch(group_id, group.epoch, group.topics_hash))
    changes += group.initializing(starts, context)
    for topic, offsets in starts.items():
        for index, offset in offsets.items():
            value = records.Progress(start_offset=max(offset, records.NO_OFFSET))
            changes.append(records.progress(group_id, (topic.id, index), value))
    return CoordinatorResult(None, changes)


def delete(
    group_id: str, topic_ids: Container[bytes], state: GroupsState, context: GroupContext
) -> CoordinatorResult[set[bytes]]:
    """Answers with those of the topics that the group had."""
    group = _empty_group(state, group_id)
    had = {topic_id for topic_id in group.initialized if topic_id in topic_ids}
    return CoordinatorResult(had, group.forgetting(topic_ids))


def _empty_group(state: GroupsState, group_id: str) -> ShareGroup:
    group = state.find_as(ShareGroup, group_id)
    if not group.is_empty:
        raise KafkaError(ErrorCode.NON_EMPTY_GROUP, f"Group {group_id!r} has members.")
    return group


def _stored(group: ShareGroup, where: TopicIdPartition) -> records.Progress:
    if where in group.progress:
        return group.progress[where]
    topic_id, index = where
    indexes = group.initialized[topic_id].partitions if topic_id in group.initialized else []
    position = bisect_left(indexes, index)
    if indexes[position : position + 1] != [index]:
        message = f"No member of group {group.id!r} has subscribed to this partition."
        raise KafkaError(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, message)
    return records.Progress()


def _loaded(change: ShareStateChange, result: ShareStateResult) -> records.Progress:
    return records.Progress(
        leader_epoch=change.leader_epoch,
        token=result.token,
        start_offset=result.start_offset,
        deliveries=result.deliveries,
    )


def _written(change: ShareStateChange) -> records.Progress:
    return records.Progress(
        leader_epoch=change.leader_epoch,
        token=change.token,
        sequence=change.sequence,
        start_offset=change.start_offset,
        deliveries=bytes(change.deliveries),
    )
