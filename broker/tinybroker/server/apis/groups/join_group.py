"""JoinGroup, versions 0 to 9. The answer waits until the group's members have all joined."""

from tinybroker.server.apis.groups import GroupParts
from tinybroker.server.apis.groups.group_requests import caller_of, require_group_id
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import JoinGroupRequest, JoinGroupResponse


async def handle(
    parts: GroupParts, context: RequestContext, request: JoinGroupRequest
) -> JoinGroupResponse:
    require_group_id(request.group_id)
    config, timeout_ms = parts.metadata.broker_config(), request.session_timeout_ms
    if not config.group_min_session_timeout_ms <= timeout_ms <= config.group_max_session_timeout_ms:
        raise KafkaError(ErrorCode.INVALID_SESSION_TIMEOUT)
    if context.version == 0:
        request.rebalance_timeout_ms = timeout_ms
    response: JoinGroupResponse = await parts.groups.apply_and_wait(
        request.group_id, lambda group, waiter: group.join(request, caller_of(context), waiter)
    )
    response.protocol_name = response.protocol_name or None
    return response


def refuse(request: JoinGroupRequest, version: int, error: KafkaError) -> JoinGroupResponse:
    return JoinGroupResponse(error_code=error.code, member_id=request.member_id, protocol_name=None)
