"""A node's listening sockets and the connections that they accepted."""

import asyncio
import errno
import os

from tinybroker.config.address import Address
from tinybroker.errors import StartupError
from tinybroker.handlers.dispatch import Dispatcher
from tinybroker.network.connection import Connection
from tinybroker.ports.network import Listener, Network


class Server:
    def __init__(self, network: Network, dispatcher: Dispatcher) -> None:
        self.connections: dict[Connection, None] = {}
        self.closed = False
        self._network = network
        self._dispatcher = dispatcher
        self._listeners: list[Listener] = []

    async def listen(self, name: str, address: Address) -> Address:
        """Return the address with the port that was bound."""
        try:
            listener = await self._network.listen(
                address, lambda: _Accepted(self, self._dispatcher, name)
            )
        except (OSError, UnicodeError) as error:
            raise StartupError(f"cannot listen on {address}: {_cause(error)}") from None
        self._listeners.append(listener)
        return Address(address.host, listener.port)

    def close(self) -> None:
        # Listeners first: a peer that sees its connection end must find the port closed.
        self.closed = True
        for listener in self._listeners:
            listener.close()
        self._listeners.clear()
        for connection in list(self.connections):
            connection.abort()
        self.connections.clear()


class _Accepted(Connection):
    """A connection that its server keeps track of."""

    def __init__(self, server: Server, dispatcher: Dispatcher, listener: str) -> None:
        super().__init__(dispatcher, listener)
        self._server = server

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        if self._server.closed:
            self.abort()
        else:
            self._server.connections[self] = None

    def connection_lost(self, exc: Exception | None) -> None:
        self._server.connections.pop(self, None)
        super().connection_lost(exc)


def _cause(error: OSError | UnicodeError) -> str:
    if not isinstance(error, OSError):
        return "that is no host name"
    if error.errno == errno.EADDRINUSE:
        return "the port is in use"
    return (error.strerror or os.strerror(error.errno or errno.EIO)).lower()
