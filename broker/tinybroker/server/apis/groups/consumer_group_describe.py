"""ConsumerGroupDescribe, versions 0 and 1: groups of the consumer protocol."""

from functools import partial

from tinybroker.coordinators.groups.consumer.group import ConsumerGroup, describe
from tinybroker.server.apis.groups import GroupParts
from tinybroker.server.apis.groups.group_requests import describe_each
from tinybroker.server.apis.refusal import refusal
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.messages import ConsumerGroupDescribeRequest
from tinybroker_protocol.messages.consumer_group_describe_response import (
    ConsumerGroupDescribeResponse,
    DescribedGroup,
)


async def handle(
    parts: GroupParts, context: RequestContext, request: ConsumerGroupDescribeRequest
) -> ConsumerGroupDescribeResponse:
    groups = await describe_each(request, DescribedGroup, partial(_describe, parts))
    return ConsumerGroupDescribeResponse(groups=groups)


refuse = refusal(group_ids="groups")


async def _describe(parts: GroupParts, group_id: str) -> DescribedGroup:
    groups = parts.groups
    return await groups.read(
        group_id,
        lambda state: describe(state.find_as(ConsumerGroup, group_id), groups.context()),
    )
