"""LeaveGroup, versions 0 to 5."""

from tinybroker.server.apis.groups import GroupParts
from tinybroker.server.apis.groups.group_requests import require_group_id
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.messages.leave_group_request import LeaveGroupRequest, MemberIdentity
from tinybroker_protocol.messages.leave_group_response import LeaveGroupResponse, MemberResponse

_FIRST_BATCHED = 3


async def handle(
    parts: GroupParts, context: RequestContext, request: LeaveGroupRequest
) -> LeaveGroupResponse:
    require_group_id(request.group_id)
    batched = context.version >= _FIRST_BATCHED
    leavers = request.members if batched else [MemberIdentity(member_id=request.member_id)]
    codes = await parts.groups.apply(request.group_id, lambda group: group.leave(leavers))
    if not batched:
        return LeaveGroupResponse(error_code=codes[0])
    return LeaveGroupResponse(
        members=[
            MemberResponse(
                member_id=each.member_id, group_instance_id=each.group_instance_id, error_code=code
            )
            for each, code in zip(leavers, codes, strict=True)
        ]
    )
