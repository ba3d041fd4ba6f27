"""Between nodes: a request for the active controller, in an envelope."""

from tinybroker.controller import operations
from tinybroker.handlers.call import Call
from tinybroker_protocol.codec import DecodeError
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.forward_request import ForwardRequest
from tinybroker_protocol.messages.forward_response import ForwardResponse


async def handle(call: Call, request: ForwardRequest) -> ForwardResponse:
    version = request.api_version
    try:
        inner = operations.find(request.api_key).request_type.decode(request.request, version)
    except DecodeError as error:
        raise KafkaError(ErrorCode.INVALID_REQUEST, str(error)) from error
    response, offset = await call.services.active_controller.execute(inner, version)
    return ForwardResponse(offset=offset, response=response.encode(version))


def refuse(request: ForwardRequest, version: int, error: KafkaError) -> ForwardResponse:
    return ForwardResponse(error_code=error.code, error_message=error.message)
