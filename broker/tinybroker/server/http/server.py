"""An HTTP server: one handler, and a bounded set of connections to it."""

import asyncio
from typing import TYPE_CHECKING

from tinybroker.ports.tasks import Tasks
from tinybroker.server.http.messages import (
    BodyBudget,
    HttpHandler,
    HttpLimits,
    HttpRefusal,
    plain_text,
)

if TYPE_CHECKING:
    from tinybroker.server.http.connection import HttpConnection


class HttpServer:
    """It owns no listener: `accept` gives the protocol for a connection from any.

    When it is full, the oldest connection that is not being answered makes way, so that idle ones
    lock nobody out. If all are being answered, a new one is closed.
    """

    def __init__(
        self,
        tasks: Tasks,
        handle: HttpHandler | None,
        limits: HttpLimits,
        refuse: HttpRefusal = plain_text,
    ) -> None:
        self._tasks = tasks
        self._handle = handle
        self._limits = limits
        self._refuse = refuse
        self._budget = BodyBudget(limits.buffered_bytes)
        self._connections: dict[HttpConnection, None] = {}

    def accept(self, handle: HttpHandler | None = None) -> asyncio.Protocol:
        """A connection has the server's handler, unless it is given one of its own."""
        from tinybroker.server.http.connection import HttpConnection

        handle = handle or self._handle
        assert handle is not None
        return HttpConnection(
            self._tasks, handle, self._refuse, self._limits, self._admit, self._budget
        )

    def close(self) -> None:
        for connection in self._connections:
            connection.abort()

    def _admit(self, new: "HttpConnection") -> None:
        self._connections[new] = None
        new.ended.add_done_callback(lambda _: self._connections.pop(new, None))
        if len(self._connections) > self._limits.connections:
            leaving = next(each for each in self._connections if not each.answering)
            del self._connections[leaving]
            leaving.abort()
