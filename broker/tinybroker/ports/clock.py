"""Time and timers."""

import asyncio
from collections.abc import Callable
from typing import Protocol, TypeVar

from tinybroker import real_time

T = TypeVar("T")


class Timer(Protocol):
    def cancel(self) -> None: ...


class Clock:
    """The running loop's timers and the machine's calendar. Tests subclass it."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        # For timing work within one turn of the loop, during which uvloop's time stands still.
        on_uvloop = type(self._loop).__module__ in ("uvloop", "winloop")
        self.precise_s: Callable[[], float] = real_time.monotonic if on_uvloop else self._loop.time

    def monotonic_ms(self) -> int:
        """For deadlines, heartbeats and elections."""
        return int(self._loop.time() * 1000)

    def wall_ms(self) -> int:
        """Milliseconds since the Unix epoch, for timestamps that are stored."""
        return real_time.wall_ms()

    def age_ms(self, timestamp_ms: int, written_ms: int | None = None) -> int:
        """How old a stored timestamp is. All retention and expiry must ask here.

        A test's clock adds the time that it skipped after `written_ms`, the moment at which the
        broker stored the timestamp (by default the timestamp itself).
        """
        return self.wall_ms() - timestamp_ms

    def call_later(self, delay_ms: float, callback: Callable[[], object]) -> Timer:
        return self._loop.call_later(delay_ms / 1000, callback)

    async def sleep(self, delay_ms: float) -> None:
        await self.wait(self._loop.create_future(), delay_ms)

    async def wait(self, future: "asyncio.Future[T]", timeout_ms: float) -> bool:
        """Wait until `future` is done or the time is up, and say whether it is done.

        The future is left as it is: neither a time-out nor a cancellation reaches it.
        """
        if future.done():
            return True
        woken: asyncio.Future[None] = self._loop.create_future()

        def wake(_: object = None) -> None:
            if not woken.done():
                woken.set_result(None)

        timer = self.call_later(timeout_ms, wake)
        future.add_done_callback(wake)
        try:
            await woken
        finally:
            timer.cancel()
            future.remove_done_callback(wake)
        return future.done()
