"""Ownership of a node's tasks and timers."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from tinybroker.ports.clock import Clock, Timer
from tinybroker.ports.slices import SliceScheduler, TimeAccount
from tinybroker.ports.timeouts import Timeouts

T = TypeVar("T")


def fail(future: "asyncio.Future[Any]", error: BaseException) -> None:
    """Fail a future unless it is done. Nobody need be waiting for it, or ever look."""
    if not future.done():
        future.set_exception(error)
        future.exception()


def shielded(inner: "asyncio.Future[T]") -> "asyncio.Future[T]":
    """A future that ends as `inner` does, and whose cancellation leaves `inner` alone.

    From Python 3.14 on, `asyncio.shield` logs an error if `inner` fails after such a cancellation.
    """
    if inner.done():
        return inner
    outer: asyncio.Future[T] = inner.get_loop().create_future()

    def relay(_: object) -> None:
        error = None if inner.cancelled() else inner.exception()
        if inner.cancelled() or outer.cancelled():
            outer.cancel()
        elif error is not None:
            fail(outer, error)
        else:
            outer.set_result(inner.result())

    inner.add_done_callback(relay)
    return outer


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
        self.slices = SliceScheduler(self.soon, clock.precise_s)
        self.timeouts = Timeouts(clock.monotonic_ms, self.later)

    def spawn(self, coroutine: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        task = self._loop.create_task(coroutine)
        self._running[task] = None
        task.add_done_callback(self._finished)
        if self._cancelled:
            task.cancel()
        return task

    def spawn_sliced(
        self, coroutine: Coroutine[Any, Any, T], account: TimeAccount | None = None
    ) -> "asyncio.Task[T]":
        """A task that shares the loop, and may `pause`: see `SliceScheduler.run`."""

        async def run() -> T:
            return await self.slices.run(coroutine, account)

        task = self.spawn(run())
        task.add_done_callback(lambda _: coroutine.close())  # cancelled, it may never have started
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
        self.timeouts.clear()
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
