"""The records that turn a group of one type into the other."""

from collections.abc import Collection, Iterable

from tinybroker.coordination.records import Record
from tinybroker.groups.classic import roster
from tinybroker.groups.classic.group import ClassicGroup
from tinybroker.groups.consumer import records
from tinybroker.groups.consumer.group import ConsumerGroup, Member
from tinybroker.groups.consumer.holding import Holding, Partition, Progress, by_topic
from tinybroker.groups.context import Context
from tinybroker.groups.embedded import CONSUMER_PROTOCOL_TYPE, read_embedded, write_assignment
from tinybroker.metadata.image import Image
from tinybroker_protocol.codec import DecodeError
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import consumer_protocol_assignment as assignments
from tinybroker_protocol.messages import consumer_protocol_subscription as subscriptions
from tinybroker_protocol.messages.consumer_group_member_metadata_value import (
    ClassicMemberMetadata,
    ClassicProtocol,
)


def upgrade(group: ClassicGroup, context: Context) -> list[Record]:
    """Make a consumer group of a classic one, in which all keep what they have."""
    if context.config.group_consumer_migration_policy not in ("bidirectional", "upgrade"):
        raise _cannot_upgrade(group, "group.consumer.migration.policy forbids it")
    if group.protocol_type != CONSUMER_PROTOCOL_TYPE:
        raise _cannot_upgrade(group, f"its members are of type {group.protocol_type!r}")
    if len(group.roster.members) >= context.config.group_consumer_max_size:
        raise _cannot_upgrade(group, "it would exceed group.consumer.max.size")
    epoch = group.generation
    changes = group.tombstones()
    changes += [records.epoch(group.id, epoch, 0), records.target_epoch(group.id, epoch)]
    for member in group.roster.members.values():
        try:
            profile = classic_profile(member)
            assignment = assignments.ConsumerProtocolAssignment()
            if member.assignment:
                assignment = read_embedded(type(assignment), member.assignment)
        except DecodeError:
            raise _cannot_upgrade(group, f"member {member.id!r} has unreadable metadata") from None
        if assignment.user_data:
            raise _cannot_upgrade(group, "its assignor passes data of its own")
        held = dict.fromkeys(with_topic_ids(assignment.assigned_partitions, context.image), epoch)
        changes += [
            records.profile(group.id, member.id, profile),
            records.target(group.id, member.id, held),
            records.holding(group.id, member.id, Holding(Progress.STABLE, epoch, epoch, held, {})),
        ]
    return changes


def may_downgrade(members: Collection[Member], context: Context) -> bool:
    return (
        context.config.group_consumer_migration_policy in ("bidirectional", "downgrade")
        and 0 < len(members) <= context.config.group_max_size
        and all(member.is_classic for member in members)
    )


def downgrade(group: ConsumerGroup, members: Iterable[Member], context: Context) -> ClassicGroup:
    """The classic group of `members`. It has yet to be stored, and must then rebalance."""
    classic = ClassicGroup(group.id)
    classic.generation = group.epoch
    classic.protocol_type = CONSUMER_PROTOCOL_TYPE
    classic.phase_since_ms = context.wall_ms
    for member in members:
        profile = member.profile
        metadata = profile.classic_member_metadata
        assert metadata is not None
        former = roster.Member(
            member.id, profile.instance_id, profile.client_id, profile.client_host
        )
        former.session_timeout_ms = metadata.session_timeout_ms
        former.rebalance_timeout_ms = profile.rebalance_timeout_ms
        former.protocols = {each.name: each.metadata for each in metadata.supported_protocols}
        former.assignment = embedded_assignment(member.holding.assigned, metadata, context.image)
        classic.roster.add(former)
    classic.protocol_name = classic.roster.vote()
    return classic


def subscription_of(member: roster.Member) -> subscriptions.ConsumerProtocolSubscription:
    """Raises `DecodeError`."""
    preferred = next(iter(member.protocols.values()))
    return read_embedded(subscriptions.ConsumerProtocolSubscription, preferred)


def classic_profile(member: roster.Member) -> records.Profile:
    """Raises `DecodeError`."""
    subscription = subscription_of(member)
    return records.Profile(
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
    topics: Iterable[assignments.TopicPartition | subscriptions.TopicPartition], image: Image
) -> list[Partition]:
    return [
        (image.topics[each.topic].id, index)
        for each in topics
        if each.topic in image.topics
        for index in each.partitions
    ]


def embedded_assignment(
    partitions: Iterable[Partition], metadata: ClassicMemberMetadata, image: Image
) -> bytes:
    topics = image.topics_by_id
    named = {topics[key].name: each for key, each in by_topic(partitions).items() if key in topics}
    return write_assignment(named, metadata.supported_protocols[0].metadata)


def _cannot_upgrade(group: ClassicGroup, reason: str) -> KafkaError:
    message = f"The classic group {group.id!r} cannot become a consumer group: {reason}."
    return KafkaError(ErrorCode.GROUP_ID_NOT_FOUND, message)
