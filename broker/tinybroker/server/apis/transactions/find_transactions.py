"""Between nodes: which of a partition's open transactions this node's coordinator knows."""

from tinybroker.server.apis.transactions import TransactionParts
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.messages import FindTransactionsRequest, FindTransactionsResponse


async def handle(
    parts: TransactionParts, context: RequestContext, request: FindTransactionsRequest
) -> FindTransactionsResponse:
    return FindTransactionsResponse(known=await parts.transactions.find(request))
