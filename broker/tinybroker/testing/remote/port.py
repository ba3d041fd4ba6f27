"""A port of the supervisor's, for the controls and the console."""

import asyncio
import logging
import os
import threading
from collections.abc import Awaitable, Callable
from http import HTTPStatus

from tinybroker.config.address import Address
from tinybroker.local.layout import LOOPBACK
from tinybroker.ports.clock import Clock
from tinybroker.ports.os_network import OsNetwork
from tinybroker.ports.tasks import Tasks
from tinybroker.server.http.messages import HttpLimits, HttpRequest, HttpResponse
from tinybroker.server.http.server import HttpServer
from tinybroker.server.node.system import new_event_loop
from tinybroker.testing.remote.answers import refusal

logger = logging.getLogger(__name__)

LIMITS = HttpLimits(connections=64, body_bytes=32 << 20)
_SECRET_BYTES = 16

PortHandler = Callable[[HttpRequest], Awaitable[HttpResponse]]


class SecretPort:
    """Serves at `url` until it is closed: on loopback, and only to those who know the secret in it.

    It has a thread and a loop of its own, so it answers whatever has become of the nodes.
    """

    def __init__(self, open_handler: Callable[[Tasks, str], PortHandler]) -> None:
        """`open_handler` is called at the first request, with the port's tasks and its URL.

        The handler gets paths without the secret.
        """
        self._open_handler = open_handler
        self._handler: PortHandler | None = None
        self._secret = os.urandom(_SECRET_BYTES).hex()
        self._loop = new_event_loop()
        self._thread = threading.Thread(
            target=self._loop.run_forever, name="tinybroker-control", daemon=True
        )
        self._thread.start()
        port = asyncio.run_coroutine_threadsafe(self._listen(), self._loop).result()
        self.url = f"http://{LOOPBACK}:{port}/{self._secret}"

    def close(self) -> None:
        """Calls in progress are cancelled."""
        asyncio.run_coroutine_threadsafe(self._shut_down(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _listen(self) -> int:
        self._tasks = Tasks(Clock(), lambda e: logger.error("A control failed", exc_info=e))
        self._http = HttpServer(self._tasks, self._answer, LIMITS, refusal)
        self._listener = await OsNetwork().listen(Address(LOOPBACK, 0), self._http.accept)
        return self._listener.port

    async def _shut_down(self) -> None:
        self._listener.close()
        self._http.close()
        self._tasks.cancel_all()
        await self._tasks.join()

    async def _answer(self, request: HttpRequest) -> HttpResponse:
        import hmac

        secret, _, path = request.path.lstrip("/").partition("/")
        if not hmac.compare_digest(secret, self._secret):
            return refusal(HTTPStatus.FORBIDDEN, "the path must start with this cluster's secret")
        if self._handler is None:
            self._handler = self._open_handler(self._tasks, self.url)
        return await self._handler(request._replace(path=f"/{path}"))
