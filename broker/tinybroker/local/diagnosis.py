"""What clients' requests give away about why a test may fail."""

from collections import Counter
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")

ClientPartition = tuple[str, str, int]  # a client id, a topic and a partition

_MAX_ENTRIES = 10_000


class ClientActivity:
    """What each client has asked for and been told.

    Each table keeps its first entries only, since the cause of a failure tends to come early.
    """

    def __init__(self) -> None:
        self.requests: Counter[tuple[str, str]] = Counter()  # by client id and API
        self.errors: Counter[tuple[str, str, str]] = Counter()  # by client id, API and error
        self.topics: dict[str, None] = {}  # those that any request has named
        self.absent: dict[str, bool] = {}  # topics asked for in vain, and if asking creates them
        self.told_end: dict[ClientPartition, int] = {}
        self.lowest_fetched: dict[ClientPartition, int] = {}
        self.lowest_acquired: dict[tuple[str, str, int], int] = {}  # by share group and partition
        self.refused_schemas: dict[str, str] = {}  # the registry's latest reason, by subject

    def requested(self, client_id: str, api: str, topics: list[str]) -> None:
        for topic in topics:
            _put(self.topics, topic, None)
        _put(self.requests, (client_id, api), self.requests[client_id, api] + 1)

    def refused(self, client_id: str, api: str, error: str) -> None:
        _put(self.errors, (client_id, api, error), self.errors[client_id, api, error] + 1)

    def schema_refused(self, subject: str, reason: str) -> None:
        _put(self.refused_schemas, subject, reason)

    def missed(self, topic: str, creates: bool) -> None:
        _put(self.absent, topic, creates or self.absent.get(topic, False))

    def listed_end(self, place: ClientPartition, offset: int) -> None:
        """A client that has read none of a partition was told where it ends."""
        if place not in self.lowest_fetched:
            _put(self.told_end, place, offset)

    def fetched(self, place: ClientPartition, offset: int) -> None:
        _put(self.lowest_fetched, place, min(offset, self.lowest_fetched.get(place, offset)))

    def acquired(self, place: tuple[str, str, int], offset: int) -> None:
        _put(self.lowest_acquired, place, min(offset, self.lowest_acquired.get(place, offset)))


def _put(table: dict[K, V], key: K, value: V) -> None:
    if key in table or len(table) < _MAX_ENTRIES:
        table[key] = value
