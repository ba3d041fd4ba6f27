"""The network port on TCP sockets."""

import asyncio
import errno
import socket
from collections.abc import Callable
from contextlib import suppress
from socket import SocketType  # the plain type, should gevent replace the module's later
from ssl import SSLContext

from tinybroker import forks
from tinybroker.config.address import Address
from tinybroker.ports import native
from tinybroker.ports.resolver import Resolver

_BACKLOG = 1024
_FREE_PORT_ATTEMPTS = 16
# "localhost" and "" stand for both address families. IPv6 is left out where the machine lacks it.
_BOTH_FAMILIES = {"localhost": ("127.0.0.1", "::1"), "": ("0.0.0.0", "::")}


class OsListener:
    def __init__(self, sockets: list[socket.socket], servers: list[asyncio.Server]) -> None:
        self.port: int = sockets[0].getsockname()[1]
        self._sockets = sockets
        self._servers = servers

    def close(self) -> None:
        for each in self._sockets:
            shut_down(each.fileno())
        for server in self._servers:
            server.close()


class OsNetwork:
    def __init__(self) -> None:
        self._resolver = Resolver()

    async def listen(
        self,
        address: Address,
        accept: Callable[[], asyncio.Protocol],
        tls: SSLContext | None = None,
    ) -> OsListener:
        if tls is not None:
            from tinybroker.ports.tls import TlsStream

            return await self.listen(address, lambda: TlsStream(tls, accept()))
        loop = asyncio.get_running_loop()
        sockets = _bind_all(address)
        servers = [await loop.create_server(accept, sock=s, backlog=_BACKLOG) for s in sockets]
        return OsListener(sockets, servers)

    async def connect(
        self, address: Address, protocol: asyncio.Protocol, tls: SSLContext | None = None
    ) -> None:
        if tls is not None:
            from tinybroker.ports.tls import TlsStream

            protocol = TlsStream(tls, protocol, address.host)
        # With one address to try, a refusal is reported as such and needs no resolver thread.
        host = "127.0.0.1" if address.host == "localhost" else address.host
        *others, last = await self._resolver.resolve(host)
        loop = asyncio.get_running_loop()
        for numeric in others:
            with suppress(OSError):
                await loop.create_connection(lambda: protocol, numeric, address.port)
                return
        await loop.create_connection(lambda: protocol, last, address.port)


def shut_down(descriptor: int) -> None:
    """End a socket now. Closing it does not, while a child that was just forked has a copy."""
    with suppress(OSError, ValueError):
        borrowed = SocketType(fileno=descriptor)
        try:
            borrowed.shutdown(socket.SHUT_RDWR)
        finally:
            borrowed.detach()


def _bind_all(address: Address) -> list[socket.socket]:
    if address.host not in _BOTH_FAMILIES:
        return [_bind(address.host, address.port)]
    ipv4, ipv6 = _BOTH_FAMILIES[address.host]
    attempts_left = _FREE_PORT_ATTEMPTS if address.port == 0 else 1
    while True:
        first = _bind(ipv4, address.port)
        try:
            return [first, _bind(ipv6, first.getsockname()[1])]
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                return [first]
            first.close()
            attempts_left -= 1
            if attempts_left == 0:
                raise


def _bind(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    # The protocol is named because asyncio sets TCP_NODELAY only on sockets that name it.
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    forks.keep_from_children(listener)
    try:
        native.sockets.allow_rebinding(listener)
        if family == socket.AF_INET6:
            listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
        listener.bind((host, port))
        listener.listen(_BACKLOG)
    except OSError:
        listener.close()
        raise
    return listener
