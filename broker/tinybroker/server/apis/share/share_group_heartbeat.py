"""ShareGroupHeartbeat, version 1."""

from tinybroker.coordinators.groups.share.membership import JOIN_EPOCH, LEAVE_EPOCH
from tinybroker.server.apis.groups.group_requests import caller_of
from tinybroker.server.apis.share import ShareParts
from tinybroker.server.apis.share.share_requests import require_ids
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse


async def handle(
    parts: ShareParts, context: RequestContext, request: ShareGroupHeartbeatRequest
) -> ShareGroupHeartbeatResponse:
    require_ids(request.group_id, request.member_id)
    if problem := _problem(request):
        raise KafkaError(ErrorCode.INVALID_REQUEST, problem)
    if request.member_epoch == JOIN_EPOCH:
        await parts.require_upgraded_nodes(request.group_id)
    caller = caller_of(context)
    return await parts.groups.apply(
        request.group_id, lambda group: group.share_heartbeat(request, caller)
    )


def _problem(request: ShareGroupHeartbeatRequest) -> str | None:
    names = {"GroupId": request.group_id, "MemberId": request.member_id, "RackId": request.rack_id}
    for field, name in names.items():
        if name is not None and not name.strip():
            return f"{field} must not be empty."
    if request.member_epoch < LEAVE_EPOCH:
        return f"MemberEpoch must be at least {LEAVE_EPOCH}."
    if request.member_epoch == JOIN_EPOCH and not request.subscribed_topic_names:
        return "A member joins with SubscribedTopicNames."
    return None
