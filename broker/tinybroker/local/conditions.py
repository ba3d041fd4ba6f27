"""The faults that a node is under, as the supervisor sends them and as its ports read them."""

import asyncio
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

REGISTRY_API = "SchemaRegistry"  # what faults and `requests` call all of the REST API


class FaultRule(NamedTuple):
    """Which requests a fault applies to, and what it does: fail, delay or drop the response."""

    id: int
    api: str
    topic: str | None
    client_id: str | None
    error_code: int | None = None
    delay_ms: float | None = None
    applied: bool = True  # if not, the connection is closed before the request has any effect

    @property
    def hangs_up(self) -> bool:
        return self.error_code is None and self.delay_ms is None

    def matches(self, api: str, client_id: str, topics: Collection[str]) -> bool:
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
    """All the faults on one node. They are sent whole, so a node that restarts misses none."""

    paused: bool = False
    disk_full: bool = False
    cut_ports: tuple[int, ...] = ()  # nothing passes to or from these nodes
    stalled_ports: tuple[int, ...] = ()  # nothing is replicated from these nodes
    skips: tuple[Skip, ...] = ()
    rules: tuple[FaultRule, ...] = ()
    scripted_apis: tuple[str, ...] = ()  # the supervisor's `Script` is asked about each request
    recording: bool = True  # if not, requests are reported only while there are rules
    unaware_until: float = 0  # till then, ask the supervisor before a client is given records
    boot_id: str = ""  # the supervisor's, for a machine that has none

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Conditions":
        skips = tuple(Skip(*each) for each in fields["skips"])
        rules = tuple(FaultRule(*each) for each in fields["rules"])
        return cls(**fields)._replace(skips=skips, rules=rules)


class FaultState:
    """The conditions in force, and what waits for them to change.

    A node runs only when a timer, a socket or a thread wakes it. Holding those back pauses it.
    """

    def __init__(self, conditions: Conditions) -> None:
        self._held: dict[Callable[[], object], None] = {}
        self.apply(conditions)

    def apply(self, conditions: Conditions) -> None:
        self.conditions = conditions
        self.holds_traffic = any(
            (conditions.paused, conditions.cut_ports, conditions.stalled_ports)
        )
        held, self._held = self._held, {}
        for retry in held:
            retry()

    def hold(self, retry: Callable[[], object]) -> None:
        """Call `retry` once, at the next change."""
        self._held[retry] = None

    def drop(self, retry: Callable[[], object]) -> None:
        self._held.pop(retry, None)

    async def until(self, allowed: Callable[[Conditions], bool]) -> None:
        while not allowed(self.conditions):
            changed = asyncio.Event()
            self.hold(changed.set)
            try:
                await changed.wait()
            finally:
                self.drop(changed.set)

    async def awake(self) -> None:
        await self.until(lambda conditions: not conditions.paused)
