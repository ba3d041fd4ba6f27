"""In the place of Confluent's schema registry: no broker, but a door to the brokers' registry."""

import asyncio
import base64
import contextlib
import http.client
import json
import signal
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from http import HTTPStatus

from tinybroker.config.address import Address
from tinybroker.config.setting import ConfigError, quote
from tinybroker.container import health
from tinybroker.container.registry_settings import (
    RegistryPlan,
    make_registry_plan,
    read_registry_settings,
)
from tinybroker.coordinators.schemas.errors import RegistryCode
from tinybroker.errors import StartupError
from tinybroker.local.terminal import say, say_ready, warn
from tinybroker.ports.tasks import Tasks, shielded
from tinybroker.rpc.login import Login
from tinybroker.server.apis.schemas.call import error_body
from tinybroker.server.http import origins
from tinybroker.server.http.gateway import LIMITS
from tinybroker.server.http.messages import HttpRequest, HttpResponse
from tinybroker.server.http.server import HttpServer
from tinybroker.server.network.socket_server import explaining_failure
from tinybroker.server.node import system

START_TIMEOUT_MS = 120_000
_PAUSE_MS = 250
_CONNECT_TIMEOUT_S, _ANSWER_TIMEOUT_S = 2, 35  # a broker gives up on a call within 30 s
_CALLS_AT_ONCE = 16  # the others wait, one for each of the server's connections at most
_MAX_ANSWER_BYTES = 16 << 20
_CONTENT_TYPE = "application/vnd.schemaregistry.v1+json"
_READING = ("GET", "HEAD")
_PREFLIGHT = (
    ("Access-Control-Allow-Methods", "GET, HEAD, POST, PUT, DELETE"),
    ("Access-Control-Allow-Headers", "Accept, Authorization, Content-Type, X-Requested-With"),
)


class BrokerRegistry:
    """The brokers' registry, called with this container's own login. Its methods block."""

    def __init__(self, plan: RegistryPlan) -> None:
        login = Login.of(plan.security)
        self._brokers = plan.brokers
        self._tls = login.tls
        # The broker may not know the name by which it is dialled, and ours has been checked.
        self._headers = {"Host": "localhost", "Content-Type": _CONTENT_TYPE}
        if login.user is not None:
            token = base64.b64encode(":".join(login.user).encode(errors="surrogateescape"))
            self._headers["Authorization"] = f"Basic {token.decode()}"

    def call(self, method: str, target: str, body: bytes = b"", agent: str = "") -> HttpResponse:
        """Try each broker once. A change that may have arrived is not sent to another."""
        failures = []
        for broker in self._brokers:
            sent = False
            try:
                with contextlib.closing(self._connect(broker)) as connection:
                    sent = True
                    connection.request(method, target, body, self._headers | {"User-Agent": agent})
                    return _read(connection.getresponse())
            except (OSError, UnicodeError, http.client.HTTPException) as error:
                failures.append(f"{broker}: {getattr(error, 'strerror', None) or error}")
                self._brokers = sorted(self._brokers, key=broker.__eq__)  # it goes last
                if sent and method not in _READING:
                    break
        message = f"No broker answered: {'; '.join(failures)}"
        content = error_body(RegistryCode.FORWARDING_FAILED, message)
        return HttpResponse(HTTPStatus.INTERNAL_SERVER_ERROR, content, _CONTENT_TYPE)

    def prepare(self, compatibility: str | None) -> str | None:
        """Say what is in the way, if anything. A level that was chosen by a call stays."""
        answer = self.call("GET", "/config")
        is_default = _field(answer, "compatibilityLevel") == "BACKWARD"
        if is_default and compatibility not in (None, "BACKWARD"):
            body = json.dumps({"compatibility": compatibility}).encode()
            answer = self.call("PUT", "/config", body)
        if answer.status == HTTPStatus.OK:
            return None
        return _field(answer, "message") or f"HTTP status {answer.status}"

    def _connect(self, broker: Address) -> http.client.HTTPConnection:
        connection = (
            http.client.HTTPSConnection(*broker, timeout=_CONNECT_TIMEOUT_S, context=self._tls)
            if self._tls
            else http.client.HTTPConnection(*broker, timeout=_CONNECT_TIMEOUT_S)
        )
        connection.connect()
        connection.sock.settimeout(_ANSWER_TIMEOUT_S)
        return connection


