"""The console over HTTP: the page and its files, and the calls that the page makes."""

import asyncio
import json
import logging
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from importlib.resources import files

from tinybroker import real_time
from tinybroker.console.calls import ConsoleCall, ConsoleFaults, ConsoleRoute, Json
from tinybroker.console.routes import ROUTES
from tinybroker.console.sessions import NodeDirectory, SessionPool
from tinybroker.console.threads import in_thread
from tinybroker.console.watch import ClusterWatch
from tinybroker.errors import BrokerError, TinybrokerError
from tinybroker.ports.tasks import Tasks
from tinybroker.server.http import pages
from tinybroker.server.http.messages import HttpRequest, HttpResponse
from tinybroker.server.security.access import Access

logger = logging.getLogger(__name__)

MAX_CALLS = 16
IDLE_S = 90.0  # a browser lets a hidden page call once a minute

VIEWS = ("", "topics", "topic", "groups", "group", "transactions", "schemas", "subject", "faults")
_CONTENT_TYPES = {"html": "text/html", "js": "text/javascript", "css": "text/css"}
_CONTENT_TYPES |= {"svg": "image/svg+xml"}


def _read_files() -> dict[str, HttpResponse]:
    """By path. No other can be asked for, so a request never names a file."""
    found = {}
    for folder in ("static", "static/views"):
        for file in files(__package__).joinpath(folder).iterdir():
            if kind := _CONTENT_TYPES.get(file.name.rpartition(".")[2]):
                found[f"{folder}/{file.name}"] = HttpResponse(
                    HTTPStatus.OK, file.read_bytes(), f"{kind}; charset=utf-8", pages.HEADERS
                )
    return found | dict.fromkeys(VIEWS, found.pop("static/index.html"))


_FILES = _read_files()


class WebConsole:
    """It works only when it is called, and lets go of all that it holds when the calls end.

    `directory` and `is_read_only` are called on the loop. `home` is the path before `/console/`.
    """

    def __init__(
        self,
        tasks: Tasks,
        directory: Callable[[], NodeDirectory],
        is_read_only: Callable[[], bool],
        *,
        home: str = "",
        faults: ConsoleFaults | None = None,
    ) -> None:
        self._tasks = tasks
        self._directory = directory
        self._is_read_only = is_read_only
        self._home = home
        self._faults = faults
        self._routes = ROUTES | (faults.routes if faults else {})
        self._held: tuple[SessionPool, ClusterWatch] | None = None
        self._last_call_s = 0.0
        self._calls: set[asyncio.Future[bytes]] = set()

    async def answer(self, request: HttpRequest, access: Access) -> HttpResponse:
        if not request.path.startswith(pages.PREFIX):
            moved = pages.refusal(HTTPStatus.FOUND, f"The console is under {pages.PREFIX}")
            location = ("Location", self._home + pages.PREFIX)
            return moved._replace(headers=[*moved.headers, location])
        path = request.path.removeprefix(pages.PREFIX)
        route = self._routes.get(path[4:]) if path.startswith("api/") else None
        if route is None and path not in _FILES:
            return pages.refusal(HTTPStatus.NOT_FOUND, "The console has no such page")
        methods = ("GET", "HEAD") if route is None else ("POST",)
        if request.method not in methods:
            wrong = pages.refusal(HTTPStatus.METHOD_NOT_ALLOWED, f"This takes only {methods[0]}")
            return wrong._replace(headers=[*wrong.headers, ("Allow", ", ".join(methods))])
        return _FILES[path] if route is None else await self._call(route, request, access)

    async def _call(
        self, route: ConsoleRoute, request: HttpRequest, access: Access
    ) -> HttpResponse:
        """A call that fails is answered with 200 too, since a browser logs any other status."""
        # A form on another site cannot send this type, whatever its browser says of its origin.
        if not request.headers.get("content-type", "").startswith("application/json"):
            return pages.refusal(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "A call's body is JSON")
        read_only = self._is_read_only()
        if route.changes and read_only:
            body = _encode({"error": "this console is read-only (console.read.only)"})
        elif len(self._calls) >= MAX_CALLS:
            body = _encode({"error": f"the console is busy with {MAX_CALLS} calls: try again"})
        else:
            work = partial(self._run, route, request.body, access, self._directory(), *self._hold())
            call = asyncio.wrap_future(in_thread(partial(work, read_only)))
            self._calls.add(call)  # until its thread ends, though its client may go before
            call.add_done_callback(self._calls.discard)
            await asyncio.wait([call])
            body = call.result()
        return HttpResponse(HTTPStatus.OK, body, "application/json", pages.HEADERS)

    def _run(
        self,
        route: ConsoleRoute,
        body: bytes,
        access: Access,
        directory: NodeDirectory,
        pool: SessionPool,
        watch: ClusterWatch,
        read_only: bool,
    ) -> bytes:
        try:
            given = json.loads(body)
        except (ValueError, RecursionError):
            given = None
        if not isinstance(given, dict):
            return _encode({"error": "a call's body must be a JSON object"})
        try:
            with pool.lend(directory, access, watch.avoided) as session:
                call = ConsoleCall(given, access, session, watch, self._faults)
                return _encode({"result": route.handle(call), "read_only": read_only})
        except (TinybrokerError, OSError) as error:
            code = error.name if isinstance(error, BrokerError) else None
            return _encode({"error": str(error), "code": code})
        except Exception:
            logger.exception("A call of the console failed")
            return _encode({"error": "the console failed, and the server's log says why"})

    def _hold(self) -> tuple[SessionPool, ClusterWatch]:
        self._last_call_s = real_time.monotonic()
        if self._held is None:
            self._held = SessionPool(), ClusterWatch()
            self._tasks.spawn(self._let_go_when_idle(*self._held))
        return self._held

    async def _let_go_when_idle(self, pool: SessionPool, watch: ClusterWatch) -> None:
        try:
            while (left := self._last_call_s + IDLE_S - real_time.monotonic()) > 0:
                await asyncio.sleep(left)
        finally:
            self._held = None
            pool.close()
            watch.close()
            if self._faults is not None:
                self._faults.rest()


def _encode(answer: Json) -> bytes:
    return json.dumps(answer, separators=(",", ":")).encode()
