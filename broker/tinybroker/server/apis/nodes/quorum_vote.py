"""QuorumVote, between nodes: a vote or a pre-vote."""

from tinybroker.server.apis.nodes import NodeParts
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.messages import QuorumVoteRequest, QuorumVoteResponse


async def handle(
    parts: NodeParts, context: RequestContext, request: QuorumVoteRequest
) -> QuorumVoteResponse:
    return await parts.quorum.vote(request)
