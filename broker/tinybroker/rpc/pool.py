"""Connections to other nodes that stay open between calls."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Generic, TypeVar

from tinybroker.config.address import Address
from tinybroker.rpc.channel import Channel, Dialer, Unreachable

NodeT = TypeVar("NodeT", bound=Hashable)

MAX_NODES = 1024  # beyond these, the connections that were made first are closed


class ConnectionPool(Generic[NodeT]):
    """The connections that one kind of request uses, up to `per_node` to each node.

    Answers on a connection come in order, so a slow one holds up those behind it. That is why each
    kind of request has a pool of its own: a heartbeat never waits for a long poll.

    `locate` gives a node's address, or None if it is not to be called. `on_lost` is told of a node
    whose open connection was ended by the node or by the network.
    """

    def __init__(
        self,
        dialer: Dialer,
        locate: Callable[[NodeT], Address | None],
        *,
        per_node: int = 1,
        on_lost: Callable[[NodeT], object] | None = None,
    ) -> None:
        self._dialer = dialer
        self._locate = locate
        self._per_node = per_node
        self._on_lost = on_lost
        self._channels: dict[NodeT, list[Channel]] = {}

    def __contains__(self, node: NodeT) -> bool:
        return node in self._channels

    def channel(self, node: NodeT) -> Channel:
        """The least busy connection to a node. Raises `Unreachable` if it has no address."""
        address = self._locate(node)
        if address is None:
            raise Unreachable(f"node {node} is not live")
        channels = self._channels.setdefault(node, [])
        if len(channels) < self._per_node and all(each.in_flight for each in channels):
            on_lost = self._on_lost and partial(self._on_lost, node)
            channels.append(self._dialer.channel(address, on_lost))
            if len(self._channels) > MAX_NODES:
                self.disconnect(next(iter(self._channels)))
        return min(channels, key=lambda each: each.in_flight)

    def disconnect(self, node: NodeT) -> None:
        """Fail the calls in flight to a node. A later call connects again."""
        for channel in self._channels.pop(node, ()):
            channel.close()

    def prune(self) -> list[NodeT]:
        """Disconnect the nodes that have moved or lost their address, and return them.

        Call it when `locate` may have changed, so that no call waits out its time for a dead node.
        """
        stale = [
            node
            for node, channels in self._channels.items()
            if channels[0].address != self._locate(node)
        ]
        for node in stale:
            self.disconnect(node)
        return stale
