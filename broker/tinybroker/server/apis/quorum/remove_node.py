"""For `cluster remove`. It answers once the removal has begun."""

from tinybroker.server.apis.quorum import QuorumParts
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.messages import RemoveNodeRequest, RemoveNodeResponse

_TIMEOUT_MS = 5000


async def handle(
    parts: QuorumParts, context: RequestContext, request: RemoveNodeRequest
) -> RemoveNodeResponse:
    return await parts.controller.administer(request, _TIMEOUT_MS)
