"""SyncGroup, versions 0 to 5. The answer waits until the leader's assignment is committed."""

from tinybroker.server.apis.groups import GroupParts
from tinybroker.server.apis.groups.group_requests import require_group_id
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import SyncGroupRequest, SyncGroupResponse

_FIRST_WITH_PROTOCOL = 5


async def handle(
    parts: GroupParts, context: RequestContext, request: SyncGroupRequest
) -> SyncGroupResponse:
    named = request.protocol_type is not None and request.protocol_name is not None
    if context.version >= _FIRST_WITH_PROTOCOL and not named:
        raise KafkaError(ErrorCode.INCONSISTENT_GROUP_PROTOCOL)
    require_group_id(request.group_id)
    try:
        return await parts.groups.apply_and_wait(
            request.group_id, lambda group, waiter: group.sync(request, waiter)
        )
    except KafkaError as error:
        # Clients do not expect to be told of a load here, and the new coordinator needs a join.
        if error.code is ErrorCode.COORDINATOR_LOAD_IN_PROGRESS:
            raise KafkaError(ErrorCode.REBALANCE_IN_PROGRESS) from None
        raise
