"""The request pipeline of one connection: decode, serve, and respond in the order of arrival.

Serving passes a request through the handler's stages (quotas, injected faults, permissions) to its
API. Metrics are the last stage, here. A stage that is not in use is not called.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

from tinybroker.ports.disk import Buffer
from tinybroker.ports.meter import Meter
from tinybroker.ports.slices import in_slices
from tinybroker.ports.tasks import Tasks
from tinybroker.server.network.produce_runs import ProduceEnvelope, envelope_of, split_response
from tinybroker.server.network.request_context import Answer, Peer, RequestContext, RequestHandler
from tinybroker.server.network.streams import ResponseWriter
from tinybroker_protocol import framing
from tinybroker_protocol.api_keys import ApiKey
from tinybroker_protocol.codec import DecodeError, ElementLimitError, EncodeError
from tinybroker_protocol.messages import ProduceRequest

MAX_IN_FLIGHT = 64
_PRODUCE = int(ApiKey.PRODUCE)


class InFlightRequest(NamedTuple):
    context: RequestContext
    envelope: ProduceEnvelope | None  # of a run
    answer: Any  # a response, or the future of one or of its encoded parts
    started_s: float


class RequestPipeline:
    """Responses leave in the order of their requests, whichever is ready first.

    A request that is answered at once, with none before it in flight, is never queued.
    `on_answer` is called with each future in flight, when that is done.
    """

    def __init__(
        self,
        handler: RequestHandler,
        writer: ResponseWriter,
        meter: Meter | None,
        tasks: Tasks,
        now: Callable[[], float],
        on_answer: Callable[[Any], None],
    ) -> None:
        self.in_flight: deque[InFlightRequest] = deque()
        self.held_bytes = 0  # of the requests in flight
        self.progressed = False  # its connection clears this
        self._handler = handler
        self._writer = writer
        self._meter = meter
        self._tasks = tasks
        self._now = now
        self._on_answer = on_answer
        self._envelope: ProduceEnvelope | None = None  # of the last Produce request
        self._forced = self._last_was_forced = False

    def start_next(self, peer: Peer, frames: deque[memoryview], now_s: float) -> bool:
        """Start the first frame's request, or its run. False if it has to wait for earlier ones."""
        if len(frames[0]) < framing.REQUEST_HEAD.size:
            raise DecodeError(f"a request of {len(frames[0])} bytes has no room for a header")
        key, version, correlation_id = framing.REQUEST_HEAD.unpack_from(frames[0])
        if self.in_flight and not self._may_overlap(key, is_last=len(frames) == 1):
            return False
        self._last_was_forced, self._forced, self.progressed = self._forced, False, True

        context, handler = RequestContext(peer, key, version, correlation_id), self._handler
        envelope = self._envelope if key == _PRODUCE else None
        only_one = len(frames) == 1 or not handler.allows_runs
        request: Any = envelope and envelope.take_run(frames, context, only_one)
        if request is None:
            envelope, answer = None, self._decode_and_serve(context, frames.popleft())
        else:
            answer = handler.serve(context, request)

        if peer.closed:
            return False
        if isinstance(answer, asyncio.Future):
            answer.add_done_callback(self._on_answer)
        elif answer is None or not self.in_flight:
            self._respond(context, envelope, answer, now_s)
            return True
        self.in_flight.append(InFlightRequest(context, envelope, answer, now_s))
        self.held_bytes += context.request_bytes
        return True

    def respond_to_finished(self) -> None:
        """Respond to the oldest requests in flight, up to the first that has no answer yet."""
        while self.in_flight:
            context, envelope, answer, started_s = self.in_flight[0]
            if isinstance(answer, asyncio.Future):
                if not answer.done() or answer.cancelled() or answer.exception() is not None:
                    return
                answer = answer.result()
            self.in_flight.popleft()
            self.held_bytes -= context.request_bytes
            self.progressed = True
            if type(answer) is list:
                self._writer.add(answer)
            else:
                self._respond(context, envelope, answer, started_s)

    def abandon(self) -> list[Callable[[], object]]:
        """Forget the requests in flight. Returns what ends the wait of those that would wait on."""
        endings = [each.context.force_complete for each in self.in_flight]
        self.in_flight.clear()
        return [each for each in endings if each is not None]

    def _decode_and_serve(self, context: RequestContext, frame: memoryview) -> Answer:
        context.request_bytes = len(frame)
        try:
            request = self._handler.decode(context, frame)
        except ElementLimitError:
            return self._handler.serve_large(context, frame)
        if isinstance(request, ProduceRequest):
            self._envelope = envelope_of(context, request)
        return self._handler.serve(context, request)

    def _may_overlap(self, key: int, *, is_last: bool) -> bool:
        """Whether a request may start behind those in flight. If not, cut short a waiting fetch."""
        previous = self.in_flight[-1].context
        if self._handler.api(key).concurrent and previous.concurrent:
            return len(self.in_flight) < MAX_IN_FLIGHT
        # A client that always has two fetches in flight would spin if each ended the one before.
        would_spin = key == previous.api_key and is_last and self._last_was_forced
        if previous.force_complete is not None and not would_spin:
            force_complete, previous.force_complete = previous.force_complete, None
            self._forced = True
            force_complete()
        return False

    def _respond(
        self,
        context: RequestContext,
        envelope: ProduceEnvelope | None,
        response: Any,
        started_s: float,
    ) -> None:
        if self._meter is not None:
            name, took_s = self._handler.api(context.api_key).name, self._now() - started_s
            for each in split_response(context, response):
                self._meter.answered(name, each, took_s)
        if response is None:
            return
        if envelope is not None:
            self._writer.add([envelope.encode(response, context)])
            return
        (correlation_id,) = context.correlation_ids
        parts = framing.response_parts(response, context.version, correlation_id)
        if isinstance(parts, list):
            self._writer.add(parts)
            return
        peer = context.connection
        encoding = self._tasks.spawn_sliced(_encode(peer, parts), peer.account)
        encoding.add_done_callback(self._on_answer)
        context.force_complete = None
        self.in_flight.appendleft(InFlightRequest(context, None, encoding, started_s))
        self.held_bytes += context.request_bytes


async def _encode(peer: Peer, steps: Generator[None, None, list[Buffer]]) -> list[Buffer]:
    try:
        return await in_slices(steps)
    except EncodeError as error:
        peer.reject("bad request", str(error))
        return []
