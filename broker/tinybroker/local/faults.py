"""Faults on requests, and the record of the requests that clients made."""

from collections.abc import Callable
from typing import NamedTuple

from tinybroker.coordinators.schemas.errors import RegistryCode
from tinybroker.errors import error_name
from tinybroker.local.conditions import REGISTRY_API, FaultRule


class Request(NamedTuple):
    """A request from a client. `errors` are the names of those in its response."""

    api: str
    version: int
    node: int
    client_id: str
    topics: tuple[str, ...]
    errors: tuple[str, ...] = ()
    fault: "Fault | None" = None


class Fault:
    """Made by `Cluster.fail`, `delay` and `drop_response`. In `with`, it ends on exit."""

    def __init__(self, rule: FaultRule, times: int | None, on_removed: Callable[[], None]) -> None:
        self._rule = rule
        self._times = times
        self._on_removed = on_removed
        self._hits = 0
        self._removed = False

    @property
    def hits(self) -> int:
        """How many requests it has been applied to, on all nodes together."""
        return self._hits

    @property
    def active(self) -> bool:
        return not self._removed and self._hits != self._times

    def remove(self) -> None:
        """Apply it to no further request."""
        self._removed = True
        self._on_removed()

    def __enter__(self) -> "Fault":
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()

    def __str__(self) -> str:
        rule = self._rule
        subject = rule.api
        subject += "" if rule.topic is None else f" on {rule.topic!r}"
        subject += "" if rule.client_id is None else f" from {rule.client_id!r}"
        if rule.error_code is not None and rule.api == REGISTRY_API:
            return f"fail {subject} with {RegistryCode(rule.error_code).name}"
        if rule.error_code is not None:
            return f"fail {subject} with {error_name(rule.error_code)}"
        if rule.delay_ms is not None:
            return f"delay {subject} by {rule.delay_ms / 1000:g} s"
        return f"drop the response to {subject}"

    def __repr__(self) -> str:
        return f"<Fault: {self}; hits={self._hits}>"
