"""The members of groups that a reset has deleted, until each has heard so at its next heartbeat.

Such a member would read what is written next, and once more when it has joined again. So its
fetches get no records meanwhile. A fetch names no member: it is known by its client id, and told
from that of a later client with the same id by the age of its connection.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

from tinybroker import real_time

_MAX_MEMBERS = 10_000
_LEEWAY_SECONDS = 1.0  # after which a heartbeat is overdue, and its member is taken for dead
_REACTION_SECONDS = 0.05  # for a client that has heard to stop fetching


class _UnawareMember(NamedTuple):
    """What the supervisor keeps of one member. `until` is by `real_time.monotonic`."""

    client_id: str
    is_classic: bool
    interval: float
    until: float


class UnawareMembers:
    """They are kept by the supervisor, since any node may get their fetches, and may restart."""

    def __init__(self) -> None:
        self.may_reconnect = False  # or else they keep the connections that they had
        self._members: dict[tuple[str, str], _UnawareMember] = {}  # by group and member id
        self._emptied_at = math.inf
        self._successors: dict[str, float] = {}  # when another client of this id began to read

    @property
    def until(self) -> float:
        """When the last is given up."""
        return max((each.until for each in self._members.values()), default=0)

    def expect(self, members: Iterable[tuple[str, str, str, bool, int]]) -> None:
        """Before their groups go. Each is as `node_commands.group_members` gives it."""
        now = real_time.monotonic()
        self._members = {key: each for key, each in self._members.items() if each.until > now}
        for group, member_id, client_id, is_classic, interval_ms in members:
            if len(self._members) < _MAX_MEMBERS:
                member = _UnawareMember(client_id, is_classic, interval_ms / 1000, math.inf)
                self._members[group, member_id] = member
        self._emptied_at = math.inf
        self._successors.clear()

    def start_waiting(self) -> None:
        """Their groups have gone, so the next heartbeat of each tells it."""
        self._emptied_at = now = real_time.monotonic()
        for key, each in self._members.items():
            self._wait_no_longer(key, now + each.interval + _LEEWAY_SECONDS)

    def heard(self, group: str, member_id: str, by_commit: bool) -> None:
        """A classic member joins again for a refused commit. The others await their heartbeat."""
        member = self._members.get((group, member_id))
        if member is not None and (member.is_classic or not by_commit):
            self._wait_no_longer((group, member_id), real_time.monotonic() + _REACTION_SECONDS)

    def offsets_requested(self, client_id: str) -> None:
        """A client asks for its group's offsets when it has got new partitions."""
        if self._emptied_at < math.inf and self._includes(client_id):
            self._successors.setdefault(client_id, real_time.monotonic())

    def may_have_sent(self, client_id: str, first_fetch_at: float) -> bool:
        """Whether a fetch may be from one of them, by when its connection first had one."""
        limit = self._emptied_at
        if self.may_reconnect:
            limit = self._successors.get(client_id, math.inf)
        return first_fetch_at < limit and self._includes(client_id)

    def _includes(self, client_id: str) -> bool:
        now = real_time.monotonic()
        return any(m.client_id == client_id and m.until > now for m in self._members.values())

    def _wait_no_longer(self, key: tuple[str, str], until: float) -> None:
        member = self._members[key]
        self._members[key] = member._replace(until=min(member.until, until))
