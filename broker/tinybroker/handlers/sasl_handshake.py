"""SaslHandshake, versions 0 and 1."""

from tinybroker.handlers.call import Call
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.sasl_handshake_request import SaslHandshakeRequest
from tinybroker_protocol.messages.sasl_handshake_response import SaslHandshakeResponse


def handle(call: Call, request: SaslHandshakeRequest) -> SaslHandshakeResponse:
    session = call.connection.session
    if session is None or session.principal:
        raise KafkaError(ErrorCode.ILLEGAL_SASL_STATE)
    response = SaslHandshakeResponse(mechanisms=list(session.policy.mechanisms))
    try:
        session.choose(request.mechanism, bare_tokens=call.version == 0)
    except KafkaError as error:
        response.error_code = error.code
    return response


def refuse(request: object, version: int, error: KafkaError) -> SaslHandshakeResponse:
    return SaslHandshakeResponse(error_code=error.code)
