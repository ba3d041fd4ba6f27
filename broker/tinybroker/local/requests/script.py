"""Faults that depend on what a client is doing. A node holds each request, and asks a `Script`."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from tinybroker.local.conditions import FaultRule


class Sighting(NamedTuple):
    """What a node tells the script of a request. Of a Fetch, only one that is given records."""

    api: str
    node_id: int
    client_id: str
    subjects: Sequence[str]  # its topics, or else its group, or else its transactional id
    member_id: str = ""
    acks: int = -1
    idempotent: bool = False
    commits: bool = False  # an EndTxn
    reads_uncommitted: bool = False
    written: Sequence[tuple[str, int, str]] = ()  # topic, partition, and a batch in hexadecimal
    read: Sequence[tuple[str, int, int, int]] = ()  # topic, partition, first and last offset


class Script(Protocol):
    """It runs on the supervisor's loop. The request waits for each call, and `key` names it."""

    @property
    def apis(self) -> tuple[str, ...]:
        """Those whose requests it is asked about."""

    async def reached(self, key: str, sighting: Sighting) -> FaultRule | None:
        """What to do to a request that has yet to be applied."""

    async def served(self, key: str, errors: list[str]) -> None:
        """Its response, with these errors, is ready and has yet to be sent."""
