"""Requests from one node to another."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import closing
from functools import partial
from ssl import SSLError
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar, cast

from tinybroker.config.address import Address
from tinybroker.errors import BrokerError
from tinybroker.ports import Ports
from tinybroker.ports.tasks import Tasks, fail
from tinybroker.rpc.frames import FrameReader, FrameSizeError
from tinybroker_protocol import framing
from tinybroker_protocol.codec import DecodeError, Message, Request

if TYPE_CHECKING:
    from tinybroker.rpc.login import Login

logger = logging.getLogger(__name__)

ResponseT = TypeVar("ResponseT", bound=Message)

NODE_CLIENT_ID = "tinybroker-node"
CONSOLE_CLIENT_ID = "tinybroker-console"
_MAX_RESPONSE_BYTES = 256 << 20
_MAX_IN_FLIGHT = 4096
_COMPLAINT_INTERVAL_MS = 10_000


class Unreachable(Exception):
    """No answer came. The request may or may not have been acted on."""


class Refused(Unreachable):
    """Nothing listens at the address, or only a stranger, so the request was not sent."""


class Ask(Protocol):
    """Sends a request on a new connection, ahead of all others."""

    def __call__(self, request: Request[ResponseT], /) -> Awaitable[ResponseT]: ...


PeerCheck = Callable[[Address, Ask], Awaitable[None]]


class _DialerState(NamedTuple):
    """What all the connections of one node share."""

    ports: Ports
    tasks: Tasks
    client_id: str
    links: "dict[_Link, None]"  # those that are open or opening
    login_for: "Callable[[Address], Login | None]"
    complain: Callable[[Address, object], None]
    check_peer: PeerCheck | None


class Dialer:
    """Opens every connection that a node makes, and closes them all when the node stops.

    `login_for` says what to present at an address, if the cluster has TLS or SASL. A connection
    carries no call until `check_peer` has returned; it raises `Unreachable` to end it.
    """

    def __init__(
        self,
        ports: Ports,
        tasks: Tasks,
        client_id: str = NODE_CLIENT_ID,
        check_peer: PeerCheck | None = None,
    ) -> None:
        self.login_for: Callable[[Address], Login | None] = lambda _: None
        self._shared = _DialerState(
            ports,
            tasks,
            client_id,
            {},
            lambda address: self.login_for(address),
            self._complain,
            check_peer,
        )
        self._quiet_until_ms = 0

    def channel(self, address: Address, on_lost: Callable[[], object] | None = None) -> "Channel":
        """`on_lost` is called when the other end, or the network, ends an open connection."""
        return Channel(self._shared, address, on_lost)

    async def call_once(
        self, address: Address, request: Request[ResponseT], timeout_ms: float
    ) -> ResponseT:
        """Call on a new connection, so that nothing delays the answer. Raises `Unreachable`."""
        with closing(self.channel(address)) as channel:
            return await channel.call(request, timeout_ms)

    def close(self) -> None:
        for link in list(self._shared.links):
            link.drop(Unreachable("this node is stopping"))

    def _complain(self, address: Address, cause: object) -> None:
        """Callers retry in silence, which would hide a wrong password or certificate."""
        now_ms = self._shared.ports.clock.monotonic_ms()
        if now_ms >= self._quiet_until_ms:
            self._quiet_until_ms = now_ms + _COMPLAINT_INTERVAL_MS
            logger.warning("Cannot authenticate with the node at %s: %s", address, cause)


class Channel:
    """One connection, opened by the first call and again after a loss. Calls are pipelined."""

    def __init__(
        self, shared: _DialerState, address: Address, on_lost: Callable[[], object] | None
    ) -> None:
        self.address = address
        self.in_flight = 0
        self._shared = shared
        self._on_lost = on_lost
        self._link: _Link | None = None

    async def call(
        self, request: Request[ResponseT], timeout_ms: float, version: int | None = None
    ) -> ResponseT:
        """Raises `Unreachable`. A time-out ends the connection, since answers come in order."""
        link = self._link
        if link is None or link.failure is not None:
            link = self._link = _Link(self._shared, self.address, self._on_lost)
        answer = link.send(request, request.MAX_VERSION if version is None else version)
        timer = self._shared.tasks.timeouts.add(
            timeout_ms,
            lambda: link.drop(Unreachable(f"{self.address} gave no answer in {timeout_ms} ms")),
        )
        self.in_flight += 1
        try:
            return cast(ResponseT, await answer)
        finally:
            self.in_flight -= 1
            timer.cancel()

    def close(self) -> None:
        """Fail the calls in flight. A later call connects again."""
        if self._link is not None:
            self._link.drop(Unreachable(f"the connection to {self.address} was closed"))


class _Sent(NamedTuple):
    correlation_id: int
    response_type: type[Message]
    version: int
    answer: "asyncio.Future[Any]"


class _Link(asyncio.Protocol):
    """One attempt to connect, and the connection that came of it."""

    def __init__(
        self, shared: _DialerState, address: Address, on_lost: Callable[[], object] | None
    ) -> None:
        self.failure: Unreachable | None = None
        self._shared = shared
        self._address = address
        self._on_lost = on_lost
        self._loop = asyncio.get_running_loop()
        self._reader = FrameReader(_MAX_RESPONSE_BYTES)
        self._transport: asyncio.Transport | None = None
        self._unsent: list[bytes] = []
        self._sent: deque[_Sent] = deque()
        self._correlation_id = 0
        self._login = shared.login_for(address)
        self._open = False  # for calls: it is connected, logged in and checked
        shared.links[self] = None
        self._connecting = shared.tasks.spawn(self._connect())

    def send(self, request: Request[Any], version: int) -> "asyncio.Future[Any]":
        if len(self._sent) >= _MAX_IN_FLIGHT:
            raise Unreachable(f"{_MAX_IN_FLIGHT} requests already wait for {self._address}")
        frame, sent = self._prepare(request, version)
        self._sent.append(sent)
        if self._transport is None or not self._open:
            self._unsent.append(frame)
        elif not self._transport.is_closing():
            self._transport.write(frame)
        return sent.answer

    def _prepare(self, request: Request[Any], version: int) -> tuple[bytes, _Sent]:
        self._correlation_id = (self._correlation_id + 1) & 0x7FFFFFFF
        frame = framing.encode_request(
            request, version, self._correlation_id, self._shared.client_id
        )
        answer = self._loop.create_future()
        return frame, _Sent(self._correlation_id, request.response_type(), version, answer)

    def drop(self, failure: Unreachable) -> None:
        if self.failure is not None:
            return
        self.failure = failure
        del self._shared.links[self]
        if not self._open:
            self._connecting.cancel()
        if self._transport is not None:
            self._transport.abort()
        for sent in self._sent:
            fail(sent.answer, type(failure)(*failure.args))
        self._sent.clear()

    async def _connect(self) -> None:
        try:
            if self._login is None:
                await self._shared.ports.network.connect(self._address, self)
            else:
                await self._log_in(self._login)
            if self._shared.check_peer is not None:
                await self._shared.check_peer(self._address, self._ask)
            self._release()
        except Unreachable as error:
            self.drop(error)
        except BrokerError as error:
            self._shared.complain(self._address, error)
            self.drop(Unreachable(f"{self._address} did not let this node in: {error}"))
        except ConnectionRefusedError:
            self.drop(Refused(f"nothing listens at {self._address}"))
        except (OSError, UnicodeError) as error:
            self.drop(Unreachable(f"cannot connect to {self._address}: {error}"))

    async def _log_in(self, login: "Login") -> None:
        ports = self._shared.ports
        await ports.network.connect(self._address, self, login.tls)
        conversation, response = login.converse(), None
        while request := await ports.workers.run(partial(conversation.next, response)):
            response = await self._ask(request)

    async def _ask(self, request: Request[ResponseT]) -> ResponseT:
        frame, sent = self._prepare(request, request.MAX_VERSION)
        self._sent.appendleft(sent)
        self._write([frame])
        return cast(ResponseT, await sent.answer)

    def _release(self) -> None:
        self._open = True
        if self._unsent:
            self._write(self._unsent)
            self._unsent = []

    def _write(self, frames: list[bytes]) -> None:
        if self._transport is not None and not self._transport.is_closing():
            self._transport.writelines(frames)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        if self.failure is not None:
            self._transport.abort()
        elif self._login is None and self._shared.check_peer is None:
            self._release()

    def data_received(self, data: bytes) -> None:
        frames = self._reader.frames
        try:
            self._reader.feed(data)
            while frames and self.failure is None:
                self._answer(frames.popleft())
        except (FrameSizeError, DecodeError) as error:
            self.drop(Unreachable(f"{self._address} does not speak Kafka's protocol: {error}"))

    def _answer(self, frame: memoryview) -> None:
        sent = self._sent[0] if self._sent else None
        if sent is None or framing.response_correlation_id(frame) != sent.correlation_id:
            raise DecodeError("a response matches no request")
        response = framing.decode_response(sent.response_type, frame, sent.version)
        self._sent.popleft()
        if not sent.answer.done():
            sent.answer.set_result(response)

    def connection_lost(self, exc: Exception | None) -> None:
        if self.failure is None:
            if isinstance(exc, SSLError):
                self._shared.complain(self._address, exc)
            self.drop(Unreachable(f"{self._address} closed the connection"))
            if self._on_lost is not None:
                self._shared.tasks.soon(self._on_lost)
