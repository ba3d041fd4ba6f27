"""Sharing the event loop among connections, so that timers and other nodes are never starved."""

from collections import deque
from collections.abc import Callable

from tinybroker.ports.tasks import Tasks

SLICE_S = 0.010
_CONTENDED_TURN_S = 0.0005
_LIGHT_TURN_S = 0.001


class FairScheduler:
    """Clients' requests run as they arrive until they have used up a slice of time.

    Then connections queue, and each round of the loop serves one more slice. One whose last turn
    was short and left no backlog does not wait behind those that always have work.
    """

    def __init__(self, tasks: Tasks, now: Callable[[], float]) -> None:
        self.left_s = SLICE_S  # for the next turn, which subtracts what it takes
        self.tasks = tasks
        self.now = now
        self._light: deque[Callable[[], object]] = deque()
        self._heavy: deque[Callable[[], object]] = deque()
        self._round_due = False

    def queue(self, turn: Callable[[], object], *, heavy: bool) -> None:
        (self._heavy if heavy else self._light).append(turn)
        if not self._round_due:
            self._round_due = True
            self.tasks.soon(self._round)

    def _round(self) -> None:
        light, heavy = self._light, self._heavy
        turn_s = max(_CONTENDED_TURN_S, SLICE_S / (len(light) + len(heavy)))
        self._serve(light, SLICE_S / 2 if heavy else SLICE_S, turn_s)
        self._serve(heavy, SLICE_S / 2 if light else SLICE_S, turn_s)
        self._round_due = bool(light or heavy)
        self.left_s = 0.0 if self._round_due else SLICE_S
        if self._round_due:
            self.tasks.soon(self._round)

    def _serve(self, queue: deque[Callable[[], object]], for_s: float, turn_s: float) -> None:
        until = self.now() + for_s
        for _ in range(len(queue)):
            self.left_s = turn_s
            queue.popleft()()
            if self.now() >= until:
                return


class TurnTaker:
    """One connection's use of the scheduler. It has at most one turn queued."""

    def __init__(self, scheduler: FairScheduler, on_turn: Callable[[], object]) -> None:
        self.scheduled = False
        self.privileged = False  # another node's connection never queues behind clients
        self.active_s = scheduler.now()  # when it last had something to do
        self.spent_s = 0.0  # in all its turns, unless it is privileged
        self._scheduler = scheduler
        self._on_turn = on_turn
        self._heavy = False

    def take(self, work: Callable[[float, float], object]) -> bool:
        """Call `work` with the time and its deadline, or else schedule a turn and return False."""
        scheduler = self._scheduler
        started_s = self.active_s = scheduler.now()
        allowed_s = SLICE_S if self.privileged else scheduler.left_s
        if allowed_s <= 0 or self.scheduled:
            self.schedule()
            return False
        work(started_s, started_s + allowed_s)
        if not self.privileged:
            took_s = scheduler.now() - started_s
            scheduler.left_s -= took_s
            self.spent_s += took_s
            self._heavy = took_s > _LIGHT_TURN_S
        return True

    def schedule(self, *, backlog: bool = False) -> None:
        if self.scheduled:
            return
        self.scheduled = True
        if self.privileged:
            self._scheduler.tasks.soon(self._turn_came)
        else:
            self._scheduler.queue(self._turn_came, heavy=backlog or self._heavy)

    def _turn_came(self) -> None:
        self.scheduled = False
        self._on_turn()
