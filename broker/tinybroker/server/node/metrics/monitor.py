"""Serving `/metrics`, `/healthz` and `/readyz` for one node."""

import asyncio
import logging
from functools import partial
from http import HTTPStatus

from tinybroker.config.address import Address
from tinybroker.ports.network import Listener
from tinybroker.ports.tasks import Tasks, shielded
from tinybroker.server.http.messages import HttpLimits, HttpRequest, HttpResponse, plain_text
from tinybroker.server.http.server import HttpServer
from tinybroker.server.network.socket_server import explaining_failure
from tinybroker.server.node.broker_server import BrokerServer
from tinybroker.server.node.metrics import families
from tinybroker.server.node.metrics.changes import PartitionChangeCounter
from tinybroker.server.node.metrics.lag import measure_lags
from tinybroker.server.node.metrics.recorder import MetricsRecorder

logger = logging.getLogger(__name__)

HTTP_LIMITS = HttpLimits(connections=16, body_bytes=16 << 10, idle_ms=0)

_TICK_MS = 250
_EXPOSITION = "text/plain; version=0.0.4; charset=utf-8"


class Monitor:
    """The monitoring routes. It has its own tasks, so a fault here cannot stop the node."""

    def __init__(self, node: BrokerServer, recorder: MetricsRecorder) -> None:
        self._node = node
        self._recorder = recorder
        self._ports = node.ports
        self._tasks = Tasks(self._ports.clock, self._failed)
        self._routes = {
            "/metrics": self._metrics,
            "/healthz": self._health,
            "/readyz": self._readiness,
        }
        self._http = HttpServer(self._tasks, self._answer, HTTP_LIMITS)
        self._listener: Listener | None = None
        self._changes: PartitionChangeCounter | None = None
        self._scraping: asyncio.Task[HttpResponse] | None = None

    async def listen(self, address: Address) -> int:
        """Return the port that was bound. Raises `StartupError`."""
        with explaining_failure(address):
            self._listener = await self._ports.network.listen(address, self._http.accept)
        self._tasks.spawn(self._measure_loop_lag())
        return self._listener.port

    def close(self) -> None:
        if self._listener is not None:
            self._listener.close()
        self._http.close()
        self._tasks.cancel_all()

    def _failed(self, error: BaseException) -> None:
        logger.error("Metrics could not be served", exc_info=error)

    async def _measure_loop_lag(self) -> None:
        clock = self._ports.clock
        while True:
            due_s = clock.precise_s() + _TICK_MS / 1000
            await clock.sleep(_TICK_MS)
            self._recorder.took("event_loop_lag", max(0.0, clock.precise_s() - due_s))
            self._watch_changes()

    def _watch_changes(self) -> None:
        """Only once the node has started: the history that it replays first is no news."""
        if self._node.serving:
            metadata = self._node.components.metadata
            if self._changes is None or self._changes.metadata is not metadata:
                self._changes = PartitionChangeCounter(metadata, self._recorder)

    async def _answer(self, request: HttpRequest) -> HttpResponse:
        if request.method not in ("GET", "HEAD"):
            refusal = plain_text(HTTPStatus.METHOD_NOT_ALLOWED, "Only GET and HEAD are served.")
            return refusal._replace(headers=[("Allow", "GET, HEAD")])
        if request.path not in self._routes:
            return plain_text(HTTPStatus.NOT_FOUND, f"Try {', '.join(self._routes)}.")
        return await self._routes[request.path]()

    async def _health(self) -> HttpResponse:
        return HttpResponse(HTTPStatus.OK, b"ok\n")

    async def _readiness(self) -> HttpResponse:
        if obstacle := self._node.obstacle():
            return HttpResponse(HTTPStatus.SERVICE_UNAVAILABLE, f"not ready: {obstacle}\n".encode())
        return HttpResponse(HTTPStatus.OK, b"ready\n")

    async def _metrics(self) -> HttpResponse:
        """Scrapes that overlap share one answer."""
        if self._scraping is None or self._scraping.done():
            self._scraping = self._tasks.spawn(self._scrape())
        return await shielded(self._scraping)

    async def _scrape(self) -> HttpResponse:
        node = self._node
        self._watch_changes()
        found = [
            *families.of_process(
                self._recorder, node.connection_limits, ready=not self._node.obstacle()
            )
        ]
        if node.serving:
            found += families.of_cluster(node.components, await measure_lags(node.components))
        body = await self._ports.workers.run(partial(families.render, found))
        return HttpResponse(HTTPStatus.OK, body, _EXPOSITION)
