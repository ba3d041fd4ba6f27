"""The clock and the threads of a node that can be paused, and whose records can be aged."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from tinybroker.ports.clock import Clock, Timer
from tinybroker.ports.workers import Workers
from tinybroker.testing.conditions import Conditions

T = TypeVar("T")


class Machine:
    """The conditions in force, and what waits for them to change.

    A node runs only when a timer, a socket or a thread wakes it. Holding those back pauses it.
    """

    def __init__(self, conditions: Conditions) -> None:
        self.conditions = conditions
        self._held: dict[Callable[[], object], None] = {}

    def apply(self, conditions: Conditions) -> None:
        self.conditions = conditions
        held, self._held = self._held, {}
        for retry in held:
            retry()

    def hold(self, retry: Callable[[], object]) -> None:
        """Call `retry` once, at the next change."""
        self._held[retry] = None

    def drop(self, retry: Callable[[], object]) -> None:
        self._held.pop(retry, None)

    async def until(self, allowed: Callable[[Conditions], bool]) -> None:
        while not allowed(self.conditions):
            changed = asyncio.Event()
            self.hold(changed.set)
            try:
                await changed.wait()
            finally:
                self.drop(changed.set)

    async def awake(self) -> None:
        await self.until(lambda conditions: not conditions.paused)


class MovableClock(Clock):
    def __init__(self, machine: Machine) -> None:
        super().__init__()
        self._machine = machine

    def age_ms(self, timestamp_ms: int, written_ms: int | None = None) -> int:
        written_ms = timestamp_ms if written_ms is None else written_ms
        skips = self._machine.conditions.skips
        return super().age_ms(timestamp_ms) + sum(s.by_ms for s in skips if written_ms <= s.at_ms)

    def call_later(self, delay_ms: float, callback: Callable[[], object]) -> Timer:
        timer = _HeldTimer(self._machine, callback)
        timer.inner = super().call_later(delay_ms, timer.fire)
        return timer


class _HeldTimer:
    __slots__ = ("_callback", "_machine", "inner")

    def __init__(self, machine: Machine, callback: Callable[[], object]) -> None:
        self._machine = machine
        self._callback: Callable[[], object] | None = callback
        self.inner: Timer

    def fire(self) -> None:
        if self._callback is None:
            return
        if self._machine.conditions.paused:
            self._machine.hold(self.fire)
        else:
            callback, self._callback = self._callback, None
            callback()

    def cancel(self) -> None:
        self._callback = None
        self.inner.cancel()


class PausableWorkers:
    def __init__(self, machine: Machine, workers: Workers) -> None:
        self._machine = machine
        self._workers = workers

    async def run(self, work: Callable[[], T]) -> T:
        try:
            result = await self._workers.run(work)
        except Exception:
            await self._machine.awake()
            raise
        await self._machine.awake()
        return result

    def close(self) -> None:
        self._workers.close()
