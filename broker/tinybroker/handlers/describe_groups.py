"""DescribeGroups, versions 0 to 6: classic groups."""

from tinybroker.groups.classic.group import ClassicGroup
from tinybroker.handlers.call import Call
from tinybroker.handlers.permissions import GROUP_OPERATIONS
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.describe_groups_request import DescribeGroupsRequest
from tinybroker_protocol.messages.describe_groups_response import (
    DescribedGroup,
    DescribeGroupsResponse,
)

_FIRST_WITH_GROUP_NOT_FOUND = 6


async def handle(call: Call, request: DescribeGroupsRequest) -> DescribeGroupsResponse:
    groups = [await _describe(call, group_id) for group_id in request.groups]
    for group in groups:
        if request.include_authorized_operations and not group.error_code:
            group.authorized_operations = GROUP_OPERATIONS
    return DescribeGroupsResponse(groups=groups)


def refuse(
    request: DescribeGroupsRequest, version: int, error: KafkaError
) -> DescribeGroupsResponse:
    return DescribeGroupsResponse(groups=[_refusal(each, error) for each in request.groups])


async def _describe(call: Call, group_id: str) -> DescribedGroup:
    try:
        return await call.services.groups.read(
            group_id, lambda state: state.find_as(ClassicGroup, group_id).describe()
        )
    except KafkaError as error:
        group = _refusal(group_id, error)
    if group.error_code == ErrorCode.GROUP_ID_NOT_FOUND:
        group.group_state = "Dead"
        if call.version < _FIRST_WITH_GROUP_NOT_FOUND:
            group.error_code = ErrorCode.NONE
    return group


def _refusal(group_id: str, error: KafkaError) -> DescribedGroup:
    return DescribedGroup(group_id=group_id, error_code=error.code, error_message=error.message)
