"""Stream sockets, as asyncio's protocols and transports."""

import asyncio
from collections.abc import Callable
from ssl import SSLContext
from typing import Protocol

from tinybroker.config.address import Address


class Listener(Protocol):
    @property
    def port(self) -> int:
        """The port that was bound, which matters where 0 was asked for."""

    def close(self) -> None: ...


class Network(Protocol):
    """Failures are `OSError`s. `ConnectionRefusedError` means that nothing listens there.

    Of a transport, nodes use `write`, `writelines`, `close`, `abort`, `is_closing`,
    `pause_reading`, `resume_reading`, and `get_extra_info` for "peername" and "sockname".
    `tls` is passed only for connections that use it, and their transports are `TlsStream`s.
    """

    async def listen(
        self,
        address: Address,
        accept: Callable[[], asyncio.Protocol],
        tls: SSLContext | None = None,
    ) -> Listener: ...

    async def connect(
        self, address: Address, protocol: asyncio.Protocol, tls: SSLContext | None = None
    ) -> None:
        """Return once `protocol.connection_made` has been called."""
