"""A bound on the bytes that all connections hold: requests not yet done, responses not yet sent."""

import asyncio
from collections.abc import Callable
from typing import Any, Protocol

from tinybroker.config.broker import BrokerConfig

_LEAST_FETCH_BYTES = 64 << 10
_LEAST_FOR_NODES_BYTES = 64 << 20  # several followers' fetches, however small the budget
LARGE_RESPONSE_BYTES = 8 << 20
_USUAL_BATCH_BYTES = 2 << 20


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

    def beyond_largest(self) -> int:
        return self.total - max(self.sizes.values(), default=0)


def _nodes_share(limit: int) -> int:
    return max(limit // 2, _LEAST_FOR_NODES_BYTES)


class Buffers:
    """The bytes that each connection holds, which together stay within `max.buffered.bytes`.

    A connection that holds nothing has no entry, so a request answered at once costs nothing.
    Room is made in the largest pile, so clients that never read cannot push out one that writes.

    A large response takes a while to read. So it is not dropped to make room: while such responses
    fill half the budget, the next large batch waits. What they take beyond that half is extra.
    """

    def __init__(self, config: Callable[[], BrokerConfig]) -> None:
        self.total = 0
        self.unread = Pile("it does not read its responses")
        self.large = Pile("too many large responses are being read")
        self.unfinished = Pile("its request is unfinished")
        self.waiting = Pile("its requests are waiting")
        self.abandoned = Pile("its client has hung up")
        self.of_nodes = Pile("other nodes hold more than their half")
        self._config = config
        self._piles: dict[Holder, Pile] = {}

    def fetch_room(self) -> int:
        """How many bytes of records a client's next Fetch answer may carry."""
        return max(_LEAST_FETCH_BYTES, (self._config().max_buffered_bytes - self.total) // 2)

    def largest_batch(self, *, for_node: bool = False) -> int | None:
        """The most that a first batch may take beyond that room. None is any size."""
        if not self.total:
            return None
        limit = self._config().max_buffered_bytes
        if for_node:
            has_room = self.of_nodes.total <= _nodes_share(limit)
        else:
            has_room = self.large.total <= limit // 2
        return None if has_room else max(self.fetch_room(), _USUAL_BATCH_BYTES)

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
        nodes, large = self.of_nodes, self.large
        if self.abandoned.sizes and len(self._piles) > 1:
            return self.abandoned
        if large.total > limit and large.beyond_largest() > limit:  # not all are fetches
            return large
        if nodes.total > _nodes_share(limit) and nodes.beyond_largest() > _nodes_share(limit):
            return nodes
        if self.total - sum(max(0, pile.total - limit // 2) for pile in (nodes, large)) <= limit:
            return None
        if len(self._piles) - len(nodes.sizes) - len(large.sizes) > 1:
            return max(self.unread, self.unfinished, self.waiting, key=lambda each: each.total)
        return None


class AbandonedRequest:
    """Holds the bytes of a request that is still being served after its connection has ended."""

    def __init__(self, buffers: Buffers, serving: "asyncio.Task[Any]") -> None:
        self._buffers = buffers
        self._serving = serving
        serving.add_done_callback(lambda _: buffers.release(self))

    def drop(self, limit: str, reason: str) -> None:
        self._serving.cancel()
        self._buffers.release(self)
