"""The last link of an accepted connection's chain, where bytes become requests."""

import asyncio
import logging
import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from tinybroker.config.address import Address
from tinybroker.config.broker import BrokerConfig
from tinybroker.ports.clock import Timer
from tinybroker.ports.meter import Meter
from tinybroker.ports.slices import TimeAccount
from tinybroker.ports.tasks import Tasks
from tinybroker.rpc.channel import NODE_CLIENT_ID
from tinybroker.rpc.frames import FrameSizeError
from tinybroker.server.network import request_context
from tinybroker.server.network.admission import Admission
from tinybroker.server.network.buffers import LARGE_RESPONSE_BYTES, AbandonedRequest, Buffers
from tinybroker.server.network.close_log import CloseLog
from tinybroker.server.network.fair_scheduler import FairScheduler, TurnTaker
from tinybroker.server.network.pipeline import RequestPipeline
from tinybroker.server.network.streams import RequestReader, ResponseWriter
from tinybroker_protocol.codec import DecodeError, EncodeError

if TYPE_CHECKING:  # loaded only where security is on
    from tinybroker.server.security.session import AuthenticationSession

_LINGER_MS = 5000  # for a client to read its last responses
STUCK_READER_MS = 5000
_UNCOUNTED_BYTES = 4 << 10  # of requests in progress, which most connections stay under
_NODE = NODE_CLIENT_ID.encode()
_CLIENT_ID_START = slice(10, 10 + len(_NODE))


class ConnectionLimits(NamedTuple):
    """What bounds all of a node's connections together: in number, memory, time and log lines."""

    admission: Admission
    buffers: Buffers
    scheduler: FairScheduler
    close_log: CloseLog


