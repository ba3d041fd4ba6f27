"""Waiting for state to change, without polling."""

import asyncio
from collections.abc import Callable

from tinybroker.ports.clock import Clock

_LONG_WAIT_MS = 3_600_000


class Signal:
    """Its owner calls `notify` after each change; others wait for a condition on that state."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._next: asyncio.Future[None] | None = None

    def notify(self) -> None:
        if self._next is not None:
            self._next.set_result(None)
            self._next = None

    async def wait(self, timeout_ms: float = _LONG_WAIT_MS) -> bool:
        """Wait for the next `notify`; False if the time ran out first."""
        if self._next is None:
            self._next = asyncio.get_running_loop().create_future()
        return await self._clock.wait(self._next, timeout_ms)

    async def until(self, condition: Callable[[], object], timeout_ms: float | None = None) -> bool:
        """Wait until `condition()` is true; False if the time ran out first."""
        started_ms = self._clock.monotonic_ms()
        while not condition():
            if timeout_ms is None:
                await self.wait()
                continue
            left_ms = started_ms + timeout_ms - self._clock.monotonic_ms()
            if left_ms <= 0:
                return False
            await self.wait(left_ms)
        return True
