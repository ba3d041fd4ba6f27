"""QuorumFetch, between nodes: the long poll for the metadata log."""

from tinybroker.handlers.call import Call
from tinybroker_protocol.errors import KafkaError
from tinybroker_protocol.messages.quorum_fetch_request import QuorumFetchRequest
from tinybroker_protocol.messages.quorum_fetch_response import QuorumFetchResponse


async def handle(call: Call, request: QuorumFetchRequest) -> QuorumFetchResponse:
    return await call.services.quorum.fetch(request)


def refuse(request: QuorumFetchRequest, version: int, error: KafkaError) -> QuorumFetchResponse:
    return QuorumFetchResponse(error_code=error.code)
