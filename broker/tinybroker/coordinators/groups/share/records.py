"""A share group's records, under shorter names. All but those of its partitions are Kafka's."""

from collections.abc import Iterable

from tinybroker.coordinators.groups.group import TopicIdPartition
from tinybroker.coordinators.runtime.records import CoordinatorRecord
from tinybroker_protocol import messages
from tinybroker_protocol.messages.share_group_state_partition_metadata_value import (
    TopicPartitionsInfo,
)

FORMAT_LEVEL = 2  # that every broker must have before one is written

MemberKey = messages.ShareGroupMemberMetadataKey
Member = messages.ShareGroupMemberMetadataValue
EpochKey = messages.ShareGroupMetadataKey
Epoch = messages.ShareGroupMetadataValue
AssignmentKey = messages.ShareGroupCurrentMemberAssignmentKey
Assignment = messages.ShareGroupCurrentMemberAssignmentValue
TopicsKey = messages.ShareGroupStatePartitionMetadataKey
Topics = messages.ShareGroupStatePartitionMetadataValue
ProgressKey = messages.SharePartitionKey
Progress = messages.SharePartitionValue

KEYS = (MemberKey, EpochKey, AssignmentKey, TopicsKey, ProgressKey)

NO_TOKEN = NO_OFFSET = -1
DONE = 255  # in `Progress.deliveries`: accepted, rejected, given up on, or no record at all


def epoch(group_id: str, number: int, topics_hash: int) -> CoordinatorRecord:
    return CoordinatorRecord(
        EpochKey(group_id=group_id), Epoch(epoch=number, metadata_hash=topics_hash)
    )


def member(group_id: str, member_id: str, value: Member | None) -> CoordinatorRecord:
    return CoordinatorRecord(MemberKey(group_id=group_id, member_id=member_id), value)


def assignment(group_id: str, member_id: str, value: Assignment | None) -> CoordinatorRecord:
    return CoordinatorRecord(AssignmentKey(group_id=group_id, member_id=member_id), value)


def topics(group_id: str, initialized: Iterable[TopicPartitionsInfo]) -> CoordinatorRecord:
    value = Topics(initialized_topics=list(initialized))
    return CoordinatorRecord(TopicsKey(group_id=group_id), value)


def progress(group_id: str, where: TopicIdPartition, value: Progress | None) -> CoordinatorRecord:
    key = ProgressKey(group_id=group_id, topic_id=where[0], partition=where[1])
    return CoordinatorRecord(key, value)


def member_tombstones(group_id: str, member_id: str) -> list[CoordinatorRecord]:
    return [assignment(group_id, member_id, None), member(group_id, member_id, None)]
