"""Writes that wait for the high watermark."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from tinybroker.ports.clock import Clock, Timer
from tinybroker.ports.tasks import Tasks
from tinybroker_protocol.errors import ErrorCode, KafkaError

# Called once, in the very turn that decides the outcome, so that no later epoch can alter it.
Outcome = Callable[[KafkaError | None], None]


class _DelayedProduce(NamedTuple):
    end_offset: int
    deadline_ms: int
    outcome: Outcome


class ProducePurgatory:
    """One partition's unacknowledged writes, in the order of the log. One timer serves them all."""

    def __init__(self, clock: Clock, tasks: Tasks) -> None:
        self._clock = clock
        self._tasks = tasks
        self._queue: deque[_DelayedProduce] = deque()
        self._timer: Timer | None = None
        self._timer_ms = 0

    def add(self, end_offset: int, timeout_ms: int, outcome: Outcome) -> None:
        deadline_ms = self._clock.monotonic_ms() + timeout_ms
        self._queue.append(_DelayedProduce(end_offset, deadline_ms, outcome))
        if self._timer is None or deadline_ms < self._timer_ms:
            self._arm(deadline_ms)

    def release(self, high_watermark: int) -> None:
        while self._queue and self._queue[0].end_offset <= high_watermark:
            self._queue.popleft().outcome(None)

    def fail(self, error: KafkaError) -> None:
        self._disarm()
        while self._queue:
            self._queue.popleft().outcome(error)

    def _arm(self, deadline_ms: int) -> None:
        self._disarm()
        self._timer_ms = deadline_ms
        delay_ms = max(1, deadline_ms - self._clock.monotonic_ms())
        self._timer = self._tasks.later(delay_ms, self._expire)

    def _disarm(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _expire(self) -> None:
        self._timer = None
        now_ms = self._clock.monotonic_ms()
        expired = [delayed for delayed in self._queue if delayed.deadline_ms <= now_ms]
        self._queue = deque(delayed for delayed in self._queue if delayed.deadline_ms > now_ms)
        if self._queue:
            self._arm(min(delayed.deadline_ms for delayed in self._queue))
        for delayed in expired:
            delayed.outcome(KafkaError(ErrorCode.REQUEST_TIMED_OUT))
