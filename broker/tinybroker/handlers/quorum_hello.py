"""QuorumHello, between nodes: who are you, and who leads?"""

from tinybroker.handlers.call import Call
from tinybroker.quorum.greeting import Greeting
from tinybroker_protocol.errors import KafkaError
from tinybroker_protocol.messages.quorum_hello_request import QuorumHelloRequest
from tinybroker_protocol.messages.quorum_hello_response import QuorumHelloResponse


def handle(call: Call, request: QuorumHelloRequest) -> QuorumHelloResponse:
    membership = call.services.membership
    answer = membership.hello(Greeting.read(request), expects_member=request.expects_member)
    return answer.write(QuorumHelloResponse())


def refuse(request: QuorumHelloRequest, version: int, error: KafkaError) -> QuorumHelloResponse:
    return QuorumHelloResponse(error_code=error.code)
