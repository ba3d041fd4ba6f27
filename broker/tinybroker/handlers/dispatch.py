"""From a request's bytes to its handler's answer."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol

from tinybroker.handlers.api import Api, Stage
from tinybroker.handlers.call import Call
from tinybroker.handlers.table import BY_KEY
from tinybroker.ports.signal import Signal
from tinybroker_protocol import framing
from tinybroker_protocol.api_keys import ApiKey
from tinybroker_protocol.codec import Message, Request
from tinybroker_protocol.errors import ErrorCode, KafkaError

if TYPE_CHECKING:
    from tinybroker.handlers.services import Services

logger = logging.getLogger(__name__)

# A request is served in one turn of the loop, and takes up to about 10 µs for each element.
MAX_REQUEST_ELEMENTS = 20_000
_ELEMENTS_PER_PARTITION = 4  # more, for each that the cluster has

# None is no response at all, as for `acks=0`.
Answer = Message | Awaitable[Message | None] | None


class UnsupportedRequest(Exception):
    """No response can be written for this API or version, so the connection has to end."""


class Route:
    """A row of the table, with its handler loaded."""

    __slots__ = ("_handle", "api", "refuse", "request_type")

    def __init__(self, api: Api) -> None:
        handler = import_module(f"tinybroker.handlers.{api.name}")
        messages = import_module(f"tinybroker_protocol.messages.{api.name}_request")
        self.api = api
        self.request_type: type[Request[Any]] = getattr(messages, f"{api.title}Request")
        self.refuse: Callable[[Any, int, KafkaError], Message | None] = handler.refuse
        self._handle: Callable[[Call, Any], Answer] = handler.handle

    def serve(self, call: Call, request: Request[Any]) -> Answer:
        """Run the handler. Its failure becomes a refusal; an awaitable is a future or a task."""
        try:
            answer = self._handle(call, request)
        except Exception as error:
            return self._failed(call, request, error)
        if answer is None or isinstance(answer, Message | asyncio.Future):
            return answer
        return _spawn(call, answer, self._finish(call, request, answer))

    async def _finish(
        self, call: Call, request: Request[Any], answer: Awaitable[Message | None]
    ) -> Message | None:
        try:
            return await answer
        except Exception as error:
            return self._failed(call, request, error)

    def _failed(self, call: Call, request: Request[Any], error: Exception) -> Message | None:
        # One strange request must not take down every node that a client retries it on.
        if isinstance(error, AssertionError):
            raise error
        if not isinstance(error, KafkaError):
            logger.error("%s from %r failed", self.api.title, call.client_id, exc_info=error)
            error = KafkaError(ErrorCode.UNKNOWN_SERVER_ERROR, f"{type(error).__name__}: {error}")
        return self.refuse(request, call.version, error)


def _spawn(call: Call, inner: object, outer: Any) -> "asyncio.Task[Message | None]":
    task: asyncio.Task[Message | None] = call.services.tasks.spawn(outer)
    if asyncio.iscoroutine(inner):
        task.add_done_callback(lambda _: inner.close())  # cancelled, it may never have started
    return task


class Interceptor(Protocol):
    def __call__(self, route: Route, call: Call, request: Request[Any]) -> Answer:
        """Stands in for `route.serve(call, request)`, and may be a coroutine.

        It can answer with `route.refuse`, hang up with `call.connection.close()`, or serve the
        request later, having cleared `call.concurrent` before it returns.
        """


class Dispatcher:
    def __init__(self, services: "Services") -> None:
        self.services = services
        self.interceptor: Interceptor | None = None
        self._stage = Stage.BOUND
        self._advanced = Signal(services.ports.clock)
        self._routes: dict[int, Route] = {}

    def reach(self, stage: Stage) -> None:
        self._stage = stage
        self._advanced.notify()

    def route(self, key: int) -> Route:
        route = self._routes.get(key)
        if route is None:
            if key not in BY_KEY:
                raise UnsupportedRequest(f"API key {key} is not served")
            if (security := self.services.security) is None:
                route = Route(BY_KEY[key])
            else:
                from tinybroker.handlers.guards.route import GuardedRoute

                route = GuardedRoute(BY_KEY[key], security)
            self._routes[key] = route
        return route

    def dispatch(self, route: Route, call: Call, frame: memoryview) -> Answer:
        """Raises `UnsupportedRequest` or `DecodeError`. A pending answer is always a future."""
        api = route.api
        if not api.min_version <= call.version <= api.max_version:
            return self._wrong_version(route, call)
        most = MAX_REQUEST_ELEMENTS
        if len(frame) > most and self._stage >= Stage.WIRED:  # an element takes a byte at least
            most += _ELEMENTS_PER_PARTITION * self.services.metadata.image.partition_count
        client_id, request = framing.decode_request(route.request_type, frame, call.version, most)
        call.client_id = client_id or ""
        if self._stage < api.stage:
            call.concurrent = False
            return self.services.tasks.spawn(self._serve_when_started(route, call, request))
        if self.interceptor is None:
            return route.serve(call, request)
        return self._serve(route, call, request)

    def _serve(self, route: Route, call: Call, request: Request[Any]) -> Answer:
        if self.interceptor is None:
            return route.serve(call, request)
        answer = self.interceptor(route, call, request)
        return self.services.tasks.spawn(answer) if asyncio.iscoroutine(answer) else answer

    async def _serve_when_started(
        self, route: Route, call: Call, request: Request[Any]
    ) -> Message | None:
        call.connection.on_close(self._advanced.notify)
        await self._advanced.until(lambda: self._stage >= route.api.stage or call.connection.closed)
        if call.connection.closed:
            return None
        answer = self._serve(route, call, request)
        return answer if answer is None or isinstance(answer, Message) else await answer

    def _wrong_version(self, route: Route, call: Call) -> Answer:
        api = route.api
        if api.key != ApiKey.API_VERSIONS:
            raise UnsupportedRequest(
                f"{api.title} version {call.version} is not served,"
                f" only {api.min_version} to {api.max_version}"
            )
        call.version = 0  # the one layout that every client can read
        return route.refuse(None, 0, KafkaError(ErrorCode.UNSUPPORTED_VERSION))
