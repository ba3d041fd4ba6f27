"""A network port on which traffic can be held back, as when packets are lost until TCP resends.

Every connection between two nodes was dialled by one of them, so cuts are made at that end.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from ssl import SSLContext
from typing import Any, cast

from tinybroker import forks
from tinybroker.config.address import Address
from tinybroker.local.conditions import FaultState
from tinybroker.ports.disk import Buffer
from tinybroker.ports.network import Listener, Network
from tinybroker.ports.os_network import shut_down
from tinybroker_protocol.api_keys import ApiKey

_API_KEY = slice(4, 6)
_FETCH = ApiKey.FETCH.to_bytes(2)


class FaultyNetwork:
    """The real network, with a `_FaultyTransport` between each socket and its protocol."""

    def __init__(self, faults: FaultState, network: Network, port: int) -> None:
        """`port` is the free port that the node gets if it asks for any."""
        self._port = port
        self._faults = faults
        self._network = network
        self._connections: dict[_FaultyTransport, None] = {}

    async def listen(
        self,
        address: Address,
        accept: Callable[[], asyncio.Protocol],
        tls: SSLContext | None = None,
    ) -> Listener:
        address = address._replace(port=address.port or self._port)
        return await self._network.listen(
            address, lambda: _FaultyTransport(self._faults, self._connections, accept(), None), tls
        )

    async def connect(
        self, address: Address, protocol: asyncio.Protocol, tls: SSLContext | None = None
    ) -> None:
        connection = _FaultyTransport(self._faults, self._connections, protocol, address.port)
        await self._faults.until(lambda _: connection.passable)
        try:
            await self._network.connect(address, connection, tls)
            await self._faults.until(lambda _: connection.reported)
        except OSError:
            await self._faults.awake()
            raise
        except asyncio.CancelledError:
            connection.abort()
            raise

    def abort_replication_from(self, port: int) -> None:
        for connection in list(self._connections):
            if connection.replicates and connection.port == port:
                connection.abort()

    def abort_all(self) -> None:
        """Also ends the connections that a paused node has not been told of."""
        for connection in list(self._connections):
            connection.abort()


class _FaultyTransport(asyncio.Protocol):
    """The protocol of the real transport, and the transport of the node's protocol.

    `serve --nodes` runs on it too, so without a fault, reads and writes take the shortest way.
    """

    def __init__(
        self,
        faults: FaultState,
        connections: "dict[_FaultyTransport, None]",
        protocol: asyncio.Protocol,
        dialled_port: int | None,
    ) -> None:
        self.reported = False
        self._faults = faults
        self._connections = connections
        self._protocol = protocol
        self.port = dialled_port
        self._transport: asyncio.Transport | None = None
        self._events: deque[Callable[[], object]] = deque()
        self._unsent: list[Buffer] = []
        self.replicates = False
        self._reading = True
        self._closed_here = False
        self._descriptor = -1

    def fileno(self) -> int:
        return self._descriptor

    @property
    def passable(self) -> bool:
        conditions = self._faults.conditions
        return self._closed_here or not (
            conditions.paused
            or self.port in conditions.cut_ports
            or (self.replicates and self.port in conditions.stalled_ports)
        )

    # As a protocol

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._connections[self] = None
        if (opened := transport.get_extra_info("socket")) is not None:
            self._descriptor = opened.fileno()
            forks.keep_from_children(self)
        if self._closed_here:
            self._transport.abort()
        else:
            self._deliver(self._report_connected)

    def data_received(self, data: bytes) -> None:
        if self._faults.holds_traffic or self._events:
            self._deliver(partial(self._protocol.data_received, data))
        else:
            self._protocol.data_received(data)

    def pause_writing(self) -> None:
        self._deliver(self._protocol.pause_writing)

    def resume_writing(self) -> None:
        self._deliver(self._protocol.resume_writing)

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.pop(self, None)
        descriptor, self._descriptor = self._descriptor, -1
        shut_down(descriptor)  # the loop closes it after this call
        self._deliver(partial(self._report_loss, exc))

    # As a transport

    def write(self, data: Buffer) -> None:
        if self.port is not None and data[_API_KEY] == _FETCH:
            self.replicates = True
        transport = self._transport
        if self._faults.holds_traffic or self._unsent or transport is None:
            self._queue([data])
        elif not transport.is_closing():
            transport.write(data)

    def writelines(self, parts: Sequence[Buffer]) -> None:
        if self.port is not None and parts and parts[0][_API_KEY] == _FETCH:
            self.replicates = True
        transport = self._transport
        if self._faults.holds_traffic or self._unsent or transport is None:
            self._queue(parts)
        elif not transport.is_closing():
            transport.writelines(parts)

    def close(self) -> None:
        self._end(lambda transport: transport.close())

    def abort(self) -> None:
        self._end(lambda transport: transport.abort())

    def is_closing(self) -> bool:
        return self._closed_here

    def pause_reading(self) -> None:
        self._reading = False
        self._update_reading()

    def resume_reading(self) -> None:
        self._reading = True
        self._update_reading()

    def get_write_buffer_size(self) -> int:
        buffered = 0 if self._transport is None else self._transport.get_write_buffer_size()
        return buffered + sum(map(len, self._unsent))

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        return default if self._transport is None else self._transport.get_extra_info(name, default)

    def _report_connected(self) -> None:
        if not self._closed_here:
            self.reported = True
            self._protocol.connection_made(cast(asyncio.Transport, self))

    def _report_loss(self, error: Exception | None) -> None:
        if self.reported:
            self._protocol.connection_lost(error)

    def _deliver(self, event: Callable[[], object]) -> None:
        if self.passable and not self._events:
            event()
        else:
            self._events.append(event)
            self._faults.hold(self._release)
            self._update_reading()

    def _release(self) -> None:
        if self.passable:
            self._flush()
        while self._events and self.passable:
            self._events.popleft()()
        if self._events or self._unsent:
            self._faults.hold(self._release)
        self._update_reading()

    def _queue(self, parts: Sequence[Buffer]) -> None:
        self._unsent += parts
        if self.passable:
            self._flush()
        else:
            self._faults.hold(self._release)

    def _flush(self) -> None:
        parts, self._unsent = self._unsent, []
        if parts and self._transport is not None and not self._transport.is_closing():
            self._transport.writelines(parts)

    def _update_reading(self) -> None:
        """What is held stays bounded, since the socket is not read meanwhile."""
        transport = self._transport
        if transport is not None and not transport.is_closing():
            if self._reading and not self._events:
                transport.resume_reading()
            else:
                transport.pause_reading()

    def _end(self, end: Callable[[asyncio.Transport], None]) -> None:
        was_lost = self._transport is not None and self not in self._connections
        self._closed_here = True
        self._unsent.clear()
        self._faults.drop(self._release)
        held, self._events = self._events, deque()
        if was_lost and held:  # the last one tells the protocol of the loss
            asyncio.get_running_loop().call_soon(held[-1])
        elif self._transport is not None and not was_lost:
            end(self._transport)
