"""HTTP on a node's listeners: the guards of every request, and then the console or registry."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from http import HTTPStatus

from tinybroker.config.broker import MIB
from tinybroker.coordinators.schemas.errors import RegistryCode
from tinybroker.metadata.cache import MetadataCache
from tinybroker.ports import Ports
from tinybroker.ports.tasks import Tasks, shielded
from tinybroker.server.apis.dispatch import Dispatcher
from tinybroker.server.apis.schemas import SchemaParts
from tinybroker.server.apis.schemas.call import error_body
from tinybroker.server.apis.schemas.forwarding import PATIENCE_MS
from tinybroker.server.http import origins, pages
from tinybroker.server.http.logins import HttpLogins, HttpPeer
from tinybroker.server.http.messages import HttpLimits, HttpRequest, HttpResponse
from tinybroker.server.http.server import HttpServer
from tinybroker.server.security.access import Access
from tinybroker.server.security.security import Security
from tinybroker_protocol.messages import SchemaCallRequest, SchemaCallResponse

LIMITS = HttpLimits(connections=1024, body_bytes=2 * MIB, buffered_bytes=64 * MIB)
_CONTENT_TYPE = "application/vnd.schemaregistry.v1+json"
_READING = ("GET", "HEAD")
_CODES = {
    HTTPStatus.UNAUTHORIZED: RegistryCode.UNAUTHORIZED,
    HTTPStatus.FORBIDDEN: RegistryCode.FORBIDDEN,
}

ConsoleHandler = Callable[[HttpRequest, Access], Awaitable[HttpResponse]]
OpenConsole = Callable[[Tasks, MetadataCache, Security | None], ConsoleHandler]
# The console is built on the client, which lies above. This imports it, in a worker thread.
LoadConsole = Callable[[], OpenConsole]


class HttpGateway:
    """One node's HTTP. It is built when the first client speaks it.

    `started` is done once the node serves clients, and requests wait for that.
    """

    def __init__(
        self,
        ports: Ports,
        tasks: Tasks,
        dispatcher: Dispatcher,
        security: Security | None,
        started: "asyncio.Future[tuple[MetadataCache, SchemaParts]]",
        load_console: LoadConsole | None,
    ) -> None:
        self._clock = clock = ports.clock
        self._workers = ports.workers
        self._tasks = tasks
        self._security = security
        self._load_console = load_console
        self._console: asyncio.Task[ConsoleHandler] | None = None
        self._dispatcher = dispatcher
        self._started = started
        self._logins: HttpLogins | None = None
        if security is not None:
            self._logins = HttpLogins(security, clock, lambda: started.result()[0].image)
        self._server = HttpServer(tasks, None, LIMITS, _refusal)

    def accept(self, listener: str, transport: asyncio.Transport) -> asyncio.Protocol:
        host = (transport.get_extra_info("peername") or ("",))[0]
        peer = HttpPeer(listener, host, transport.get_extra_info("certificate"))
        return self._server.accept(partial(self._answer, peer))

    async def _answer(self, peer: HttpPeer, request: HttpRequest) -> HttpResponse | None:
        load_console = self._load_console if pages.is_for_console(request) else None
        refuse = _refusal if load_console is None else pages.refusal
        if not await self._clock.wait(self._started, PATIENCE_MS):
            return refuse(HTTPStatus.SERVICE_UNAVAILABLE, "The node is still starting")
        metadata, registry = self._started.result()
        allowed = metadata.broker_config().http_allowed_hosts
        if problem := origins.why_foreign(request, _advertised(metadata), allowed):
            return refuse(HTTPStatus.FORBIDDEN, problem)
        access: Access | None = Access("", peer.host, False, None)
        if self._logins is not None:
            access = await self._logins.access(peer, request.headers.get("authorization", ""))
        if access is None:
            message = "Give a user's name and password, or a certificate that this listener knows"
            challenge = ("WWW-Authenticate", 'Basic realm="tinybroker", charset="UTF-8"')
            refusal = refuse(HTTPStatus.UNAUTHORIZED, message)
            return refusal._replace(headers=[*refusal.headers, challenge])
        if load_console is None:
            return await self._call_registry(registry, request, access)
        if self._console is None:
            self._console = self._tasks.spawn(self._open_console(load_console, metadata))
        return await (await shielded(self._console))(request, access)

    async def _open_console(self, load: LoadConsole, metadata: MetadataCache) -> ConsoleHandler:
        return (await self._workers.run(load))(self._tasks, metadata, self._security)

    async def _call_registry(
        self, registry: SchemaParts, request: HttpRequest, access: Access
    ) -> HttpResponse | None:
        call = SchemaCallRequest(
            method="GET" if request.method in _READING else request.method,
            path=request.path,
            query=request.query,
            body=request.body,
            principal=access.principal,
            host=access.host,
            trusted=access.trusted,
        )
        serve: Callable[[SchemaCallRequest], Awaitable[SchemaCallResponse | None]]
        serve = registry.forwarder.call
        if (interceptor := self._dispatcher.interceptor) is not None:
            agent = request.headers.get("user-agent", "")
            serve = partial(interceptor.call_registry, registry.forwarder.call, agent)
        if (answer := await serve(call)) is None:
            return None
        return HttpResponse(HTTPStatus(answer.status), bytes(answer.body), _CONTENT_TYPE)


def _advertised(metadata: MetadataCache) -> Iterator[str]:
    config = metadata.static_config
    yield from (address.host for _, address in (*config.listeners, *config.advertised_listeners))
    for broker in metadata.image.brokers.values():
        yield from (address.host for address in (broker.address, *broker.endpoints.values()))


def _refusal(status: HTTPStatus, message: str) -> HttpResponse:
    return HttpResponse(status, error_body(_CODES.get(status, status), message), _CONTENT_TYPE)
