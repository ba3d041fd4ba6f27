"""Stream sockets, as asyncio's protocols and transports."""

import asyncio
from collections.abc import Callable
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
    """

    async def listen(
        self, address: Address, accept: Callable[[], asyncio.Protocol]
    ) -> Listener: ...

    async def connect(self, address: Address, protocol: asyncio.Protocol) -> None:
        """Return once `protocol.connection_made` has been called."""
