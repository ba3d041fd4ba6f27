"""SaslAuthenticate, versions 0 to 2. A session never expires, so none is renewed."""

from tinybroker.handlers.call import Call
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.sasl_authenticate_request import SaslAuthenticateRequest
from tinybroker_protocol.messages.sasl_authenticate_response import SaslAuthenticateResponse


async def handle(call: Call, request: SaslAuthenticateRequest) -> SaslAuthenticateResponse:
    session = call.connection.session
    if session is None or session.principal or not session.has_mechanism:
        raise KafkaError(ErrorCode.ILLEGAL_SASL_STATE, "No authentication is in progress.")
    return SaslAuthenticateResponse(auth_bytes=await session.answer(bytes(request.auth_bytes)))


def refuse(request: object, version: int, error: KafkaError) -> SaslAuthenticateResponse:
    return SaslAuthenticateResponse(error_code=error.code, error_message=error.message)
