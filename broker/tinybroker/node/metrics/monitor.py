"""Serving `/metrics`, `/healthz` and `/readyz` for one node."""

import asyncio
import logging
from functools import partial
from http import HTTPStatus

from tinybroker.config.address import Address
from tinybroker.network.server import explaining_failure
from tinybroker.node.metrics import families
from tinybroker.node.metrics.changes import Changes
from tinybroker.node.metrics.lag import measure_lags
from tinybroker.node.metrics.recorder import Recorder
from tinybroker.node.metrics.web import Reply, Site
from tinybroker.node.node import Node
from tinybroker.ports.network import Listener
from tinybroker.ports.tasks import Tasks

logger = logging.getLogger(__name__)

_TICK_MS = 250
_EXPOSITION = "text/plain; version=0.0.4; charset=utf-8"


class Monitor:
    """It has tasks of its own, so that a fault in here cannot stop the node."""

    def __init__(self, node: Node, recorder: Recorder) -> None:
        self._node = node
        self._recorder = recorder
        self._ports = node.services.ports
        self._tasks = Tasks(self._ports.clock, self._failed)
        pages = {b"/metrics": self._metrics, b"/healthz": self._health, b"/readyz": self._readiness}
        self._site = Site(self._tasks, pages)
        self._listener: Listener | None = None
        self._changes: Changes | None = None
        self._scraping: asyncio.Task[Reply] | None = None

    async def listen(self, address: Address) -> int:
        """Return the port that was bound. Raises `StartupError`."""
        with explaining_failure(address):
            self._listener = await self._ports.network.listen(address, self._site.accept)
        self._tasks.spawn(self._keep_time())
        return self._listener.port

    def close(self) -> None:
        if self._listener is not None:
            self._listener.close()
        self._site.close()
        self._tasks.cancel_all()

    def _failed(self, error: BaseException) -> None:
        logger.error("Metrics could not be served", exc_info=error)

    async def _keep_time(self) -> None:
        clock = self._ports.clock
        while True:
            due_s = clock.precise_s() + _TICK_MS / 1000
            await clock.sleep(_TICK_MS)
            self._recorder.took("event_loop_lag", max(0.0, clock.precise_s() - due_s))
            self._watch_changes()

    def _watch_changes(self) -> None:
        """Only once the node has started: the history that it replays first is no news."""
        if self._node.serving:
            metadata = self._node.services.metadata
            if self._changes is None or self._changes.metadata is not metadata:
                self._changes = Changes(metadata, self._recorder)

    async def _health(self) -> Reply:
        return Reply(HTTPStatus.OK, b"ok\n")

    async def _readiness(self) -> Reply:
        if obstacle := self._node.obstacle():
            return Reply(HTTPStatus.SERVICE_UNAVAILABLE, f"not ready: {obstacle}\n".encode())
        return Reply(HTTPStatus.OK, b"ready\n")

    async def _metrics(self) -> Reply:
        """Scrapes that overlap share one answer."""
        if self._scraping is None or self._scraping.done():
            self._scraping = self._tasks.spawn(self._scrape())
        return await asyncio.shield(self._scraping)

    async def _scrape(self) -> Reply:
        node = self._node
        self._watch_changes()
        found = [
            *families.of_process(self._recorder, node.commons, ready=not self._node.obstacle())
        ]
        if node.serving:
            services = node.services
            found += families.of_cluster(services, await measure_lags(services))
        body = await self._ports.workers.run(partial(families.render, found))
        return Reply(HTTPStatus.OK, body, _EXPOSITION)
