"""SaslHandshake, versions 0 and 1."""

from tinybroker.server.apis.handshake import HandshakeParts
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import SaslHandshakeRequest, SaslHandshakeResponse


def handle(
    parts: HandshakeParts, context: RequestContext, request: SaslHandshakeRequest
) -> SaslHandshakeResponse:
    session = context.connection.session
    if session is None or session.principal:
        raise KafkaError(ErrorCode.ILLEGAL_SASL_STATE)
    response = SaslHandshakeResponse(mechanisms=list(session.policy.mechanisms))
    try:
        session.choose(request.mechanism, bare_tokens=context.version == 0)
    except KafkaError as error:
        response.error_code = error.code
    return response
