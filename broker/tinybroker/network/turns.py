"""Sharing the event loop among connections, so that timers and other nodes are never starved."""

from collections import deque
from collections.abc import Callable

from tinybroker.ports.tasks import Tasks

SLICE_S = 0.010
_CONTENDED_TURN_S = 0.0005


class Turns:
    """Clients' requests run as they arrive until they have used up a slice of time.

    Then connections queue, and each round of the loop serves one more slice. One whose last turn
    was short and left no backlog does not wait behind those that always have work.
    """

    __slots__ = ("_heavy", "_light", "_now", "_round_due", "_tasks", "left_s")

    def __init__(self, tasks: Tasks, now: Callable[[], float]) -> None:
        self.left_s = SLICE_S  # for the next turn, which subtracts what it takes
        self._tasks = tasks
        self._now = now
        self._light: deque[Callable[[], object]] = deque()
        self._heavy: deque[Callable[[], object]] = deque()
        self._round_due = False

    def queue(self, turn: Callable[[], object], *, heavy: bool) -> None:
        (self._heavy if heavy else self._light).append(turn)
        if not self._round_due:
            self._round_due = True
            self._tasks.soon(self._round)

    def _round(self) -> None:
        light, heavy = self._light, self._heavy
        turn_s = max(_CONTENDED_TURN_S, SLICE_S / (len(light) + len(heavy)))
        self._serve(light, SLICE_S / 2 if heavy else SLICE_S, turn_s)
        self._serve(heavy, SLICE_S / 2 if light else SLICE_S, turn_s)
        self._round_due = bool(light or heavy)
        self.left_s = 0.0 if self._round_due else SLICE_S
        if self._round_due:
            self._tasks.soon(self._round)

    def _serve(self, queue: deque[Callable[[], object]], for_s: float, turn_s: float) -> None:
        until = self._now() + for_s
        for _ in range(len(queue)):
            self.left_s = turn_s
            queue.popleft()()
            if self._now() >= until:
                return
