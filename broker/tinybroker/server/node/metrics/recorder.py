"""Counting events as they happen, in plain numbers: a metrics library's locks would cost more."""

from bisect import bisect_left
from collections import Counter, defaultdict

from tinybroker_protocol.codec import Message
from tinybroker_protocol.codec.error_codes import error_finder

BUCKETS_S = [us / 1e6 for us in (100, 250, 500, 1000, 2500, 5000, 10_000, 25_000, 50_000)]
BUCKETS_S += [0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0]


class Histogram:
    __slots__ = ("counts", "sum_s")

    def __init__(self) -> None:
        self.counts = [0] * (len(BUCKETS_S) + 1)
        self.sum_s = 0.0

    def observe(self, seconds: float) -> None:
        self.counts[bisect_left(BUCKETS_S, seconds)] += 1
        self.sum_s += seconds


class MetricsRecorder:
    """The `Meter` of a node that serves metrics."""

    def __init__(self) -> None:
        self.received_bytes = self.sent_bytes = 0
        self.requests: defaultdict[str, Histogram] = defaultdict(Histogram)
        self.errors: Counter[tuple[str, int]] = Counter()
        self.events: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.activities: defaultdict[str, Histogram] = defaultdict(Histogram)

    def answered(self, api: str, response: Message | None, seconds: float) -> None:
        self.requests[api].observe(seconds)
        if response is not None:
            for code in error_finder(type(response))(response):
                self.errors[api, code] += 1

    def count(self, event: str, label: str) -> None:
        self.events[event][label] += 1

    def took(self, activity: str, seconds: float) -> None:
        self.activities[activity].observe(seconds)
