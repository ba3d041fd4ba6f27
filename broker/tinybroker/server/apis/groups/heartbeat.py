"""Heartbeat, versions 0 to 4."""

from tinybroker.server.apis.groups import GroupParts
from tinybroker.server.apis.groups.group_requests import require_group_id
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import HeartbeatRequest, HeartbeatResponse


async def handle(
    parts: GroupParts, context: RequestContext, request: HeartbeatRequest
) -> HeartbeatResponse:
    require_group_id(request.group_id)
    try:
        await parts.groups.apply(request.group_id, lambda group: group.heartbeat(request))
    except KafkaError as error:
        # No session runs while the group is loading, so the member has nothing to fear.
        if error.code is not ErrorCode.COORDINATOR_LOAD_IN_PROGRESS:
            raise
    return HeartbeatResponse()
