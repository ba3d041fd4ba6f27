"""SaslAuthenticate, versions 0 to 2. A session never expires, so none is renewed."""

from tinybroker.server.apis.handshake import HandshakeParts
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import SaslAuthenticateRequest, SaslAuthenticateResponse


async def handle(
    parts: HandshakeParts, context: RequestContext, request: SaslAuthenticateRequest
) -> SaslAuthenticateResponse:
    session = context.connection.session
    if session is None or session.principal or not session.has_mechanism:
        raise KafkaError(ErrorCode.ILLEGAL_SASL_STATE, "No authentication is in progress.")
    return SaslAuthenticateResponse(auth_bytes=await session.answer(bytes(request.auth_bytes)))
