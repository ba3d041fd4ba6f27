"""A group's time-outs, behind one timer."""

import heapq
from enum import IntEnum, auto

# Of members whose deadline has passed.
RETRY_REMOVAL_MS = 1000
REMOVALS_PER_EVENT = 20  # each is a write. The group's timer fires again for the rest.

_SPARE_ENTRIES = 16


class Timeout(IntEnum):
    """What a deadline is for."""

    SESSION = auto()  # for a member's next sign of life
    JOIN = auto()
    SYNC = auto()
    REVOCATION = auto()


class Deadlines:
    """Deadlines of the whole group, or of one member. Putting one off takes constant time."""

    __slots__ = ("_deadlines_ms", "_queue")

    def __init__(self) -> None:
        self._deadlines_ms: dict[tuple[Timeout, str], int] = {}
        # A heap with an entry at or before each deadline. Those that are out of date go lazily.
        self._queue: list[tuple[int, tuple[Timeout, str]]] = []

    @property
    def next_ms(self) -> int | None:
        """Nothing is due before this."""
        return self._queue[0][0] if self._deadlines_ms else None

    def set(self, timeout: Timeout, deadline_ms: int, member_id: str = "") -> None:
        key = timeout, member_id
        former_ms = self._deadlines_ms.get(key)
        self._deadlines_ms[key] = deadline_ms
        if len(self._queue) > 2 * len(self._deadlines_ms) + _SPARE_ENTRIES:
            self._queue = sorted((at_ms, each) for each, at_ms in self._deadlines_ms.items())
        elif former_ms is None or deadline_ms < former_ms:
            heapq.heappush(self._queue, (deadline_ms, key))

    def has(self, timeout: Timeout, member_id: str = "") -> bool:
        return (timeout, member_id) in self._deadlines_ms

    def cancel(self, timeout: Timeout, member_id: str = "") -> None:
        self._deadlines_ms.pop((timeout, member_id), None)

    def forget(self, member_id: str) -> None:
        for timeout in Timeout:
            self.cancel(timeout, member_id)

    def pop_due(self, now_ms: int) -> tuple[Timeout, str] | None:
        """Take the most overdue one. Acting on it may cancel others, so they come one by one."""
        while self._queue and self._queue[0][0] <= now_ms:
            queued_ms, key = heapq.heappop(self._queue)
            deadline_ms = self._deadlines_ms.get(key)
            if deadline_ms == queued_ms:
                del self._deadlines_ms[key]
                return key
            if deadline_ms is not None:
                heapq.heappush(self._queue, (deadline_ms, key))
        return None
