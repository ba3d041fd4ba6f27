"""One accepted connection: requests in, responses out in the same order, with back-pressure."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple, cast

from tinybroker.client.frames import FrameReader, FrameSizeError
from tinybroker.config.address import Address
from tinybroker.handlers.call import Call
from tinybroker.handlers.dispatch import Dispatcher, Route, UnsupportedRequest
from tinybroker.ports.disk import Buffer
from tinybroker_protocol import framing
from tinybroker_protocol.codec import DecodeError, EncodeError, Message

logger = logging.getLogger(__name__)

MAX_IN_FLIGHT = 64
_REQUESTS_PER_TURN = 64  # then other connections, and the heartbeats, have their turn
_READ_AHEAD_REQUESTS = 8
_READ_AHEAD_BYTES = 1 << 20
_WRITE_AT_BYTES = 64 << 10
_OTHER_PROTOCOLS = {b"\x16\x03": "TLS", b"GE": "HTTP", b"PO": "HTTP", b"HE": "HTTP"}


class _Pending(NamedTuple):
    call: Call
    route: Route
    correlation_id: int
    answer: "Message | asyncio.Future[Any]"


class Connection(asyncio.Protocol):
    def __init__(self, dispatcher: Dispatcher, listener: str) -> None:
        self.listener = listener
        self.client_host = ""
        self.local_address = Address("", 0)
        self.closed = False
        self._dispatcher = dispatcher
        self._services = dispatcher.services
        self._reader = FrameReader(self._services.config().socket_request_max_bytes)
        self._pending: deque[_Pending] = deque()
        self._output: list[Buffer] = []
        self._output_bytes = 0
        self._reading = True
        self._writable = True
        self._turn_scheduled = False
        self._hurried = self._last_was_hurried = False
        self._close_callbacks: dict[Callable[[], object], None] = {}
        self._transport: asyncio.Transport

    def on_close(self, callback: Callable[[], object]) -> None:
        if self.closed:
            self._services.tasks.soon(callback)
        else:
            self._close_callbacks[callback] = None

    def close(self) -> None:
        if not self.closed:
            self._write()
            self._end(gently=self._writable)

    def abort(self) -> None:
        if not self.closed:
            self._end(gently=False)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.client_host = (transport.get_extra_info("peername") or ("",))[0]
        self.local_address = Address(*(transport.get_extra_info("sockname") or ("", 0))[:2])

    def connection_lost(self, exc: Exception | None) -> None:
        self.abort()

    def data_received(self, data: bytes) -> None:
        if self.closed:
            return
        try:
            self._reader.feed(data)
        except FrameSizeError as error:
            self._take_turn()
            other = _OTHER_PROTOCOLS.get(error.prefix[:2])
            self._reject(
                f"it speaks {other}, and this listener expects Kafka's protocol in plain text"
                if other
                else f"{error} (socket.request.max.bytes)"
            )
        else:
            self._take_turn()

    def pause_writing(self) -> None:
        self._writable = False

    def resume_writing(self) -> None:
        self._writable = True
        self._schedule_turn()

    def _schedule_turn(self) -> None:
        if not self._turn_scheduled:
            self._turn_scheduled = True
            self._services.tasks.soon(self._scheduled_turn)

    def _scheduled_turn(self) -> None:
        self._turn_scheduled = False
        self._take_turn()

    def _answered(self, answer: "asyncio.Future[Any]") -> None:
        if answer.cancelled() or answer.exception() is not None:
            self.abort()
        elif self._pending and self._pending[0].answer is answer:
            self._take_turn()

    def _take_turn(self) -> None:
        """Send what is complete and start what may start, with one write for it all."""
        if self.closed:
            return
        try:
            if self._pending:
                self._collect_answers()
            self._start_requests()
        except (UnsupportedRequest, DecodeError, EncodeError) as error:
            self._reject(str(error))
        except Exception as error:
            self._services.tasks.crash(error)
        if not self.closed:
            self._write()
            if self._reader.frames or not self._reading:
                self._regulate_reading()

    def _collect_answers(self) -> None:
        pending = self._pending
        while pending:
            call, _, correlation_id, answer = pending[0]
            if isinstance(answer, Message):
                self._respond(answer, call.version, correlation_id)
            elif not answer.done() or answer.cancelled() or answer.exception() is not None:
                return
            elif (response := answer.result()) is not None:
                self._respond(response, call.version, correlation_id)
            if pending:  # a failed write has emptied it
                pending.popleft()

    def _start_requests(self) -> None:
        frames, pending, dispatcher = self._reader.frames, self._pending, self._dispatcher
        for _ in range(_REQUESTS_PER_TURN):
            if not frames or not self._writable:
                return
            if len(frames[0]) < framing.REQUEST_HEAD.size:
                raise DecodeError(f"a request of {len(frames[0])} bytes has no room for a header")
            key, version, correlation_id = framing.REQUEST_HEAD.unpack_from(frames[0])
            route = dispatcher.route(key)
            if pending and not self._may_overlap(route):
                return
            self._last_was_hurried, self._hurried = self._hurried, False
            call = Call(self._services, self, version, route.api.concurrent)
            try:
                answer = dispatcher.dispatch(route, call, frames.popleft())
            except DecodeError as error:
                raise DecodeError(f"{route.api.title} v{version} is malformed: {error}") from None
            if answer is None or self.closed:
                continue
            if not isinstance(answer, Message):
                future = cast("asyncio.Future[Any]", answer)
                future.add_done_callback(self._answered)
                pending.append(_Pending(call, route, correlation_id, future))
            elif pending:
                pending.append(_Pending(call, route, correlation_id, answer))
            else:
                self._respond(answer, call.version, correlation_id)
        self._schedule_turn()

    def _may_overlap(self, route: Route) -> bool:
        last = self._pending[-1]
        if last.call.concurrent and route.api.concurrent:
            return len(self._pending) < MAX_IN_FLIGHT
        call = last.call
        if call.hurry is None:
            return False
        # A client that always has two fetches in flight would spin if each ended the one before.
        only_its_like = route is last.route and len(self._reader.frames) == 1
        if not (only_its_like and self._last_was_hurried):
            hurry, call.hurry = call.hurry, None
            self._hurried = True
            hurry()
        return False

    def _respond(self, response: Message, version: int, correlation_id: int) -> None:
        for part in framing.response_parts(response, version, correlation_id):
            self._output.append(part)
            self._output_bytes += len(part)
        if self._output_bytes >= _WRITE_AT_BYTES:
            self._write()

    def _write(self) -> None:
        output = self._output
        if output:
            self._output, self._output_bytes = [], 0
            if not self._transport.is_closing():
                self._transport.writelines(output)

    def _regulate_reading(self) -> None:
        frames = self._reader.frames
        wanted = len(frames) < _READ_AHEAD_REQUESTS and sum(map(len, frames)) < _READ_AHEAD_BYTES
        if wanted != self._reading and not self._transport.is_closing():
            self._reading = wanted
            if wanted:
                self._transport.resume_reading()
            else:
                self._transport.pause_reading()

    def _reject(self, reason: str) -> None:
        if not self.closed:
            logger.warning("Closed the connection from %s: %s", self.client_host, reason)
            self.close()

    def _end(self, *, gently: bool) -> None:
        self.closed = True
        if gently:
            self._transport.close()
        else:
            self._transport.abort()
        self._reader.frames.clear()
        abandoned = list(self._pending)
        self._pending.clear()
        for each in abandoned:
            if each.call.hurry is not None:
                self._services.tasks.soon(each.call.hurry)
        callbacks, self._close_callbacks = self._close_callbacks, {}
        for callback in callbacks:
            self._services.tasks.soon(callback)
