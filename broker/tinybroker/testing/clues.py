"""What clients' requests give away about why a test may fail."""

from collections import Counter
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")

Reading = tuple[str, str, int]  # a client id, a topic and a partition

_MAX_ENTRIES = 10_000


class Clues:
    """Each table keeps its first entries only, since the cause of a failure tends to come early."""

    def __init__(self) -> None:
        self.requests: Counter[tuple[str, str]] = Counter()  # by client id and API
        self.errors: Counter[tuple[str, str, str]] = Counter()  # by client id, API and error
        self.absent: dict[str, bool] = {}  # topics asked for in vain, and if asking creates them
        self.told_end: dict[Reading, int] = {}
        self.lowest_fetched: dict[Reading, int] = {}

    def requested(self, client_id: str, api: str) -> None:
        _put(self.requests, (client_id, api), self.requests[client_id, api] + 1)

    def refused(self, client_id: str, api: str, error: str) -> None:
        _put(self.errors, (client_id, api, error), self.errors[client_id, api, error] + 1)

    def missed(self, topic: str, creates: bool) -> None:
        _put(self.absent, topic, creates or self.absent.get(topic, False))

    def ended(self, reading: Reading, offset: int) -> None:
        """A client that has read none of a partition was told where it ends."""
        if reading not in self.lowest_fetched:
            _put(self.told_end, reading, offset)

    def fetched(self, reading: Reading, offset: int) -> None:
        _put(self.lowest_fetched, reading, min(offset, self.lowest_fetched.get(reading, offset)))


def _put(table: dict[K, V], key: K, value: V) -> None:
    if key in table or len(table) < _MAX_ENTRIES:
        table[key] = value
