"""The fake clock, for unit tests and the simulator alike."""

import asyncio
import heapq
import itertools

from tinybroker.ports.clock import Clock

START_MS = 1_800_000_000_000  # the date at which every fake clock starts


class FakeClock(Clock):
    """A clock that reads a timeline. It is made on a running loop, as a real one is.

    By default the timeline is its own, and moves only in `advance`. The simulator gives its loop
    as the timeline of every node's clock. Changing `skew_ms` moves the date and fires no timer.
    """

    def __init__(self, timeline=None, *, skew_ms=0):
        super().__init__()
        self.timeline = timeline or ManualTimeline()
        self.skew_ms = skew_ms

    def monotonic_ms(self):
        return int(self.timeline.now_ms)

    def wall_ms(self):
        return START_MS + self.skew_ms + self.monotonic_ms()

    def call_later(self, delay_ms, callback):
        return self.timeline.after(delay_ms, callback)

    def advance(self, duration_ms, run=lambda callback: callback()):
        """Let time pass, and give `run` the callback of each timer at the moment it is due."""
        for callback in self.timeline.due_within(duration_ms):
            run(callback)

    def suspend(self, duration_ms):
        """Let time pass as it does for a stopped process, whose timers then fire late."""
        self.timeline.now_ms += duration_ms


class ManualTimeline:
    """The present time and the timers ahead. Timers of one moment fire in the order set."""

    def __init__(self):
        self.now_ms = 0
        self._timers = []
        self._order = itertools.count()

    def after(self, delay_ms, callback):
        if delay_ms <= 0:  # due already, so it waits for no `advance`
            return asyncio.get_running_loop().call_soon(callback)
        timer = _ManualTimer(callback)
        heapq.heappush(self._timers, (self.now_ms + delay_ms, next(self._order), timer))
        return timer

    def due_within(self, duration_ms):
        """Step from timer to timer, those set on the way included, and yield their callbacks."""
        end_ms = self.now_ms + duration_ms
        while self._timers and self._timers[0][0] <= end_ms:
            due_ms, _, timer = heapq.heappop(self._timers)
            self.now_ms = max(self.now_ms, due_ms)
            if timer.callback:
                yield timer.callback
        self.now_ms = end_ms


class _ManualTimer:
    def __init__(self, callback):
        self.callback = callback

    def cancel(self):
        self.callback = None
