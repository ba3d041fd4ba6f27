"""A consumer group's records, under shorter names than Kafka's."""

from collections.abc import Iterable, Sequence

from tinybroker.coordinators.groups.consumer.current_assignment import CurrentAssignment, by_topic
from tinybroker.coordinators.groups.group import TopicIdPartition
from tinybroker.coordinators.runtime.records import CoordinatorRecord
from tinybroker_protocol import messages
from tinybroker_protocol.messages.consumer_group_target_assignment_member_value import (
    TopicPartition,
)

EpochKey = messages.ConsumerGroupMetadataKey
Epoch = messages.ConsumerGroupMetadataValue
MetadataKey = messages.ConsumerGroupMemberMetadataKey
Metadata = messages.ConsumerGroupMemberMetadataValue
TargetEpochKey = messages.ConsumerGroupTargetAssignmentMetadataKey
TargetEpoch = messages.ConsumerGroupTargetAssignmentMetadataValue
TargetKey = messages.ConsumerGroupTargetAssignmentMemberKey
Target = messages.ConsumerGroupTargetAssignmentMemberValue
AssignmentKey = messages.ConsumerGroupCurrentMemberAssignmentKey
StoredAssignment = messages.ConsumerGroupCurrentMemberAssignmentValue
MatchesKey = messages.ConsumerGroupRegularExpressionKey
Matches = messages.ConsumerGroupRegularExpressionValue

BLANK_METADATA = Metadata(
    instance_id=None, rack_id=None, server_assignor=None, classic_member_metadata=None
)
KEYS = (EpochKey, MetadataKey, TargetEpochKey, TargetKey, AssignmentKey, MatchesKey)


def epoch(group_id: str, number: int, topics_hash: int) -> CoordinatorRecord:
    return CoordinatorRecord(
        EpochKey(group_id=group_id), Epoch(epoch=number, metadata_hash=topics_hash)
    )


def target_epoch(group_id: str, number: int) -> CoordinatorRecord:
    return CoordinatorRecord(
        TargetEpochKey(group_id=group_id), TargetEpoch(assignment_epoch=number)
    )


def metadata(group_id: str, member_id: str, value: Metadata) -> CoordinatorRecord:
    return CoordinatorRecord(MetadataKey(group_id=group_id, member_id=member_id), value)


def assignment(group_id: str, member_id: str, value: CurrentAssignment) -> CoordinatorRecord:
    return CoordinatorRecord(AssignmentKey(group_id=group_id, member_id=member_id), value.stored())


def target(
    group_id: str, member_id: str, partitions: Iterable[TopicIdPartition]
) -> CoordinatorRecord:
    topics = [
        TopicPartition(topic_id=topic_id, partitions=indexes)
        for topic_id, indexes in by_topic(partitions).items()
    ]
    return CoordinatorRecord(
        TargetKey(group_id=group_id, member_id=member_id), Target(topic_partitions=topics)
    )


def read_target(value: Target) -> dict[TopicIdPartition, None]:
    return {(t.topic_id, index): None for t in value.topic_partitions for index in t.partitions}


def matches(group_id: str, pattern: str, topics: Sequence[str] | None) -> CoordinatorRecord:
    key = MatchesKey(group_id=group_id, regular_expression=pattern)
    return CoordinatorRecord(key, None if topics is None else Matches(topics=list(topics)))


def member_tombstones(group_id: str, member_id: str) -> list[CoordinatorRecord]:
    keys = (AssignmentKey, TargetKey, MetadataKey)
    return [CoordinatorRecord(key(group_id=group_id, member_id=member_id), None) for key in keys]
