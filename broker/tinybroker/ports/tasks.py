"""Ownership of a node's tasks and timers."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from tinybroker.ports.clock import Clock, Timer

T = TypeVar("T")


class Tasks:
    """Every task and timer of one node. An exception that escapes one is a broken invariant.

    It goes to `on_crash`, which stops the node. After `cancel_all`, nothing more runs.
    """

    def __init__(self, clock: Clock, on_crash: Callable[[BaseException], None]) -> None:
        self._clock = clock
        self._loop = asyncio.get_running_loop()
        self._running: dict[asyncio.Task[Any], None] = {}  # ordered, so that a seed replays
        self._cancelled = False
        self.crash = on_crash

    def spawn(self, coroutine: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        task = self._loop.create_task(coroutine)
        self._running[task] = None
        task.add_done_callback(self._finished)
        if self._cancelled:
            task.cancel()
        return task

    def soon(self, callback: Callable[[], object]) -> None:
        """Run `callback` after everything that is ready in this turn of the loop."""
        self._loop.call_soon(self._run, callback)

    def later(self, delay_ms: float, callback: Callable[[], object]) -> Timer:
        return self._clock.call_later(delay_ms, lambda: self._run(callback))

    def every(
        self, interval_ms: Callable[[], float], work: Callable[[], Awaitable[object] | None]
    ) -> "asyncio.Task[None]":
        """Do `work` after each interval. The interval is asked anew, since settings change."""

        async def repeat() -> None:
            while True:
                await self._clock.sleep(interval_ms())
                pending = work()
                if pending is not None:
                    await pending

        return self.spawn(repeat())

    def cancel_all(self) -> None:
        self._cancelled = True
        for task in self._running:
            task.cancel()

    async def join(self) -> None:
        """Wait until every task has ended."""
        while self._running:
            await asyncio.wait(list(self._running))

    def _run(self, callback: Callable[[], object]) -> None:
        if self._cancelled:
            return
        try:
            callback()
        except Exception as error:
            self.crash(error)

    def _finished(self, task: "asyncio.Task[Any]") -> None:
        del self._running[task]
        error = None if task.cancelled() else task.exception()
        if error is not None and not self._cancelled:
            self.crash(error)
