"""Counting events as they happen, in plain numbers: a metrics library's locks would cost more."""

from bisect import bisect_left
from collections import Counter, defaultdict
from functools import cache

from tinybroker_protocol.codec import Message
from tinybroker_protocol.codec.structure import Structure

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


class Recorder:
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
            codes: set[int] = set()
            _find_errors(response, codes)
            for code in codes:
                self.errors[api, code] += 1

    def count(self, event: str, label: str) -> None:
        self.events[event][label] += 1

    def took(self, activity: str, seconds: float) -> None:
        self.activities[activity].observe(seconds)


def _find_errors(part: Structure, codes: set[int]) -> None:
    own, nested = _places(type(part))
    for name in own:
        if code := getattr(part, name):
            codes.add(code)
    for name in nested:
        for each in getattr(part, name) or ():
            _find_errors(each, codes)


@cache
def _places(kind: type[Structure]) -> tuple[list[str], list[str]]:
    """The fields that are error codes, and the arrays that have some further down."""
    own = [field.name for field in kind.FIELDS if field.name.endswith("error_code")]
    arrays = [field for field in kind.FIELDS if field.is_array and not isinstance(field.kind, str)]
    return own, [field.name for field in arrays if any(_places(field.kind))]
