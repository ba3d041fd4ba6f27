"""Between nodes: a call of the registry's REST API, for the coordinator of schemas."""

from tinybroker.server.apis.schemas import SchemaParts
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.messages import SchemaCallRequest, SchemaCallResponse


async def handle(
    parts: SchemaParts, context: RequestContext, request: SchemaCallRequest
) -> SchemaCallResponse:
    if request.forward:
        request.forward = False
        return await parts.forwarder.call(request)
    return await parts.service.serve(request)
