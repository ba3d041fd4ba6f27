"""A network port on which traffic can be held back, as when packets are lost until TCP resends.

Every connection between two nodes was dialled by one of them, so cuts are made at that end.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from ssl import SSLContext
from typing import Any, cast

from tinybroker.config.address import Address
from tinybroker.ports.disk import Buffer
from tinybroker.ports.network import Listener, Network
from tinybroker.testing.machine import Machine
from tinybroker_protocol.api_keys import ApiKey

_API_KEY = slice(4, 6)
_FETCH = ApiKey.FETCH.to_bytes(2)


class FaultyNetwork:
    def __init__(self, machine: Machine, network: Network, port: int) -> None:
        """`port` is the free port that the node gets if it asks for any."""
        self._port = port
        self._machine = machine
        self._network = network
        self._links: dict[_Link, None] = {}

    async def listen(
        self,
        address: Address,
        accept: Callable[[], asyncio.Protocol],
        tls: SSLContext | None = None,
    ) -> Listener:
        address = address._replace(port=address.port or self._port)
        return await self._network.listen(
            address, lambda: _Link(self._machine, self._links, accept(), None), tls
        )

    async def connect(
        self, address: Address, protocol: asyncio.Protocol, tls: SSLContext | None = None
    ) -> None:
        link = _Link(self._machine, self._links, protocol, address.port)
        await self._machine.until(lambda _: link.passable)
        try:
            await self._network.connect(address, link, tls)
            await self._machine.until(lambda _: link.introduced)
        except OSError:
            await self._machine.awake()
            raise
        except asyncio.CancelledError:
            link.abort()
            raise

    def abort_replication_from(self, port: int) -> None:
        for link in list(self._links):
            if link.replicates and link.port == port:
                link.abort()

    def abort_all(self) -> None:
        """Also ends the connections that a paused node has not been told of."""
        for link in list(self._links):
            link.abort()


class _Link(asyncio.Protocol):
    """The protocol of the real transport, and the transport of the node's protocol."""

    def __init__(
        self,
        machine: Machine,
        links: "dict[_Link, None]",
        protocol: asyncio.Protocol,
        dialled_port: int | None,
    ) -> None:
        self.introduced = False
        self._machine = machine
        self._links = links
        self._protocol = protocol
        self.port = dialled_port
        self._transport: asyncio.Transport | None = None
        self._events: deque[Callable[[], object]] = deque()
        self._unsent: list[Buffer] = []
        self.replicates = False
        self._reading = True
        self._closed_here = False

    @property
    def passable(self) -> bool:
        conditions = self._machine.conditions
        return self._closed_here or not (
            conditions.paused
            or self.port in conditions.cut_ports
            or (self.replicates and self.port in conditions.stalled_ports)
        )

    # As a protocol

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._links[self] = None
        if self._closed_here:
            self._transport.abort()
        else:
            self._deliver(self._introduce)

    def data_received(self, data: bytes) -> None:
        if self.passable and not self._events:
            self._protocol.data_received(data)
        else:
            self._deliver(partial(self._protocol.data_received, data))

    def pause_writing(self) -> None:
        self._deliver(self._protocol.pause_writing)

    def resume_writing(self) -> None:
        self._deliver(self._protocol.resume_writing)

    def connection_lost(self, exc: Exception | None) -> None:
        self._links.pop(self, None)
        self._deliver(partial(self._take_leave, exc))

    # As a transport

    def write(self, data: Buffer) -> None:
        self.writelines([data])

    def writelines(self, parts: Iterable[Buffer]) -> None:
        parts = list(parts)
        if self.port is not None and parts and parts[0][_API_KEY] == _FETCH:
            self.replicates = True
        self._unsent += parts
        if self.passable:
            self._flush()
        else:
            self._machine.hold(self._release)

    def close(self) -> None:
        self._end(lambda transport: transport.close())

    def abort(self) -> None:
        self._end(lambda transport: transport.abort())

    def is_closing(self) -> bool:
        return self._closed_here

    def pause_reading(self) -> None:
        self._reading = False
        self._regulate()

    def resume_reading(self) -> None:
        self._reading = True
        self._regulate()

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        return default if self._transport is None else self._transport.get_extra_info(name, default)

    def _introduce(self) -> None:
        if not self._closed_here:
            self.introduced = True
            self._protocol.connection_made(cast(asyncio.Transport, self))

    def _take_leave(self, error: Exception | None) -> None:
        if self.introduced:
            self._protocol.connection_lost(error)

    def _deliver(self, event: Callable[[], object]) -> None:
        if self.passable and not self._events:
            event()
        else:
            self._events.append(event)
            self._machine.hold(self._release)
            self._regulate()

    def _release(self) -> None:
        if self.passable:
            self._flush()
        while self._events and self.passable:
            self._events.popleft()()
        if self._events or self._unsent:
            self._machine.hold(self._release)
        self._regulate()

    def _flush(self) -> None:
        parts, self._unsent = self._unsent, []
        if parts and self._transport is not None and not self._transport.is_closing():
            self._transport.writelines(parts)

    def _regulate(self) -> None:
        """What is held stays bounded, since the socket is not read meanwhile."""
        transport = self._transport
        if transport is not None and not transport.is_closing():
            if self._reading and not self._events:
                transport.resume_reading()
            else:
                transport.pause_reading()

    def _end(self, end: Callable[[asyncio.Transport], None]) -> None:
        was_lost = self._transport is not None and self not in self._links
        self._closed_here = True
        self._unsent.clear()
        self._machine.drop(self._release)
        held, self._events = self._events, deque()
        if was_lost and held:  # the last one tells the protocol of the loss
            asyncio.get_running_loop().call_soon(held[-1])
        elif self._transport is not None and not was_lost:
            end(self._transport)
