"""SyncGroup, versions 0 to 5. The answer waits until the leader's assignment is committed."""

from tinybroker.handlers.call import Call
from tinybroker.handlers.group_requests import require_group_id
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.sync_group_request import SyncGroupRequest
from tinybroker_protocol.messages.sync_group_response import SyncGroupResponse

_FIRST_WITH_PROTOCOL = 5


async def handle(call: Call, request: SyncGroupRequest) -> SyncGroupResponse:
    named = request.protocol_type is not None and request.protocol_name is not None
    if call.version >= _FIRST_WITH_PROTOCOL and not named:
        raise KafkaError(ErrorCode.INCONSISTENT_GROUP_PROTOCOL)
    require_group_id(request.group_id)
    try:
        return await call.services.groups.apply_and_wait(
            request.group_id, lambda group, waiter: group.sync(request, waiter)
        )
    except KafkaError as error:
        # Clients do not expect to be told of a load here, and the new coordinator needs a join.
        if error.code is ErrorCode.COORDINATOR_LOAD_IN_PROGRESS:
            raise KafkaError(ErrorCode.REBALANCE_IN_PROGRESS) from None
        raise


def refuse(request: SyncGroupRequest, version: int, error: KafkaError) -> SyncGroupResponse:
    return SyncGroupResponse(error_code=error.code)
