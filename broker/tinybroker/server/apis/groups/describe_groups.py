"""DescribeGroups, versions 0 to 6: classic groups."""

from tinybroker.coordinators.groups.classic.group import ClassicGroup
from tinybroker.ports.slices import Paced
from tinybroker.server.apis.groups import GroupParts
from tinybroker.server.apis.permissions import GROUP_OPERATIONS
from tinybroker.server.apis.refusal import refusal
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import DescribeGroupsRequest
from tinybroker_protocol.messages.describe_groups_response import (
    DescribedGroup,
    DescribeGroupsResponse,
)

_FIRST_WITH_GROUP_NOT_FOUND = 6


async def handle(
    parts: GroupParts, context: RequestContext, request: DescribeGroupsRequest
) -> DescribeGroupsResponse:
    groups = [await _describe(parts, context, group_id) async for group_id in Paced(request.groups)]
    for group in groups:
        if request.include_authorized_operations and not group.error_code:
            group.authorized_operations = GROUP_OPERATIONS
    return DescribeGroupsResponse(groups=groups)


refuse = refusal(groups="groups")


async def _describe(parts: GroupParts, context: RequestContext, group_id: str) -> DescribedGroup:
    try:
        return await parts.groups.read(
            group_id, lambda state: state.find_as(ClassicGroup, group_id).describe()
        )
    except KafkaError as error:
        group = DescribedGroup(
            group_id=group_id, error_code=error.code, error_message=error.message
        )
    if group.error_code == ErrorCode.GROUP_ID_NOT_FOUND:
        group.group_state = "Dead"
        if context.version < _FIRST_WITH_GROUP_NOT_FOUND:
            group.error_code = ErrorCode.NONE
    return group
