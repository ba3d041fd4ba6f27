"""A node's listening sockets, and the chain that it builds for each connection.

Bytes pass through these links in order. TLS and authentication are there only where security is on.

    ports.tls.TlsStream -> ProtocolDetector -> Authenticator -> Connection -> RequestPipeline
                                            -> HttpConnection, if the client speaks HTTP
"""

import asyncio
import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from tinybroker.config.address import Address
from tinybroker.config.broker import BrokerConfig
from tinybroker.errors import StartupError
from tinybroker.ports import Ports
from tinybroker.ports.network import Listener
from tinybroker.ports.tasks import Tasks
from tinybroker.server.network.admission import Admission, Capacity
from tinybroker.server.network.buffers import Buffers
from tinybroker.server.network.close_log import CloseLog
from tinybroker.server.network.connection import Connection, ConnectionLimits
from tinybroker.server.network.fair_scheduler import FairScheduler
from tinybroker.server.network.produce_runs import forget_envelopes
from tinybroker.server.network.protocol_detector import LoadHttp, ProtocolDetector
from tinybroker.server.network.request_context import RequestHandler

if TYPE_CHECKING:  # loaded only where security is on
    from tinybroker.server.security.security import Security


class SocketServer:
    """Accepts connections on a node's listeners. All of them share one set of limits."""

    def __init__(
        self,
        ports: Ports,
        tasks: Tasks,
        config: Callable[[], BrokerConfig],
        handler: RequestHandler,
        capacity: Capacity,
        security: "Security | None",
    ) -> None:
        self.limits = ConnectionLimits(
            Admission(ports.clock, tasks, config, capacity),
            Buffers(config),
            FairScheduler(tasks, ports.clock.precise_s),
            CloseLog(tasks, ports.meter),
        )
        self._connection = partial(Connection, handler, self.limits, config, tasks, ports.meter)
        self.load_http: LoadHttp | None = None  # without it, HTTP is refused
        self._config = config
        self._ports = ports
        self._tasks = tasks
        self._handler = handler
        self._security = security
        self._listeners: list[Listener] = []

    async def listen(self, name: str, address: Address, *, only_http: bool = False) -> Address:
        """Return the address with the port that was bound."""
        tls = () if self._security is None else (self._security.listeners[name].tls,)
        accept = partial(self._chain, name, only_http)
        with explaining_failure(address):
            listener = await self._ports.network.listen(address, accept, *tls)
        if not self._listeners:
            self.limits.admission.start()
        self._listeners.append(listener)
        return Address(address.host, listener.port)

    def close(self) -> None:
        # Listeners first: a peer that sees its connection end must find the port closed.
        for listener in self._listeners:
            listener.close()
        self._listeners.clear()
        self.limits.admission.close()
        forget_envelopes()

    def _chain(self, listener: str, only_http: bool) -> asyncio.Protocol:
        connection = self._connection(listener)
        link: asyncio.Protocol = connection
        if self._security is not None:
            from tinybroker.server.network.authenticator import Authenticator

            clock = self._ports.clock
            link = Authenticator(connection, self._security, self._handler, clock, self._tasks)
        load_http = None if listener in self._config().controller_listener_names else self.load_http
        return ProtocolDetector(link, connection, load_http, only_http=only_http)


@contextmanager
def explaining_failure(address: Address) -> Iterator[None]:
    """Turn a failure to listen into a `StartupError`."""
    try:
        yield
    except (OSError, UnicodeError) as error:
        raise StartupError(f"cannot listen on {address}: {_cause(error)}") from None


def _cause(error: OSError | UnicodeError) -> str:
    if not isinstance(error, OSError):
        return "that is no host name"
    if error.errno == errno.EADDRINUSE:
        return "the port is in use"
    return (error.strerror or os.strerror(error.errno or errno.EIO)).lower()
