"""Time-outs that seldom expire, such as a request's. They share one timer of the loop.

A timer of the loop's own costs more to set and cancel than a small request does to serve.
"""

from collections.abc import Callable
from heapq import heapify, heappop, heappush

from tinybroker.ports.clock import Timer

_CANCELLED_KEPT = 64  # or as many as are pending, if that is more


class SharedTimer:
    """A `Timer`."""

    def __init__(self, owner: "Timeouts", callback: Callable[[], object]) -> None:
        self.callback: Callable[[], object] | None = callback
        self._owner = owner

    def cancel(self) -> None:
        if self.callback is not None:
            self.callback = None
            self._owner.note_cancelled()


class Timeouts:
    """They expire in the order of their deadlines, and where those are equal, of their setting."""

    def __init__(
        self, now_ms: Callable[[], int], later: Callable[[float, Callable[[], object]], Timer]
    ) -> None:
        self._now_ms = now_ms
        self._later = later
        self._heap: list[tuple[float, int, SharedTimer]] = []
        self._added = self._cancelled = 0
        self._timer: Timer | None = None
        self._timer_ms = 0.0

    def add(self, delay_ms: float, callback: Callable[[], object]) -> SharedTimer:
        timeout, deadline_ms = SharedTimer(self, callback), self._now_ms() + delay_ms
        self._added += 1
        heappush(self._heap, (deadline_ms, self._added, timeout))
        if self._timer is None or deadline_ms < self._timer_ms:
            self._set_timer(deadline_ms)
        return timeout

    def note_cancelled(self) -> None:
        self._cancelled += 1
        if self._cancelled > _CANCELLED_KEPT and 2 * self._cancelled > len(self._heap):
            self._heap = [entry for entry in self._heap if entry[2].callback is not None]
            self._cancelled = 0
            heapify(self._heap)

    def clear(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._heap, self._timer = [], None

    def _set_timer(self, deadline_ms: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer_ms = deadline_ms
        self._timer = self._later(max(0.0, deadline_ms - self._now_ms()), self._expire)

    def _expire(self) -> None:
        now_ms = max(self._timer_ms, float(self._now_ms()))
        while self._heap:
            deadline_ms, _, timeout = self._heap[0]
            callback = timeout.callback
            if callback is not None and deadline_ms > now_ms:
                self._set_timer(deadline_ms)
                return
            heappop(self._heap)
            if callback is None:
                self._cancelled -= 1
            else:
                timeout.callback = None
                callback()
        self._timer = None
