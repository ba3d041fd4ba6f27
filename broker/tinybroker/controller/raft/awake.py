"""Time as a failure detector should count it."""

from tinybroker.ports.clock import Clock
from tinybroker.ports.tasks import Tasks

_TICK_MS = 100
_LONGEST_STEP_MS = 125


class AwakeClock:
    """Monotonic time, less the stretches in which this process did not run.

    While a node is suspended or starved it cannot hear its peers, so that time says nothing of
    their health. The clock is read at every tick; a longer gap between readings was a stall.
    """

    def __init__(self, clock: Clock, tasks: Tasks) -> None:
        self._clock = clock
        self._tasks = tasks
        self._read_at_ms = self._now_ms = clock.monotonic_ms()
        self._tick()

    def now_ms(self) -> int:
        monotonic_ms = self._clock.monotonic_ms()
        self._now_ms += min(monotonic_ms - self._read_at_ms, _LONGEST_STEP_MS)
        self._read_at_ms = monotonic_ms
        return self._now_ms

    def _tick(self) -> None:
        self.now_ms()
        self._tasks.later(_TICK_MS, self._tick)
