"""One accepted connection: requests in, responses out in the same order, with back-pressure."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from tinybroker.client.channel import NODE_CLIENT_ID
from tinybroker.client.frames import FrameReader, FrameSizeError
from tinybroker.config.address import Address
from tinybroker.handlers.call import Call, RefusedBatches
from tinybroker.handlers.dispatch import Answer, Route, UnsupportedRequest
from tinybroker.network.commons import Commons
from tinybroker.network.turns import SLICE_S
from tinybroker.ports.clock import Timer
from tinybroker.ports.disk import Buffer
from tinybroker_protocol import framing
from tinybroker_protocol.api_keys import ApiKey
from tinybroker_protocol.codec import DecodeError, EncodeError, Message

if TYPE_CHECKING:
    from tinybroker.handlers.produce_lane import Lane
    from tinybroker.security.session import Session

MAX_IN_FLIGHT = 64
_PRODUCE = int(ApiKey.PRODUCE)
_REQUESTS_PER_TURN = 64
_LINGER_MS = 5000  # for a client to read its last responses
_LIGHT_TURN_S = 0.001
_UNCOUNTED_BYTES = 4 << 10  # of requests in progress, which most connections stay under
_READ_AHEAD_REQUESTS = 8
_READ_AHEAD_BYTES = 1 << 20
_WRITE_AT_BYTES = 64 << 10
_NODE = NODE_CLIENT_ID.encode()
_CLIENT_ID_START = slice(10, 10 + len(_NODE))
_OTHER_PROTOCOLS = {b"\x16\x03": "TLS", b"GE": "HTTP", b"PO": "HTTP", b"HE": "HTTP"}


class _Pending(NamedTuple):
    call: Call
    route: Route
    correlation_id: int
    answer: "Message | bytes | asyncio.Future[Any]"  # bytes are encoded responses
    size: int
    started_s: float


class Connection(asyncio.Protocol):
    def __init__(self, commons: Commons, listener: str) -> None:
        self.listener = listener
        self.client_host = ""
        self.local_address = Address("", 0)
        self.closed = False
        self.session: Session | None = None
        self.is_node = False
        self.lane: Lane | None = None
        self.last_written: object = None
        self.refused_first_batches: RefusedBatches = {}
        self._commons = commons
        self._dispatcher = commons.dispatcher
        self._services = services = commons.dispatcher.services
        self._now = services.ports.clock.precise_s
        self.active_s = self._now()
        self._meter = services.ports.meter
        self._reader = FrameReader(services.config().socket_request_max_bytes, _REQUESTS_PER_TURN)
        self._identified = False
        self._linger: Timer | None = None
        self._deferred: list[Callable[[], object]] = []
        self._pending_bytes = self._unsent_bytes = self._held_bytes = 0
        self._progressed = self._heavy = False
        self._pending: deque[_Pending] = deque()
        self._output: list[Buffer] = []
        self._output_bytes = 0
        self._reading = True
        self._writable = True
        self._turn_scheduled = False
        self._hurried = self._last_was_hurried = False
        self._close_callbacks: dict[Callable[[], object], None] = {}
        self._transport: asyncio.Transport

    @property
    def busy(self) -> bool:
        """Whether it waits for the node, and not the node for it."""
        return bool(self._pending) or self._turn_scheduled

    def defer(self, work: Callable[[], object]) -> None:
        if self.closed:
            self._services.tasks.soon(work)
        else:
            self._deferred.append(work)
            self._schedule_turn()

    def fetch_room(self) -> int:
        most = self._services.config().fetch_max_bytes
        return most if self.is_node else min(most, self._commons.buffers.fetch_room())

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

    def reject(self, cause: str, reason: str, level: int = logging.WARNING) -> None:
        if not self.closed:
            self._commons.complaints.closed(self.client_host, cause, reason, level)
            self.close()

    def drop(self, limit: str, reason: str, level: int = logging.WARNING) -> None:
        if not self.closed:
            self._commons.complaints.closed(self.client_host, limit, reason, level)
            self.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.client_host = (transport.get_extra_info("peername") or ("",))[0]
        self.local_address = Address(*(transport.get_extra_info("sockname") or ("", 0))[:2])
        if self._commons.closed:
            self.abort()
        else:
            self._commons.admission.arrive(self)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._linger is not None:
            self._linger.cancel()
        self.abort()

    def data_received(self, data: bytes) -> None:
        if self.closed:
            return
        if self._meter is not None:
            self._meter.received_bytes += len(data)
        self._cut(data)
        if not self._identified and self._reader.frames:
            self._identify()
        self._take_turn()

    def _cut(self, data: bytes) -> None:
        try:
            self._reader.feed(data)
        except FrameSizeError as error:
            if self._identified or self._reader.frames:
                self._identify()
                self._take_turn()
            if other := _OTHER_PROTOCOLS.get(error.prefix[:2]):
                reason = f"it speaks {other}, and this listener expects Kafka's protocol"
                self.reject("wrong protocol", f"{reason} in plain text")
            else:
                self.reject("socket.request.max.bytes", str(error))

    def _identify(self) -> None:
        if self._identified:
            return
        self._identified = True
        admission = self._commons.admission
        claims_to_be = self._reader.frames[0][_CLIENT_ID_START] == _NODE
        self.is_node = claims_to_be and admission.may_be_node(self)
        (admission.is_node if self.is_node else admission.is_client)(self)

    def pause_writing(self) -> None:
        self._writable = False

    def resume_writing(self) -> None:
        self._writable = self._progressed = True
        self._unsent_bytes = 0
        self._schedule_turn()

    def _schedule_turn(self, *, backlog: bool = False) -> None:
        if self._turn_scheduled:
            return
        self._turn_scheduled = True
        if self.is_node:
            self._services.tasks.soon(self._scheduled_turn)
        else:
            self._commons.turns.queue(self._scheduled_turn, heavy=backlog or self._heavy)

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
        turns, reader = self._commons.turns, self._reader
        started_s = self.active_s = self._now()
        allowed_s = SLICE_S if self.is_node else turns.left_s
        if allowed_s <= 0 or self._turn_scheduled:
            self._schedule_turn()
        else:
            self._work(started_s, started_s + allowed_s)
            if not self.is_node:
                took_s = self._now() - started_s
                turns.left_s -= took_s
                self._heavy = took_s > _LIGHT_TURN_S
            if reader.uncut is not None and not reader.frames:
                self._cut(b"")
                self._schedule_turn(backlog=True)
        if self.closed:
            return
        if reader.frames or not self._reading:
            self._regulate_reading()
        if (
            self._held_bytes
            or self._unsent_bytes
            or self._pending_bytes > _UNCOUNTED_BYTES
            or reader.frames
            or reader.partial_bytes
        ):
            self._account()

    def _work(self, started_s: float, until_s: float) -> None:
        try:
            if self._deferred:
                deferred, self._deferred = self._deferred, []
                for work in deferred:
                    work()
            if self._pending:
                self._collect_answers()
            if self._reader.frames:
                self._start_requests(started_s, until_s)
        except (UnsupportedRequest, DecodeError, EncodeError) as error:
            self.reject("bad request", str(error))
        except Exception as error:
            self._services.tasks.crash(error)
        if not self.closed:
            self._write()

    def _collect_answers(self) -> None:
        pending = self._pending
        while pending:
            call, route, correlation_id, answer, size, started_s = pending[0]
            if not isinstance(answer, asyncio.Future):
                response = answer
            elif not answer.done() or answer.cancelled() or answer.exception() is not None:
                return
            else:
                response = answer.result()
            pending.popleft()
            self._pending_bytes -= size
            self._progressed = True
            self._respond(route, response, call.version, correlation_id, started_s)

    def _start_requests(self, started_s: float, until_s: float) -> None:
        frames, pending, dispatcher = self._reader.frames, self._pending, self._dispatcher
        while frames and self._writable:
            if len(frames[0]) < framing.REQUEST_HEAD.size:
                raise DecodeError(f"a request of {len(frames[0])} bytes has no room for a header")
            key, version, correlation_id = framing.REQUEST_HEAD.unpack_from(frames[0])
            route = dispatcher.route(key)
            if pending and not self._may_overlap(route):
                return
            self._last_was_hurried, self._hurried = self._hurried, False
            self._progressed = True
            lane = self.lane if key == _PRODUCE and dispatcher.interceptor is None else None
            answer: Answer | bytes | asyncio.Future[bytes]
            if lane is not None and (answer := lane.serve(frames)) is not None:
                call, size = lane.call, lane.served_bytes
            else:
                call = Call(self._services, self, version, route.api.concurrent)
                size, answer = len(frames[0]), self._dispatch(route, call, frames.popleft())
            if self.closed:
                return
            if isinstance(answer, asyncio.Future):
                answer.add_done_callback(self._answered)
            elif answer is None or not pending:
                response = cast("Message | bytes | None", answer)
                self._respond(route, response, call.version, correlation_id, started_s)
                answer = None
            if answer is not None:
                later = cast("Message | bytes | asyncio.Future[Any]", answer)
                pending.append(_Pending(call, route, correlation_id, later, size, started_s))
                self._pending_bytes += size
            if frames and (started_s := self._now()) >= until_s:
                self._schedule_turn(backlog=True)
                return

    def _dispatch(self, route: Route, call: Call, frame: memoryview) -> Answer:
        try:
            return self._dispatcher.dispatch(route, call, frame)
        except DecodeError as error:
            raise DecodeError(f"{route.api.title} v{call.version} is malformed: {error}") from None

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

    def _respond(
        self,
        route: Route,
        response: Message | bytes | None,
        version: int,
        correlation_id: int,
        started_s: float,
    ) -> None:
        if isinstance(response, bytes):
            self._output.append(response)
            self._output_bytes += len(response)
            return
        if self._meter is not None:
            self._meter.answered(route.api.name, response, self._now() - started_s)
        if response is None:
            return
        for part in framing.response_parts(response, version, correlation_id):
            self._output.append(part)
            self._output_bytes += len(part)
        if self._output_bytes >= _WRITE_AT_BYTES:
            self._write()

    def _write(self) -> None:
        output = self._output
        if output:
            size, self._output, self._output_bytes = self._output_bytes, [], 0
            if not self._transport.is_closing():
                self._transport.writelines(output)
            if not self._writable:  # the transport keeps the whole buffer until its end is sent
                self._unsent_bytes += size
            if self._meter is not None:
                self._meter.sent_bytes += size

    def _account(self) -> None:
        reader = self._reader
        held = self._pending_bytes + self._unsent_bytes + reader.partial_bytes
        if reader.frames:  # a frame keeps alive all that arrived with it
            arrived_with = memoryview(reader.frames[-1].obj).nbytes
            held += max(sum(map(len, reader.frames)), arrived_with)
        self._held_bytes = held if held > _UNCOUNTED_BYTES else 0
        progressed, self._progressed = self._progressed, False
        buffers = self._commons.buffers
        if self.is_node:
            pile = buffers.of_nodes
        elif not self._writable:
            pile = buffers.unread
        else:
            pile = buffers.unfinished if 2 * reader.partial_bytes > held else buffers.waiting
        buffers.hold(self, self._held_bytes, pile, progressed=progressed)

    def _regulate_reading(self) -> None:
        frames = self._reader.frames
        wanted = len(frames) < _READ_AHEAD_REQUESTS and sum(map(len, frames)) < _READ_AHEAD_BYTES
        # Seeing the stream's end would discard writes that a producer sent before it hung up.
        behind_a_write = self._pending and self._pending[-1].route.api.concurrent
        if self._reader.uncut is not None or (frames and (self._turn_scheduled or behind_a_write)):
            wanted = False
        if wanted != self._reading and not self._transport.is_closing():
            self._reading = wanted
            if wanted:
                self._transport.resume_reading()
            else:
                self._transport.pause_reading()

    def _end(self, *, gently: bool) -> None:
        self.closed = True
        if gently:
            self._transport.close()
            self._linger = self._services.tasks.later(_LINGER_MS, self._transport.abort)
        else:
            self._transport.abort()
        self._commons.admission.leave(self)
        self._commons.buffers.release(self)
        self._reader.clear()
        self.lane = self.last_written = None
        self._output = []
        for work in self._deferred:
            self._services.tasks.soon(work)
        self._deferred = []
        abandoned = list(self._pending)
        self._pending.clear()
        for each in abandoned:
            if each.call.hurry is not None:
                self._services.tasks.soon(each.call.hurry)
        callbacks, self._close_callbacks = self._close_callbacks, {}
        for callback in callbacks:
            self._services.tasks.soon(callback)
