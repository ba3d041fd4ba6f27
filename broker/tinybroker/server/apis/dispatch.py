"""From a request's bytes to its handler's answer."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection
from functools import cached_property
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any, Protocol

from tinybroker.metadata.image import MetadataImage
from tinybroker.ports.clock import Clock
from tinybroker.ports.signal import Signal
from tinybroker.ports.slices import in_slices
from tinybroker.ports.tasks import Tasks
from tinybroker.server.apis.api import Api
from tinybroker.server.apis.refusal import refusal
from tinybroker.server.apis.table import BY_KEY, FAMILY_OF
from tinybroker.server.network.request_context import Answer, RequestContext, UnsupportedRequest
from tinybroker_protocol import framing, messages
from tinybroker_protocol.api_keys import ApiKey
from tinybroker_protocol.codec import DecodeError, Message, Request
from tinybroker_protocol.errors import ErrorCode, KafkaError

if TYPE_CHECKING:
    from tinybroker_protocol.messages import SchemaCallRequest, SchemaCallResponse

logger = logging.getLogger(__name__)

_ELEMENTS_DECODED_AT_ONCE = 2000
# An element of a few bytes becomes objects of some hundred, in the request and in its answer.
MAX_REQUEST_ELEMENTS = 20_000
_ELEMENTS_PER_PARTITION = 4  # more, for each that the cluster has
_NEEDS_NO_TASK = (Message, asyncio.Future)


class Route:
    """A row of the table. It serves once it has its family's `parts`.

    Its handler loads when it is first needed, and so not for a request that waits for the start.
    """

    def __init__(self, api: Api, tasks: Tasks) -> None:
        self.api = api
        self.parts: object = None
        self._tasks = tasks
        self.request_type: type[Request[Any]] = getattr(messages, f"{api.title}Request")

    @cached_property
    def refuse(self) -> Callable[..., Message | None]:
        return getattr(self._handler(), "refuse", refusal())

    @cached_property
    def _handle(self) -> Callable[[Any, RequestContext, Any], Answer]:
        handle: Callable[[Any, RequestContext, Any], Answer] = self._handler().handle
        return handle

    def _handler(self) -> ModuleType:
        return import_module(f"tinybroker.server.apis.{FAMILY_OF[self.api.key]}.{self.api.name}")

    def serve(self, context: RequestContext, request: Request[Any]) -> Answer:
        """Run the handler. Its failure becomes a refusal.

        A coroutine runs in slices that are charged to its connection, and may `pause`.
        """
        try:
            answer = self._handle(self.parts, context, request)
        except Exception as error:
            return self._failed(context, request, error)
        if answer is None or isinstance(answer, _NEEDS_NO_TASK):
            return answer
        finish = self._finish(context, request, answer)
        task = self._tasks.spawn_sliced(finish, context.connection.account)
        if asyncio.iscoroutine(answer):
            task.add_done_callback(lambda _: answer.close())  # cancelled, it may never have started
        return task

    async def _finish(
        self, context: RequestContext, request: Request[Any], answer: Awaitable[Message | None]
    ) -> Message | None:
        try:
            return await answer
        except Exception as error:
            return self._failed(context, request, error)

    def _failed(
        self, context: RequestContext, request: Request[Any], error: Exception
    ) -> Message | None:
        # One strange request must not take down every node that a client retries it on.
        if isinstance(error, AssertionError):
            raise error
        if not isinstance(error, KafkaError):
            logger.error("%s from %r failed", self.api.title, context.client_id, exc_info=error)
            error = KafkaError(ErrorCode.UNKNOWN_SERVER_ERROR, f"{type(error).__name__}: {error}")
        return self.refuse(request, context.version, error)


def _malformed(api: Api, version: int, error: DecodeError) -> str:
    return f"{api.title} v{version} is malformed: {error}"


class Interceptor(Protocol):
    """The stage through which tests watch requests and inject faults."""

    @property
    def allows_runs(self) -> bool:
        """False while it may treat like requests differently, so that each must come alone."""

    def __call__(self, route: Route, context: RequestContext, request: Request[Any]) -> Answer:
        """Stands in for `route.serve(context, request)`, and may be a coroutine.

        It can answer with `route.refuse`, hang up with `context.connection.close()`, or serve the
        request later, having cleared `context.concurrent` before it returns.
        """

    async def call_registry(
        self,
        serve: "Callable[[SchemaCallRequest], Awaitable[SchemaCallResponse]]",
        user_agent: str,
        request: "SchemaCallRequest",
    ) -> "SchemaCallResponse | None":
        """Stands in for `serve(request)`, for a call that came over HTTP. None hangs up."""


NextStage = Callable[[Route, RequestContext, Request[Any]], Answer]


class QuotaStage(Protocol):
    """The first stage of serving, while any client has a quota."""

    def serve(
        self, proceed: NextStage, route: Route, context: RequestContext, request: Request[Any]
    ) -> Answer:
        """Stands in for `proceed(route, context, request)`. A pending answer is a future."""

    def close(self) -> None: ...


class Dispatcher:
    """Passes each request through quotas and the interceptor, if any, to its handler's route.

    Where security is on, `make_route` makes routes that check permissions. A request waits while
    its family is not registered. This is the `RequestHandler` of a node's connections.
    """

    def __init__(
        self,
        clock: Clock,
        tasks: Tasks,
        image: Callable[[], MetadataImage],
        make_route: Callable[[Api, Tasks], Route],
    ) -> None:
        self.quotas: QuotaStage | None = None
        self.interceptor: Interceptor | None = None
        self._tasks = tasks
        self._image = image
        self._make_route = make_route
        self._families: dict[str, object] = {}
        self._withheld: Collection[str] = ()
        self._registered = Signal(clock)
        self._routes: dict[int, Route] = {}

    def register(self, **families: object) -> None:
        """Begin to serve these families of the table, each with its parts."""
        self._families |= families
        for key, route in self._routes.items():
            route.parts = self._parts(key)
        self._registered.notify()

    def withhold(self, families: Collection[str]) -> None:
        """Hang up on requests of these families, and of no others, so that clients go elsewhere."""
        self._withheld = families
        self.register()

    @property
    def allows_runs(self) -> bool:
        return self.interceptor is None or self.interceptor.allows_runs

    def api(self, key: int) -> Api:
        return self._route(key).api

    def decode(self, context: RequestContext, frame: memoryview) -> Request[Any] | None:
        route, version = self._route(context.api_key), context.version
        api = route.api
        if not api.min_version <= version <= api.max_version:
            if api.key == ApiKey.API_VERSIONS:
                return None
            raise UnsupportedRequest(
                f"{api.title} version {version} is not served,"
                f" only {api.min_version} to {api.max_version}"
            )
        kind, most = route.request_type, _ELEMENTS_DECODED_AT_ONCE
        try:
            client_id, position = framing.request_header(kind, frame, version, most)
            context.client_id = client_id or ""
            return kind.decode(frame, version, position, most)
        except DecodeError as error:
            raise type(error)(_malformed(api, version, error)) from None

    def serve_large(
        self, context: RequestContext, frame: memoryview
    ) -> "asyncio.Future[Message | None]":
        serve = self._serve_large(context, frame)
        return self._tasks.spawn_sliced(serve, context.connection.account)

    def serve(self, context: RequestContext, request: Request[Any] | None) -> Answer:
        route = self._routes[context.api_key]
        if request is None:
            context.version = 0  # the one layout of ApiVersions that every client can read
            return self.refuse(context, None, KafkaError(ErrorCode.UNSUPPORTED_VERSION))
        if route.parts is None:
            if FAMILY_OF[context.api_key] in self._withheld:
                context.connection.close()
                return None
            return self._tasks.spawn(self._serve_when_started(route, context, request))
        context.concurrent = route.api.concurrent
        if self.quotas is not None:
            return self.quotas.serve(self._intercept, route, context, request)
        if self.interceptor is None:
            return route.serve(context, request)
        return self._intercept(route, context, request)

    def refuse(self, context: RequestContext, request: Any, error: KafkaError) -> Message | None:
        return self._route(context.api_key).refuse(request, context.version, error)

    def _intercept(self, route: Route, context: RequestContext, request: Request[Any]) -> Answer:
        if self.interceptor is None:
            return route.serve(context, request)
        answer = self.interceptor(route, context, request)
        return self._tasks.spawn(answer) if asyncio.iscoroutine(answer) else answer

    def _route(self, key: int) -> Route:
        route = self._routes.get(key)
        if route is None:
            if key not in BY_KEY:
                raise UnsupportedRequest(f"API key {key} is not served")
            route = self._make_route(BY_KEY[key], self._tasks)
            route.parts = self._parts(key)
            self._routes[key] = route
        return route

    async def _serve_large(self, context: RequestContext, frame: memoryview) -> Message | None:
        route, version, peer = self._routes[context.api_key], context.version, context.connection
        kind = route.request_type
        most = MAX_REQUEST_ELEMENTS + _ELEMENTS_PER_PARTITION * self._image().partition_count
        try:
            _, position = framing.request_header(kind, frame, version, _ELEMENTS_DECODED_AT_ONCE)
            request = await in_slices(kind.decode_in_steps(frame, version, position, most))
        except DecodeError as error:
            peer.reject("bad request", _malformed(route.api, version, error))
            return None
        answer = self.serve(context, request)
        if answer is None or isinstance(answer, Message):
            return answer
        if peer.closed and context.force_complete is not None:
            context.force_complete()
        context.reconsider_waiting()
        return await answer

    def _parts(self, key: int) -> object:
        family = FAMILY_OF[key]
        return None if family in self._withheld else self._families.get(family)

    async def _serve_when_started(
        self, route: Route, context: RequestContext, request: Request[Any]
    ) -> Message | None:
        context.connection.on_close(self._registered.notify)
        await self._registered.until(lambda: route.parts is not None or context.connection.closed)
        if context.connection.closed:
            return None
        answer = self.serve(context, request)
        return answer if answer is None or isinstance(answer, Message) else await answer
