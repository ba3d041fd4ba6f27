"""Heartbeat, versions 0 to 4."""

from tinybroker.handlers.call import Call
from tinybroker.handlers.group_requests import require_group_id
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.heartbeat_request import HeartbeatRequest
from tinybroker_protocol.messages.heartbeat_response import HeartbeatResponse


async def handle(call: Call, request: HeartbeatRequest) -> HeartbeatResponse:
    require_group_id(request.group_id)
    try:
        await call.services.groups.apply(request.group_id, lambda group: group.heartbeat(request))
    except KafkaError as error:
        # No session runs while the group is loading, so the member has nothing to fear.
        if error.code is not ErrorCode.COORDINATOR_LOAD_IN_PROGRESS:
            raise
    return HeartbeatResponse()


def refuse(request: HeartbeatRequest, version: int, error: KafkaError) -> HeartbeatResponse:
    return HeartbeatResponse(error_code=error.code)
