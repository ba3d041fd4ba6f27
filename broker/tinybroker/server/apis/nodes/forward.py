"""Between nodes: a request for the active controller, in an envelope."""

from tinybroker.controller import operations
from tinybroker.ports.slices import in_slices
from tinybroker.server.apis.nodes import NodeParts
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.codec import DecodeError
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import ForwardRequest, ForwardResponse


async def handle(
    parts: NodeParts, context: RequestContext, request: ForwardRequest
) -> ForwardResponse:
    version = request.api_version
    try:
        kind = operations.find(request.api_key).request_type
        inner = await in_slices(kind.decode_in_steps(request.request, version))
    except DecodeError as error:
        raise KafkaError(ErrorCode.INVALID_REQUEST, str(error)) from error
    response, offset = await parts.active_controller.execute(inner, version)
    encoded = await in_slices(response.encode_in_steps(version))
    return ForwardResponse(offset=offset, response=encoded)
