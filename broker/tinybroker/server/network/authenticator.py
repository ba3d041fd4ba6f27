"""The link of a connection's chain that learns who the client is, by SASL or its certificate."""

import asyncio
import ssl
from contextlib import suppress
from typing import cast

from tinybroker.ports.clock import Clock
from tinybroker.ports.tasks import Tasks
from tinybroker.server.network import request_context
from tinybroker.server.network.connection import Connection
from tinybroker.server.security.security import Security
from tinybroker.server.security.session import AuthenticationSession
from tinybroker_protocol import framing
from tinybroker_protocol.api_keys import ApiKey
from tinybroker_protocol.codec import DecodeError, Message
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.framing import REQUEST_HEAD, SIZE

PATIENCE_MS = 30_000
MAX_REQUESTS = 8
_NOT_TLS = ("WRONG_VERSION_NUMBER", "HTTP_REQUEST", "UNKNOWN_PROTOCOL", "PACKET_LENGTH_TOO_LONG")


class Authenticator(asyncio.Protocol):
    """Stands before a connection until its client is known, and then only passes bytes on.

    Until then the client gets a few small requests, one at a time, and a limited time for them.
    """

    def __init__(
        self,
        connection: Connection,
        security: Security,
        handler: request_context.RequestHandler,
        clock: Clock,
        tasks: Tasks,
    ) -> None:
        self._connection = connection
        self._security = security
        self._handler = handler
        self._tasks = tasks
        policy = security.listeners[connection.listener]
        self._session = connection.session = AuthenticationSession(policy, clock)
        self._open = False
        self._buffer = bytearray()
        self._requests = 0
        self._serving: asyncio.Task[None] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._deadline = self._tasks.later(PATIENCE_MS, self._lose_patience)
        self._connection.connection_made(transport)

    def data_received(self, data: bytes) -> None:
        if self._open:
            self._connection.data_received(data)
        elif self._connection.closed:
            return
        elif self._session.policy.mechanisms:
            self._buffer += data
            self._proceed()
        elif name := self._session.policy.rules.principal(
            self._transport.get_extra_info("certificate")
        ):
            self._session.principal = name
            self._admit(data)
        else:
            self._refuse("no rule of ssl.principal.mapping.rules matches its certificate")

    def pause_writing(self) -> None:
        self._connection.pause_writing()

    def resume_writing(self) -> None:
        self._connection.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._deadline.cancel()
        if self._serving is not None:
            self._serving.cancel()
        if isinstance(exc, ssl.SSLError):
            plain = "it speaks plain text, and this listener expects TLS"
            self._connection.reject("TLS", plain if exc.reason in _NOT_TLS else str(exc))
        elif self._session.failure:  # it did not wait to be told
            self._refuse(self._session.failure)
        self._connection.connection_lost(exc)

    def _lose_patience(self) -> None:
        """A client that has nothing left to prove is only idle. HTTP keeps its own time."""
        policy = self._session.policy
        in_handshake = policy.tls is not None and not self._transport.get_extra_info("handshaken")
        if (policy.mechanisms or in_handshake) and not self._connection.is_http:
            self._refuse(f"it did not authenticate in {PATIENCE_MS} ms")

    def _proceed(self) -> None:
        buffer, limit = self._buffer, self._session.policy.max_request_bytes
        if self._serving is not None:
            if len(buffer) > SIZE.size + limit:
                self._refuse(f"it sent over {limit} bytes ahead of its authentication")
            return
        if len(buffer) < SIZE.size:
            return
        (size,) = SIZE.unpack_from(buffer)
        if self._connection.other_protocol == "TLS":
            self._refuse("it speaks TLS, and this listener does not")
        elif not 0 <= size <= limit:
            self._refuse(f"{size} bytes before authentication (sasl.server.max.receive.size)")
        elif self._requests == MAX_REQUESTS:
            self._refuse(f"it did not authenticate in {MAX_REQUESTS} requests")
        elif len(buffer) >= SIZE.size + size:
            frame = bytes(buffer[SIZE.size : SIZE.size + size])
            del buffer[: SIZE.size + size]
            self._requests += 1
            self._serving = self._tasks.spawn(self._serve(frame))

    async def _serve(self, frame: bytes) -> None:
        session = self._session
        try:
            if session.bare_tokens:
                token = await session.answer(frame)
                answer = SIZE.pack(len(token)) + token
            else:
                answer = await self._answer(frame)
        except (request_context.UnsupportedRequest, KafkaError) as error:
            self._refuse(str(error))
            return
        except DecodeError:  # whose message may quote a password
            self._refuse("a request is malformed")
            return
        except Exception as error:  # nothing that an unknown client sends may stop the node
            self._refuse(f"its request failed with {type(error).__name__}")
            return
        self._serving = None
        if self._connection.closed or self._transport.is_closing():
            return
        self._transport.write(answer)
        if session.failure:
            self._refuse(session.failure)
        elif session.principal:
            self._admit(bytes(self._buffer))
        else:
            self._proceed()

    async def _answer(self, frame: bytes) -> bytes:
        if len(frame) < REQUEST_HEAD.size:
            raise DecodeError("no room for a header")
        key, version, correlation_id = REQUEST_HEAD.unpack_from(frame)
        context = request_context.RequestContext(self._connection, key, version, correlation_id)
        handler = self._handler
        expected = [ApiKey.API_VERSIONS, ApiKey.SASL_HANDSHAKE]
        if key in ([ApiKey.SASL_AUTHENTICATE] if self._session.has_mechanism else expected):
            answer = handler.serve(context, handler.decode(context, memoryview(frame)))
            response = answer if answer is None or isinstance(answer, Message) else await answer
        else:
            response = self._refuse_out_of_turn(context, memoryview(frame))
        if response is None:
            return b""
        return framing.encode_response(response, context.version, correlation_id)

    def _refuse_out_of_turn(
        self, context: request_context.RequestContext, frame: memoryview
    ) -> Message | None:
        """Between the handshake and its end, Kafka answers other requests before it hangs up."""
        title = f"API key {context.api_key}"
        with suppress(request_context.UnsupportedRequest):
            title = self._handler.api(context.api_key).title
        self._session.failure = f"it sent {title} before SASL authentication"
        if not self._session.has_mechanism:
            raise request_context.UnsupportedRequest(self._session.failure)
        with suppress(request_context.UnsupportedRequest):
            if (request := self._handler.decode(context, frame)) is not None:
                error = KafkaError(ErrorCode.ILLEGAL_SASL_STATE)
                return self._handler.refuse(context, request, error)
        return None

    def _admit(self, data: bytes) -> None:
        session, security = self._session, self._security
        host = self._connection.client_host
        session.access = security.access(session.principal, host, session.policy)
        self._open = True
        self._deadline.cancel()
        self._buffer.clear()
        if data:
            self._connection.data_received(data)

    def _refuse(self, reason: str) -> None:
        self._connection.reject("authentication", reason)
