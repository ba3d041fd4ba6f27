"""For `cluster remove`. It answers once the removal has begun."""

from tinybroker.handlers.call import Call
from tinybroker_protocol.errors import KafkaError
from tinybroker_protocol.messages.remove_node_request import RemoveNodeRequest
from tinybroker_protocol.messages.remove_node_response import RemoveNodeResponse

_TIMEOUT_MS = 5000


async def handle(call: Call, request: RemoveNodeRequest) -> RemoveNodeResponse:
    return await call.services.controller.administer(request, _TIMEOUT_MS)


def refuse(request: RemoveNodeRequest, version: int, error: KafkaError) -> RemoveNodeResponse:
    return RemoveNodeResponse(error_code=error.code, error_message=error.message)
