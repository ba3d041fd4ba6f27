"""QuorumFetch, between nodes: the long poll for the metadata log."""

from tinybroker.server.apis.nodes import NodeParts
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.messages import QuorumFetchRequest, QuorumFetchResponse


async def handle(
    parts: NodeParts, context: RequestContext, request: QuorumFetchRequest
) -> QuorumFetchResponse:
    return await parts.quorum.fetch(request)