class RegistryDoor:
    """Keeps web pages out as a broker does, but for the origins that are allowed."""

    def __init__(self, plan: RegistryPlan, brokers: BrokerRegistry) -> None:
        self._plan = plan
        self._brokers = brokers
        self._threads = ThreadPoolExecutor(_CALLS_AT_ONCE)
        self._turns = asyncio.Semaphore(_CALLS_AT_ONCE)

    async def answer(self, request: HttpRequest) -> HttpResponse:
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        if host and not origins.is_our_host(host, (), self._plan.host_names):
            message = f"The host {quote(host)} is not ours. If it is, add it to "
            return _refusal(HTTPStatus.FORBIDDEN, f"{message}KAFKA_HTTP_ALLOWED_HOSTS")
        if origin is not None and any(fnmatchcase(origin, each) for each in self._plan.origins):
            allowed = [("Access-Control-Allow-Origin", origin), ("Vary", "Origin")]
            if request.method == "OPTIONS":
                return HttpResponse(HTTPStatus.OK, b"", headers=[*allowed, *_PREFLIGHT])
            return (await self._forward(request))._replace(headers=allowed)
        if origin is None or request.method in _READING or origins.is_same_origin(origin, host):
            return await self._forward(request)
        message = f"A page from {quote(origin)} may not send {request.method} to this registry"
        return _refusal(HTTPStatus.FORBIDDEN, message)

    async def _forward(self, request: HttpRequest) -> HttpResponse:
        """A call keeps its turn even if its client goes away, so the threads have no queue."""
        await self._turns.acquire()
        call = asyncio.get_running_loop().run_in_executor(
            self._threads,
            self._brokers.call,
            "GET" if request.method == "HEAD" else request.method,
            f"{request.path}?{request.query}" if request.query else request.path,
            request.body,
            request.headers.get("user-agent", ""),
        )
        call.add_done_callback(lambda _: self._turns.release())
        return await shielded(call)


def serve_registry(environ: Mapping[str, str]) -> None:
    settings = read_registry_settings(environ)
    try:
        plan = make_registry_plan(settings, environ)
        brokers = BrokerRegistry(plan)
    except ConfigError as error:
        raise ConfigError(settings.with_origins(str(error))) from None
    if settings.ignored:
        warn(f"Ignoring what only Confluent's registry needs: {', '.join(settings.ignored)}")
    asyncio.run(_serve(plan, brokers))


async def _serve(plan: RegistryPlan, brokers: BrokerRegistry) -> None:
    """As Confluent's does, it listens only once it can answer, on which health checks rely."""
    loop, ports = asyncio.get_running_loop(), system.system_ports()
    ended: asyncio.Queue[BaseException | None] = asyncio.Queue()
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, ended.put_nowait, None)
    deadline_ms, told = ports.clock.monotonic_ms() + START_TIMEOUT_MS, None
    while obstacle := await asyncio.to_thread(brokers.prepare, plan.compatibility):
        if not ended.empty():
            return
        if ports.clock.monotonic_ms() > deadline_ms:
            raise StartupError(f"the brokers' registry cannot be used: {obstacle}")
        if obstacle != told:
            warn(f"Waiting for the brokers' registry: {(told := obstacle)}")
        await ports.clock.sleep(_PAUSE_MS)
    tasks = Tasks(ports.clock, ended.put_nowait)
    server = HttpServer(tasks, RegistryDoor(plan, brokers).answer, LIMITS, _refusal)
    with contextlib.ExitStack() as stack:
        stack.callback(server.close)
        bound = []
        for address, context in plan.listeners:
            with explaining_failure(address):
                listener = await ports.network.listen(address, server.accept, context)
            stack.callback(listener.close)
            bound.append(address._replace(port=listener.port))
        if checks := await health.answer_checks(lambda: None):
            stack.callback(checks.close)
        say_ready(bound, f"the schema registry of {', '.join(map(str, plan.brokers))}")
        say("For tools that wait for Confluent's words: Server started, listening for requests...")
        if failure := await ended.get():
            raise failure


def _read(response: http.client.HTTPResponse) -> HttpResponse:
    content = response.read(_MAX_ANSWER_BYTES)
    if response.length:
        raise OSError(f"its answer is cut short, or over {_MAX_ANSWER_BYTES >> 20} MiB")
    return HttpResponse(HTTPStatus(response.status), content, _CONTENT_TYPE)


def _field(answer: HttpResponse, name: str) -> str | None:
    try:
        return str(json.loads(answer.body if isinstance(answer.body, bytes) else b"")[name])
    except (ValueError, KeyError, TypeError):
        return None


def _refusal(status: HTTPStatus, message: str) -> HttpResponse:
    code = RegistryCode.FORBIDDEN if status == HTTPStatus.FORBIDDEN else status
    return HttpResponse(status, error_body(code, message), _CONTENT_TYPE)
