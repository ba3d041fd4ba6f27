"""JoinGroup, versions 0 to 9. The answer waits until the group's members have all joined."""

from tinybroker.handlers.call import Call
from tinybroker.handlers.group_requests import caller_of, require_group_id
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.join_group_request import JoinGroupRequest
from tinybroker_protocol.messages.join_group_response import JoinGroupResponse


async def handle(call: Call, request: JoinGroupRequest) -> JoinGroupResponse:
    require_group_id(request.group_id)
    config, timeout_ms = call.services.config(), request.session_timeout_ms
    if not config.group_min_session_timeout_ms <= timeout_ms <= config.group_max_session_timeout_ms:
        raise KafkaError(ErrorCode.INVALID_SESSION_TIMEOUT)
    if call.version == 0:
        request.rebalance_timeout_ms = timeout_ms
    response: JoinGroupResponse = await call.services.groups.apply_and_wait(
        request.group_id, lambda group, waiter: group.join(request, caller_of(call), waiter)
    )
    response.protocol_name = response.protocol_name or None
    return response


def refuse(request: JoinGroupRequest, version: int, error: KafkaError) -> JoinGroupResponse:
    return JoinGroupResponse(error_code=error.code, member_id=request.member_id, protocol_name=None)
