"""QuorumHello, between nodes: who are you, and who leads?"""

from tinybroker.controller.raft.discovery import Hello
from tinybroker.server.apis.handshake import HandshakeParts
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.messages import QuorumHelloRequest, QuorumHelloResponse


def handle(
    parts: HandshakeParts, context: RequestContext, request: QuorumHelloRequest
) -> QuorumHelloResponse:
    answer = parts.hello(Hello.read(request), request.expects_member)
    return answer.write(QuorumHelloResponse())
