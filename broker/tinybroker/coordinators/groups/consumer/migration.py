"""The records that turn a group of one type into the other."""

from collections.abc import Collection, Iterable

from tinybroker.coordinators.groups import embedded
from tinybroker.coordinators.groups.classic.group import ClassicGroup
from tinybroker.coordinators.groups.classic.members import ClassicGroupMember
from tinybroker.coordinators.groups.consumer import records
from tinybroker.coordinators.groups.consumer.current_assignment import (
    CurrentAssignment,
    MemberState,
    by_topic,
)
from tinybroker.coordinators.groups.consumer.group import ConsumerGroup, ConsumerGroupMember
from tinybroker.coordinators.groups.group import GroupContext, TopicIdPartition
from tinybroker.coordinators.runtime.records import CoordinatorRecord
from tinybroker.metadata.image import MetadataImage
from tinybroker_protocol.codec import DecodeError
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import consumer_protocol_assignment as assignments
from tinybroker_protocol.messages import consumer_protocol_subscription as subscriptions
from tinybroker_protocol.messages.consumer_group_member_metadata_value import (
    ClassicMemberMetadata,
    ClassicProtocol,
)


def upgrade(group: ClassicGroup, context: GroupContext) -> list[CoordinatorRecord]:
    """Make a consumer group of a classic one, in which all keep what they have."""
    if context.config.group_consumer_migration_policy not in ("bidirectional", "upgrade"):
        raise _cannot_upgrade(group, "group.consumer.migration.policy forbids it")
    if group.protocol_type != embedded.CONSUMER_PROTOCOL_TYPE:
        raise _cannot_upgrade(group, f"its members are of type {group.protocol_type!r}")
    if len(group.members) >= context.config.group_consumer_max_size:
        raise _cannot_upgrade(group, "it would exceed group.consumer.max.size")
    epoch = group.generation
    changes = group.tombstones()
    changes += [records.epoch(group.id, epoch, 0), records.target_epoch(group.id, epoch)]
    for member in group.members.values():
        try:
            metadata = member_metadata(member)
            assignment = assignments.ConsumerProtocolAssignment()
            if member.assignment:
                assignment = embedded.read_embedded(type(assignment), member.assignment)
        except DecodeError:
            raise _cannot_upgrade(group, f"member {member.id!r} has unreadable metadata") from None
        if assignment.user_data:
            raise _cannot_upgrade(group, "its assignor passes data of its own")
        held = dict.fromkeys(with_topic_ids(assignment.assigned_partitions, context.image), epoch)
        changes += [
            records.metadata(group.id, member.id, metadata),
            records.target(group.id, member.id, held),
            records.assignment(
                group.id, member.id, CurrentAssignment(MemberState.STABLE, epoch, epoch, held, {})
            ),
        ]
    return changes


def may_downgrade(members: Collection[ConsumerGroupMember], context: GroupContext) -> bool:
    return (
        context.config.group_consumer_migration_policy in ("bidirectional", "downgrade")
        and 0 < len(members) <= context.config.group_max_size
        and all(member.is_classic for member in members)
    )


def downgrade(
    group: ConsumerGroup, members: Iterable[ConsumerGroupMember], context: GroupContext
) -> ClassicGroup:
    """The classic group of `members`. It has yet to be stored, and must then rebalance."""
    classic = ClassicGroup(group.id)
    classic.generation = group.epoch
    classic.protocol_type = embedded.CONSUMER_PROTOCOL_TYPE
    classic.state_since_ms = context.wall_ms
    for member in members:
        metadata = member.metadata
        stored = metadata.classic_member_metadata
        assert stored is not None
        former = ClassicGroupMember(
            member.id, metadata.instance_id, metadata.client_id, metadata.client_host
        )
        former.session_timeout_ms = stored.session_timeout_ms
        former.rebalance_timeout_ms = metadata.rebalance_timeout_ms
        former.protocols = {each.name: each.metadata for each in stored.supported_protocols}
        former.assignment = embedded_assignment(member.current.assigned, stored, context.image)
        classic.members.add(former)
    classic.protocol_name = classic.members.vote()
    return classic


def subscription_of(member: ClassicGroupMember) -> subscriptions.ConsumerProtocolSubscription:
    """Raises `DecodeError`."""
    preferred = next(iter(member.protocols.values()))
    return embedded.read_embedded(subscriptions.ConsumerProtocolSubscription, preferred)


def member_metadata(member: ClassicGroupMember) -> records.Metadata:
    """Raises `DecodeError`."""
    subscription = subscription_of(member)
    return records.Metadata(
        instance_id=member.instance_id,
        rack_id=subscription.rack_id or None,
        client_id=member.client_id,
        client_host=member.client_host,
        subscribed_topic_names=sorted(set(subscription.topics)),
        subscribed_topic_regex="",
        rebalance_timeout_ms=member.rebalance_timeout_ms,
        server_assignor=None,
        classic_member_metadata=ClassicMemberMetadata(
            session_timeout_ms=member.session_timeout_ms,
            supported_protocols=[
                ClassicProtocol(name=name, metadata=data) for name, data in member.protocols.items()
            ],
        ),
    )


def with_topic_ids(
    topics: Iterable[assignments.TopicPartition | subscriptions.TopicPartition],
    image: MetadataImage,
) -> list[TopicIdPartition]:
    return [
        (image.topics[each.topic].id, index)
        for each in topics
        if each.topic in image.topics
        for index in each.partitions
    ]


def embedded_assignment(
    partitions: Iterable[TopicIdPartition], stored: ClassicMemberMetadata, image: MetadataImage
) -> bytes:
    topics = image.topics_by_id
    named = {topics[key].name: each for key, each in by_topic(partitions).items() if key in topics}
    return embedded.write_assignment(named, stored.supported_protocols[0].metadata)


def _cannot_upgrade(group: ClassicGroup, reason: str) -> KafkaError:
    message = f"The classic group {group.id!r} cannot become a consumer group: {reason}."
    return KafkaError(ErrorCode.GROUP_ID_NOT_FOUND, message)
