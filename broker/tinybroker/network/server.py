"""A node's listening sockets and the connections that they accepted."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from tinybroker.config.address import Address
from tinybroker.errors import StartupError
from tinybroker.handlers.dispatch import Dispatcher
from tinybroker.network.admission import Capacity
from tinybroker.network.commons import Commons
from tinybroker.network.connection import Connection
from tinybroker.ports.network import Listener, Network


class Server:
    def __init__(self, network: Network, dispatcher: Dispatcher, capacity: Capacity) -> None:
        self.commons = Commons(dispatcher, capacity)
        self._network = network
        self._dispatcher = dispatcher
        self._listeners: list[Listener] = []

    async def listen(self, name: str, address: Address) -> Address:
        """Return the address with the port that was bound."""
        with explaining_failure(address):
            listener = await self._open(name, address)
        if not self._listeners:
            self.commons.admission.start()
        self._listeners.append(listener)
        return Address(address.host, listener.port)

    async def _open(self, name: str, address: Address) -> Listener:
        accept = partial(Connection, self.commons, name)
        security = self._dispatcher.services.security
        if security is None:
            return await self._network.listen(address, accept)
        from tinybroker.handlers.gate import Gate

        policy = security.listeners[name]
        return await self._network.listen(
            address, lambda: Gate(accept(), policy, self._dispatcher), policy.tls
        )

    def close(self) -> None:
        # Listeners first: a peer that sees its connection end must find the port closed.
        self.commons.closed = True
        for listener in self._listeners:
            listener.close()
        self._listeners.clear()
        for connection in self.commons.admission.everyone():
            connection.abort()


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
