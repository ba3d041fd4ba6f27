"""A rate over the last few windows of time, as Kafka measures it for every quota."""

from collections import deque
from typing import NamedTuple


class RateWindows(NamedTuple):
    """How many windows a rate is measured over, and how long each is."""

    number: int
    size_ms: int

    @property
    def least_ms(self) -> int:
        """The time that a rate is averaged over, however new it is: what a burst may use up."""
        return max(1, self.number - 1) * self.size_ms


class SampledRate:
    """Amounts, summed by window. No I/O and no clock: every call brings its time."""

    __slots__ = ("_samples", "total")

    def __init__(self) -> None:
        self.total = 0.0
        self._samples: deque[_RateSample] = deque()

    def record(self, amount: float, now_ms: int, windows: RateWindows) -> None:
        self.expire(now_ms, windows)
        samples = self._samples
        if not samples or now_ms - samples[-1].start_ms >= windows.size_ms:
            samples.append(_RateSample(now_ms))
        samples[-1].amount += amount
        samples[-1].last_ms = now_ms
        self.total += amount

    def excess_ms(self, limit: float, now_ms: int, windows: RateWindows, more: float = 0) -> float:
        """How long a pause brings the rate down to `limit` a second, if `more` came now."""
        self.expire(now_ms, windows)
        elapsed_ms = now_ms - self._samples[0].start_ms if self._samples else 0
        if elapsed_ms < windows.least_ms:
            elapsed_ms = windows.least_ms + elapsed_ms % windows.size_ms
        return max(0.0, 1000 * (self.total + more) / limit - elapsed_ms)

    def expire(self, now_ms: int, windows: RateWindows) -> None:
        samples, cutoff_ms = self._samples, now_ms - windows.number * windows.size_ms
        while samples and samples[0].last_ms <= cutoff_ms:
            samples.popleft()
            self.total = sum(each.amount for each in samples)


class _RateSample:
    __slots__ = ("amount", "last_ms", "start_ms")

    def __init__(self, now_ms: int) -> None:
        self.amount = 0.0
        self.start_ms = self.last_ms = now_ms