class Connection(asyncio.Protocol):
    """Moves requests from its reader through its pipeline to its writer, within the node's limits.

    All of that happens in turns. Once it is closed it holds no bytes, and no request starts.
    """

    def __init__(
        self,
        handler: request_context.RequestHandler,
        limits: ConnectionLimits,
        config: Callable[[], BrokerConfig],
        tasks: Tasks,
        meter: Meter | None,
        listener: str,
    ) -> None:
        self.listener = listener
        self.closed = self.is_node = self.is_http = self._identified = False
        self.other_protocol: str | None = None  # what its first bytes look like, if not Kafka's
        self.session: AuthenticationSession | None = None
        self.account = TimeAccount()
        self.refused_first_batches: request_context.RefusedBatches = {}
        self._handler = handler
        self._limits = limits
        self._config = config
        self._tasks = tasks
        self._meter = meter
        self.turns = TurnTaker(limits.scheduler, self._take_turn)
        self._deferred: list[Callable[[], object]] = []
        self._close_callbacks: dict[Callable[[], object], None] = {}
        self._linger: Timer | None = None
        self._counted_bytes = 0
        self._reading_check: Timer | None = None

    # What the transport calls

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.client_host: str = (transport.get_extra_info("peername") or ("",))[0]
        self.local_address = Address(*(transport.get_extra_info("sockname") or ("", 0))[:2])
        self._reader = RequestReader(self._transport, self._config().socket_request_max_bytes)
        self._writer = ResponseWriter(self._transport, self._meter)
        now = self._limits.scheduler.now
        self._pipeline = RequestPipeline(
            self._handler, self._writer, self._meter, self._tasks, now, self._answered
        )
        self._limits.admission.arrive(self)

    def data_received(self, data: bytes) -> None:
        if not self.closed:
            if self._meter is not None:
                self._meter.received_bytes += len(data)
            self._cut_frames(data)
            self._take_turn()

    def pause_writing(self) -> None:
        self._writer.paused = True

    def resume_writing(self) -> None:
        self._writer.paused, self._writer.unsent_bytes = False, 0
        self._stop_checking_reading()
        self._pipeline.progressed = True
        self.turns.schedule()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._linger is not None:
            self._linger.cancel()
        self.abort()

    # What handlers and the limits call

    @property
    def busy(self) -> bool:
        """Whether it waits for the node, and not the node for it."""
        return bool(self._pipeline.in_flight) or self.turns.scheduled

    @property
    def spent_s(self) -> float:
        return self.turns.spent_s + self.account.spent_s

    def give_to_http(self) -> None:
        """Another protocol reads and writes its transport from now on. It may be over a limit."""
        self.is_http = self._identified = True
        self._limits.admission.identify(self, claims_to_be_node=False)

    def note_other_traffic(self) -> None:
        self.turns.active_s = self._limits.scheduler.now()

    def defer(self, work: Callable[[], object]) -> None:
        if self.closed:
            self._tasks.soon(work)
        else:
            self._deferred.append(work)
            self.turns.schedule()

    def fetch_room(self) -> int:
        most = self._config().fetch_max_bytes
        return most if self.is_node else min(most, self._limits.buffers.fetch_room())

    def largest_batch(self) -> int | None:
        return self._limits.buffers.largest_batch(for_node=self.is_node)

    def on_close(self, callback: Callable[[], object]) -> None:
        if self.closed:
            self._tasks.soon(callback)
        else:
            self._close_callbacks[callback] = None

    def reject(self, cause: str, reason: str, level: int = logging.WARNING) -> None:
        if not self.closed:
            self._limits.close_log.closed(self.client_host, cause, reason, level)
            self.close()

    def drop(self, limit: str, reason: str, level: int = logging.WARNING) -> None:
        """As `reject`, but without sending what is complete."""
        if not self.closed:
            self._limits.close_log.closed(self.client_host, limit, reason, level)
            self.abort()

    def close(self) -> None:
        self._writer.flush()
        self.abort(gently=not self._writer.paused)

    def abort(self, *, gently: bool = False) -> None:
        if self.closed:
            return
        self.closed = True
        if gently:
            self._transport.close()
            self._linger = self._tasks.later(_LINGER_MS, self._transport.abort)
        else:
            self._transport.abort()
        self._limits.admission.leave(self)
        self._limits.buffers.release(self)
        self._stop_checking_reading()
        for request in self._pipeline.in_flight:
            size = request.context.request_bytes
            if size > _UNCOUNTED_BYTES and isinstance(request.answer, asyncio.Task):
                self._tasks.soon(partial(self._count_abandoned, request.answer, size))
        self._reader.clear()
        self._writer.discard()
        for work in (*self._deferred, *self._pipeline.abandon(), *self._close_callbacks):
            self._tasks.soon(work)
        self._deferred, self._close_callbacks = [], {}

    # A turn

    def _cut_frames(self, data: bytes) -> None:
        refusal = None
        try:
            self._reader.feed(data)
        except FrameSizeError as error:
            refusal = "socket.request.max.bytes", str(error)
            if other := self.other_protocol:
                reason = f"it speaks {other}, and this listener expects Kafka's protocol"
                refusal = "wrong protocol", f"{reason} in plain text"
        if not self._identified and self._reader.frames:
            self._identified = True
            claims_to_be_node = self._reader.frames[0][_CLIENT_ID_START] == _NODE
            self._limits.admission.identify(self, claims_to_be_node=claims_to_be_node)
            self.turns.privileged = self.account.is_node = self.is_node
        if refusal is not None:
            self._take_turn()  # for the sound requests before it
            self.reject(*refusal)

    def _answered(self, answer: "asyncio.Future[Any]") -> None:
        if answer.cancelled() or answer.exception() is not None:
            self.abort()
        elif self._pipeline.in_flight and self._pipeline.in_flight[0].answer is answer:
            self._take_turn()

    def _take_turn(self) -> None:
        """Work now if the scheduler allows it, and then apply back-pressure."""
        if self.closed:
            return
        reader, pipeline = self._reader, self._pipeline
        if self.turns.take(self._work) and reader.uncut is not None and not reader.frames:
            self._cut_frames(b"")
            self.turns.schedule(backlog=True)
        if self.closed:
            return
        if reader.frames or reader.paused:
            # Seeing the stream's end would discard writes that a producer sent before it hung up.
            behind_a_write = pipeline.in_flight and (
                self._handler.api(pipeline.in_flight[-1].context.api_key).concurrent
            )
            reader.regulate(read_ahead=not (self.turns.scheduled or behind_a_write))
        held = pipeline.held_bytes + self._writer.unsent_bytes
        held += reader.held_bytes if reader.frames else reader.partial_bytes
        if held > _UNCOUNTED_BYTES or self._counted_bytes:
            self._count_against_budget(held if held > _UNCOUNTED_BYTES else 0)

    def _work(self, now_s: float, until_s: float) -> None:
        """Send what is complete and start what may start, with one write for it all."""
        frames, pipeline, writer = self._reader.frames, self._pipeline, self._writer
        try:
            if self._deferred:
                deferred, self._deferred = self._deferred, []
                for work in deferred:
                    work()
            if pipeline.in_flight:
                pipeline.respond_to_finished()
            while frames and not writer.paused:
                if not pipeline.start_next(self, frames, now_s):
                    break
                if frames and (now_s := self._limits.scheduler.now()) >= until_s:
                    self.turns.schedule(backlog=True)
                    break
        except (request_context.UnsupportedRequest, DecodeError, EncodeError) as error:
            self.reject("bad request", str(error))
        except Exception as error:
            self._tasks.crash(error)
        writer.flush()

    def _count_against_budget(self, size: int) -> None:
        buffers = self._limits.buffers
        is_large = self._writer.unsent_bytes >= LARGE_RESPONSE_BYTES
        if is_large and self._reading_check is None:
            self._check_reading(math.inf)
        if self.is_node:
            pile = buffers.of_nodes
        elif self._writer.paused:
            pile = buffers.large if is_large else buffers.unread
        else:
            pile = buffers.unfinished if 2 * self._reader.partial_bytes > size else buffers.waiting
        progressed, self._pipeline.progressed = self._pipeline.progressed, False
        self._counted_bytes = size
        buffers.hold(self, size, pile, progressed=progressed)

    def _check_reading(self, unsent_before: float) -> None:
        """A large response keeps others waiting, so its reader must not stand still."""
        unsent = self._transport.get_write_buffer_size()
        if unsent >= unsent_before and self.largest_batch() is not None:
            reason = f"it has read nothing for {STUCK_READER_MS} ms, with {unsent} bytes to go"
            self.drop("max.buffered.bytes", reason)
        else:
            check = partial(self._check_reading, unsent)
            self._reading_check = self._tasks.later(STUCK_READER_MS, check)

    def _stop_checking_reading(self) -> None:
        if self._reading_check is not None:
            self._reading_check.cancel()
            self._reading_check = None

    def _count_abandoned(self, serving: "asyncio.Task[Any]", size: int) -> None:
        if not serving.done():
            buffers = self._limits.buffers
            buffers.hold(
                AbandonedRequest(buffers, serving), size, buffers.abandoned, progressed=True
            )
