"""A consumer group as ConsumerGroupDescribe shows it."""

from collections.abc import Iterable

from tinybroker.groups.consumer.group import ConsumerGroup
from tinybroker.groups.consumer.holding import Partition, by_topic
from tinybroker.groups.context import Context
from tinybroker_protocol.messages.consumer_group_describe_response import (
    Assignment,
    DescribedGroup,
    Member,
    TopicPartitions,
)


def describe(group: ConsumerGroup, context: Context) -> DescribedGroup:
    topics = context.image.topics_by_id

    def named(partitions: Iterable[Partition]) -> Assignment:
        return Assignment(
            topic_partitions=[
                TopicPartitions(topic_id=key, topic_name=topics[key].name, partitions=indexes)
                for key, indexes in by_topic(partitions).items()
                if key in topics
            ]
        )

    return DescribedGroup(
        group_id=group.id,
        group_state=group.state_name,
        group_epoch=group.epoch,
        assignment_epoch=group.target_epoch,
        assignor_name=group.preferred_assignor(context.config.group_consumer_assignors),
        members=[
            Member(
                member_id=member.id,
                instance_id=member.profile.instance_id,
                rack_id=member.profile.rack_id,
                member_epoch=member.holding.epoch,
                client_id=member.profile.client_id,
                client_host=member.profile.client_host,
                subscribed_topic_names=member.profile.subscribed_topic_names,
                subscribed_topic_regex=member.profile.subscribed_topic_regex,
                assignment=named(member.holding.partitions),
                target_assignment=named(group.targets.get(member.id, ())),
                member_type=0 if member.is_classic else 1,
            )
            for member in group.members.values()
        ],
    )
