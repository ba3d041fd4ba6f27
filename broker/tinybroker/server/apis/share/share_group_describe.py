"""ShareGroupDescribe, version 1."""

from functools import partial

from tinybroker.coordinators.groups.share.group import ShareGroup, ShareGroupMember
from tinybroker.metadata.image import MetadataImage
from tinybroker.ports.slices import Paced
from tinybroker.server.apis.groups.group_requests import describe_each
from tinybroker.server.apis.refusal import refusal
from tinybroker.server.apis.share import ShareParts
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.messages import ShareGroupDescribeRequest
from tinybroker_protocol.messages.share_group_describe_response import (
    Assignment,
    DescribedGroup,
    Member,
    ShareGroupDescribeResponse,
    TopicPartitions,
)


async def handle(
    parts: ShareParts, context: RequestContext, request: ShareGroupDescribeRequest
) -> ShareGroupDescribeResponse:
    groups = await describe_each(request, DescribedGroup, partial(_describe, parts))
    return ShareGroupDescribeResponse(groups=groups)


refuse = refusal(group_ids="groups")


async def _describe(parts: ShareParts, group_id: str) -> DescribedGroup:
    shard = await parts.groups.runtime.shard_for(group_id)
    async with shard.after_commit():
        group, image = shard.state.find_as(ShareGroup, group_id), parts.metadata.image
        return DescribedGroup(
            group_id=group_id,
            group_state=group.state_name,
            group_epoch=group.epoch,
            assignment_epoch=group.epoch,
            assignor_name=parts.metadata.broker_config().group_share_assignors[0],
            members=[_member(each, image) async for each in Paced(group.members.values())],
        )


def _member(member: ShareGroupMember, image: MetadataImage) -> Member:
    assigned = [
        TopicPartitions(topic_id=topic.id, topic_name=topic.name, partitions=each.partitions)
        for each in member.current.assigned_partitions
        if (topic := image.topics_by_id.get(each.topic_id))
    ]
    return Member(
        member_id=member.id,
        rack_id=member.metadata.rack_id,
        member_epoch=member.current.member_epoch,
        client_id=member.metadata.client_id,
        client_host=member.metadata.client_host,
        subscribed_topic_names=member.metadata.subscribed_topic_names,
        assignment=Assignment(topic_partitions=assigned),
    )
