"""What a test has done to a node's surroundings."""

from typing import NamedTuple


class Rule(NamedTuple):
    """Which requests a fault applies to, and what it does: fail, delay or drop the response."""

    id: int
    api: str
    topic: str | None
    client_id: str | None
    error_code: int | None = None
    delay_ms: float | None = None

    def matches(self, api: str, client_id: str, topics: tuple[str, ...]) -> bool:
        return (
            api == self.api
            and self.client_id in (None, client_id)
            and (self.topic is None or self.topic in topics)
        )


class Skip(NamedTuple):
    """Whatever was written up to the wall time `at_ms` is older by `by_ms`."""

    at_ms: int
    by_ms: int


class Conditions(NamedTuple):
    """Sent whole after every change, so that a node that restarts needs no history."""

    paused: bool = False
    disk_full: bool = False
    cut_ports: frozenset[int] = frozenset()  # nothing passes to or from these nodes
    stalled_ports: frozenset[int] = frozenset()  # nothing is replicated from these nodes
    skips: tuple[Skip, ...] = ()
    rules: tuple[Rule, ...] = ()
