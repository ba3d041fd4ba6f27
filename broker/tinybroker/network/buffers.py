"""A bound on the bytes that all connections hold: requests not yet done, responses not yet sent."""

from collections.abc import Callable
from typing import Protocol

from tinybroker.config.broker import BrokerConfig

_LEAST_FETCH_BYTES = 64 << 10
_LEAST_FOR_NODES_BYTES = 64 << 20  # several followers' fetches, however small the budget


class Holder(Protocol):
    def drop(self, limit: str, reason: str) -> None:
        """End the connection, which releases what it holds."""


class Pile:
    """The connections that hold bytes for one reason, the longest without progress first."""

    __slots__ = ("reason", "sizes", "total")

    def __init__(self, reason: str) -> None:
        self.reason = reason
        self.sizes: dict[Holder, int] = {}
        self.total = 0


class Buffers:
    """A connection that holds nothing has no entry, so a request answered at once costs nothing.

    Room is made in the largest pile, so clients that never read cannot push out one that writes.
    """

    def __init__(self, config: Callable[[], BrokerConfig]) -> None:
        self.total = 0
        self.unread = Pile("it does not read its responses")
        self.unfinished = Pile("its request is unfinished")
        self.waiting = Pile("its requests are waiting")
        self.of_nodes = Pile("other nodes hold more than their half")
        self._config = config
        self._piles: dict[Holder, Pile] = {}

    def fetch_room(self) -> int:
        """How many bytes of records a client's next Fetch answer may carry."""
        return max(_LEAST_FETCH_BYTES, (self._config().max_buffered_bytes - self.total) // 2)

    def hold(self, holder: Holder, size: int, pile: Pile, *, progressed: bool) -> None:
        if progressed or not size or self._piles.get(holder) is not pile:
            self.release(holder)
        if size:
            growth = size - pile.sizes.get(holder, 0)
            self._piles[holder], pile.sizes[holder] = pile, size
            pile.total += growth
            self.total += growth
            if self.total > (limit := self._config().max_buffered_bytes):
                self._make_room(limit)

    def release(self, holder: Holder) -> None:
        if (pile := self._piles.pop(holder, None)) is not None:
            size = pile.sizes.pop(holder)
            pile.total -= size
            self.total -= size

    def _make_room(self, limit: int) -> None:
        while self.total > limit and (pile := self._pile_to_shrink(limit)) is not None:
            stalest, size = next(iter(pile.sizes.items()))
            reason = f"{pile.reason}, and it holds {size} of the {limit} bytes that all share"
            stalest.drop("max.buffered.bytes", reason)

    def _pile_to_shrink(self, limit: int) -> Pile | None:
        """The last client and node stay, so that a request or a batch above the limit gets through.

        Nodes have a bound too, since without authentication anyone can pass for one.
        """
        nodes = self.of_nodes
        if len(nodes.sizes) > 1 and nodes.total > max(limit // 2, _LEAST_FOR_NODES_BYTES):
            return nodes
        if len(self._piles) - len(nodes.sizes) > 1:
            return max(self.unread, self.unfinished, self.waiting, key=lambda each: each.total)
        return None
