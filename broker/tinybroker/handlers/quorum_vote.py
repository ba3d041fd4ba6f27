"""QuorumVote, between nodes: a vote or a pre-vote."""

from tinybroker.handlers.call import Call
from tinybroker_protocol.errors import KafkaError
from tinybroker_protocol.messages.quorum_vote_request import QuorumVoteRequest
from tinybroker_protocol.messages.quorum_vote_response import QuorumVoteResponse


def handle(call: Call, request: QuorumVoteRequest) -> QuorumVoteResponse:
    return call.services.quorum.vote(request)


def refuse(request: QuorumVoteRequest, version: int, error: KafkaError) -> QuorumVoteResponse:
    return QuorumVoteResponse(error_code=error.code)
