"""The members of a classic group."""

from collections import Counter
from collections.abc import Iterable

from tinybroker.coordinators.groups.group import MEMBER_BYTES, NAME_BYTES, Members


def protocol_bytes(protocols: Iterable[tuple[str, bytes]]) -> int:
    return sum(NAME_BYTES + len(name) + len(metadata) for name, metadata in protocols)


class ClassicGroupMember:
    """One member, with what it offered in JoinGroup and was given in SyncGroup."""

    def __init__(
        self, member_id: str, instance_id: str | None, client_id: str, client_host: str
    ) -> None:
        self.id = member_id
        self.instance_id = instance_id
        self.client_id = client_id
        self.client_host = client_host
        self.session_timeout_ms = 0
        self.rebalance_timeout_ms = 0
        self.protocols: dict[str, bytes] = {}  # the most preferred first
        self.assignment = b""
        self.is_new = False  # it has not been part of a generation yet
        self.counted_bytes = 0


class ClassicMembers(Members[ClassicGroupMember]):
    """The members and the protocols that they speak. If there are any, one is the leader."""

    def __init__(self, group_id: str) -> None:
        super().__init__(group_id)
        self.leader_id: str | None = None
        self.held_bytes = 0  # but for their assignments
        self._support: Counter[str] = Counter()  # members that speak each protocol

    def add(self, member: ClassicGroupMember) -> None:
        self[member.id] = member
        if member.instance_id is not None:
            self.static[member.instance_id] = member
        self._support.update(member.protocols.keys())
        self._count(member)
        if self.leader_id is None:
            self.leader_id = member.id

    def remove(self, member: ClassicGroupMember) -> None:
        del self[member.id]
        self.static.pop(member.instance_id, None)
        self.set_protocols(member, {})
        self.held_bytes -= member.counted_bytes
        if self.leader_id == member.id:
            self.leader_id = next(iter(self), None)

    def rename(self, member: ClassicGroupMember, member_id: str) -> None:
        if self.leader_id == member.id:
            self.leader_id = member_id
        self[member_id] = self.pop(member.id)
        member.id = member_id

    def set_protocols(self, member: ClassicGroupMember, protocols: dict[str, bytes]) -> None:
        for name in member.protocols:
            self._support[name] -= 1
            if not self._support[name]:
                del self._support[name]
        self._support.update(protocols.keys())
        member.protocols = protocols
        self._count(member)

    def _count(self, member: ClassicGroupMember) -> None:
        texts = len(member.id) + len(member.instance_id or "") + len(member.client_id)
        size = MEMBER_BYTES + texts + protocol_bytes(member.protocols.items())
        self.held_bytes += size - member.counted_bytes
        member.counted_bytes = size

    def first_shared(self, protocols: Iterable[str]) -> str | None:
        """The first of `protocols` that every member speaks."""
        return next((name for name in protocols if self._support[name] == len(self)), None)

    def vote(self) -> str | None:
        """The shared protocol that most members prefer."""
        votes = Counter(self.first_shared(member.protocols) for member in self.values())
        return votes.most_common(1)[0][0] if votes else None

    @property
    def rebalance_timeout_ms(self) -> int:
        return max((member.rebalance_timeout_ms for member in self.values()), default=0)
