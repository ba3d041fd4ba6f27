"""Between nodes: a request of the console's, served as if its user had sent it.

So the console has no rules of its own about who may do what. Kafka's Envelope works the same way.
"""

import copy
from typing import Any, cast

from tinybroker.ports.slices import in_slices
from tinybroker.server.apis.inspection import InspectionParts
from tinybroker.server.network.request_context import Peer, RequestContext, UnsupportedRequest
from tinybroker_protocol import framing
from tinybroker_protocol.api_keys import ApiKey
from tinybroker_protocol.codec import DecodeError, ElementLimitError, Message
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import OnBehalfRequest, OnBehalfResponse

_LOGINS = (ApiKey.SASL_HANDSHAKE, ApiKey.SASL_AUTHENTICATE)


class _UsersConnection:
    """The console's connection, but with the user's address and permissions."""

    is_node = True  # for quotas, which have counted the request that carries this one

    def __init__(self, connection: Peer, principal: str, host: str) -> None:
        self._connection = connection
        self.client_host = host
        self.session = session = copy.copy(connection.session)
        if session is not None and session.access is not None:
            session.principal = principal
            session.access = session.access._replace(principal=principal, host=host, trusted=False)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._connection, name)


async def handle(
    parts: InspectionParts, context: RequestContext, request: OnBehalfRequest
) -> OnBehalfResponse:
    frame = memoryview(request.frame)
    if len(frame) < framing.REQUEST_HEAD.size:
        raise KafkaError(ErrorCode.INVALID_REQUEST)
    key, version, correlation_id = framing.REQUEST_HEAD.unpack_from(frame)
    if key == request.API_KEY or key in _LOGINS:
        raise KafkaError(ErrorCode.INVALID_REQUEST)
    peer = cast(Peer, _UsersConnection(context.connection, request.principal, request.host))
    inner = RequestContext(peer, key, version, correlation_id)
    try:
        answer = parts.handler.serve(inner, parts.handler.decode(inner, frame))
    except ElementLimitError:
        answer = parts.handler.serve_large(inner, frame)
    except (UnsupportedRequest, DecodeError):
        raise KafkaError(ErrorCode.INVALID_REQUEST) from None
    response = answer if answer is None or isinstance(answer, Message) else await answer
    if response is None:
        raise KafkaError(ErrorCode.INVALID_REQUEST)
    pieces = framing.response_parts(response, inner.version, correlation_id)
    encoded = b"".join(pieces if isinstance(pieces, list) else await in_slices(pieces))
    return OnBehalfResponse(frame=encoded[framing.SIZE.size :])
