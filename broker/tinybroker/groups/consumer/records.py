"""A consumer group's records, under shorter names than Kafka's."""

from collections.abc import Iterable, Sequence

from tinybroker.coordination.records import Record
from tinybroker.groups.consumer.holding import Holding, Partition, by_topic
from tinybroker_protocol.messages.consumer_group_current_member_assignment_key import (
    ConsumerGroupCurrentMemberAssignmentKey,
)
from tinybroker_protocol.messages.consumer_group_current_member_assignment_value import (
    ConsumerGroupCurrentMemberAssignmentValue,
)
from tinybroker_protocol.messages.consumer_group_member_metadata_key import (
    ConsumerGroupMemberMetadataKey,
)
from tinybroker_protocol.messages.consumer_group_member_metadata_value import (
    ConsumerGroupMemberMetadataValue,
)
from tinybroker_protocol.messages.consumer_group_metadata_key import ConsumerGroupMetadataKey
from tinybroker_protocol.messages.consumer_group_metadata_value import ConsumerGroupMetadataValue
from tinybroker_protocol.messages.consumer_group_regular_expression_key import (
    ConsumerGroupRegularExpressionKey,
)
from tinybroker_protocol.messages.consumer_group_regular_expression_value import (
    ConsumerGroupRegularExpressionValue,
)
from tinybroker_protocol.messages.consumer_group_target_assignment_member_key import (
    ConsumerGroupTargetAssignmentMemberKey,
)
from tinybroker_protocol.messages.consumer_group_target_assignment_member_value import (
    ConsumerGroupTargetAssignmentMemberValue,
    TopicPartition,
)
from tinybroker_protocol.messages.consumer_group_target_assignment_metadata_key import (
    ConsumerGroupTargetAssignmentMetadataKey,
)
from tinybroker_protocol.messages.consumer_group_target_assignment_metadata_value import (
    ConsumerGroupTargetAssignmentMetadataValue,
)

EpochKey = ConsumerGroupMetadataKey
Epoch = ConsumerGroupMetadataValue
ProfileKey = ConsumerGroupMemberMetadataKey
Profile = ConsumerGroupMemberMetadataValue
TargetEpochKey = ConsumerGroupTargetAssignmentMetadataKey
TargetEpoch = ConsumerGroupTargetAssignmentMetadataValue
TargetKey = ConsumerGroupTargetAssignmentMemberKey
Target = ConsumerGroupTargetAssignmentMemberValue
HoldingKey = ConsumerGroupCurrentMemberAssignmentKey
StoredHolding = ConsumerGroupCurrentMemberAssignmentValue
MatchesKey = ConsumerGroupRegularExpressionKey
Matches = ConsumerGroupRegularExpressionValue

BLANK_PROFILE = Profile(
    instance_id=None, rack_id=None, server_assignor=None, classic_member_metadata=None
)
KEYS = (EpochKey, ProfileKey, TargetEpochKey, TargetKey, HoldingKey, MatchesKey)


def epoch(group_id: str, number: int, topics_hash: int) -> Record:
    return Record(EpochKey(group_id=group_id), Epoch(epoch=number, metadata_hash=topics_hash))


def target_epoch(group_id: str, number: int) -> Record:
    return Record(TargetEpochKey(group_id=group_id), TargetEpoch(assignment_epoch=number))


def profile(group_id: str, member_id: str, value: Profile) -> Record:
    return Record(ProfileKey(group_id=group_id, member_id=member_id), value)


def holding(group_id: str, member_id: str, value: Holding) -> Record:
    return Record(HoldingKey(group_id=group_id, member_id=member_id), value.stored())


def target(group_id: str, member_id: str, partitions: Iterable[Partition]) -> Record:
    topics = [
        TopicPartition(topic_id=topic_id, partitions=indexes)
        for topic_id, indexes in by_topic(partitions).items()
    ]
    return Record(
        TargetKey(group_id=group_id, member_id=member_id), Target(topic_partitions=topics)
    )


def read_target(value: Target) -> dict[Partition, None]:
    return {(t.topic_id, index): None for t in value.topic_partitions for index in t.partitions}


def matches(group_id: str, pattern: str, topics: Sequence[str] | None) -> Record:
    key = MatchesKey(group_id=group_id, regular_expression=pattern)
    return Record(key, None if topics is None else Matches(topics=list(topics)))


def gone(group_id: str, member_id: str) -> list[Record]:
    keys = (HoldingKey, TargetKey, ProfileKey)
    return [Record(key(group_id=group_id, member_id=member_id), None) for key in keys]
