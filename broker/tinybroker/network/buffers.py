"""A bound on the bytes that all connections hold: requests not yet done, responses not yet sent."""

from collections.abc import Callable
from typing import Protocol

from tinybroker.config.broker import BrokerConfig

_LEAST_FETCH_BYTES = 64 << 10


class Holder(Protocol):
    is_node: bool

    def drop(self, limit: str, reason: str) -> None:
        """End the connection, which releases what it holds."""


class Buffers:
    """A connection that holds nothing has no entry, so a request answered at once costs nothing."""

    def __init__(self, config: Callable[[], BrokerConfig]) -> None:
        self.total = 0
        self._config = config
        self._holders: dict[Holder, int] = {}  # longest without progress first

    def fetch_room(self) -> int:
        """How many bytes of records a client's next Fetch answer may carry."""
        return max(_LEAST_FETCH_BYTES, (self._config().max_buffered_bytes - self.total) // 2)

    def hold(self, holder: Holder, size: int, *, progressed: bool) -> None:
        holders = self._holders
        self.total += size - holders.get(holder, 0)
        if progressed or not size:
            holders.pop(holder, None)
        if not size:
            return
        holders[holder] = size
        limit = self._config().max_buffered_bytes
        # The last holder stays, so that a request or a batch above the limit can still get through.
        while self.total > limit and len(holders) > 1:
            stalest = next((each for each in holders if not each.is_node), None)
            if stalest is None:
                return
            stalest.drop(
                "max.buffered.bytes",
                f"connections hold over {limit} bytes, and this one, with {holders[stalest]},"
                " has gone longest without progress",
            )
