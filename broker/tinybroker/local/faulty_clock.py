"""The clock and the threads of a node that can be paused, and whose records can be aged."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from tinybroker.local.conditions import FaultState
from tinybroker.ports.clock import Clock, Timer
from tinybroker.ports.workers import Workers

T = TypeVar("T")


class FaultyClock(Clock):
    """Its timers wait while the node is paused, and its ages include the skips in time."""

    def __init__(self, faults: FaultState) -> None:
        super().__init__()
        self._faults = faults

    def age_ms(self, timestamp_ms: int, written_ms: int | None = None) -> int:
        written_ms = timestamp_ms if written_ms is None else written_ms
        skips = self._faults.conditions.skips
        return super().age_ms(timestamp_ms) + sum(s.by_ms for s in skips if written_ms <= s.at_ms)

    def call_later(self, delay_ms: float, callback: Callable[[], object]) -> Timer:
        timer = _HeldTimer(self._faults, callback)
        timer.inner = self._loop.call_later(delay_ms / 1000, timer.fire)
        return timer


class _HeldTimer:
    __slots__ = ("_callback", "_faults", "inner")

    def __init__(self, faults: FaultState, callback: Callable[[], object]) -> None:
        self._faults = faults
        self._callback: Callable[[], object] | None = callback
        self.inner: Timer

    def fire(self) -> None:
        if self._callback is None:
            return
        if self._faults.conditions.paused:
            self._faults.hold(self.fire)
        else:
            callback, self._callback = self._callback, None
            callback()

    def cancel(self) -> None:
        self._callback = None
        self.inner.cancel()


class PausableWorkers:
    """Threads whose results wait while the node is paused."""

    def __init__(self, faults: FaultState, workers: Workers) -> None:
        self._faults = faults
        self._workers = workers

    async def run(self, work: Callable[[], T]) -> T:
        return await self._once_awake(self._workers.run(work))

    async def run_isolated(self, work: Callable[[], T]) -> T:
        return await self._once_awake(self._workers.run_isolated(work))

    async def _once_awake(self, work: Awaitable[T]) -> T:
        try:
            result = await work
        except Exception:
            await self._faults.awake()
            raise
        await self._faults.awake()
        return result

    def close(self) -> None:
        self._workers.close()
