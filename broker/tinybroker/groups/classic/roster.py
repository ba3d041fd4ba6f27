"""The members of a classic group."""

from collections import Counter
from collections.abc import Iterable

from tinybroker_protocol.errors import ErrorCode, KafkaError


class Member:
    __slots__ = (
        "assignment",
        "client_host",
        "client_id",
        "id",
        "instance_id",
        "is_new",
        "protocols",
        "rebalance_timeout_ms",
        "session_timeout_ms",
    )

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


class Roster:
    __slots__ = ("_by_instance", "_support", "leader_id", "members")

    def __init__(self) -> None:
        self.members: dict[str, Member] = {}
        self.leader_id: str | None = None
        self._by_instance: dict[str, Member] = {}
        self._support: Counter[str] = Counter()  # members that speak each protocol

    def add(self, member: Member) -> None:
        self.members[member.id] = member
        if member.instance_id is not None:
            self._by_instance[member.instance_id] = member
        self._support.update(member.protocols.keys())
        if self.leader_id is None:
            self.leader_id = member.id

    def remove(self, member: Member) -> None:
        del self.members[member.id]
        if member.instance_id is not None:
            self._by_instance.pop(member.instance_id, None)
        self.set_protocols(member, {})
        if self.leader_id == member.id:
            self.leader_id = next(iter(self.members), None)

    def rename(self, member: Member, member_id: str) -> None:
        if self.leader_id == member.id:
            self.leader_id = member_id
        self.members[member_id] = self.members.pop(member.id)
        member.id = member_id

    def set_protocols(self, member: Member, protocols: dict[str, bytes]) -> None:
        for name in member.protocols:
            self._support[name] -= 1
            if not self._support[name]:
                del self._support[name]
        self._support.update(protocols.keys())
        member.protocols = protocols

    def static_member(self, instance_id: str | None) -> Member | None:
        return None if instance_id is None else self._by_instance.get(instance_id)

    def identify(self, member_id: str, instance_id: str | None) -> Member:
        if instance_id is None:
            member = self.members.get(member_id)
        else:
            member = self._by_instance.get(instance_id)
        if member is None:
            raise KafkaError(ErrorCode.UNKNOWN_MEMBER_ID)
        if member.id != member_id:
            raise KafkaError(ErrorCode.FENCED_INSTANCE_ID)
        return member

    def first_shared(self, protocols: Iterable[str]) -> str | None:
        """The first of `protocols` that every member speaks."""
        return next((name for name in protocols if self._support[name] == len(self.members)), None)

    def vote(self) -> str | None:
        """The shared protocol that most members prefer."""
        votes = Counter(self.first_shared(member.protocols) for member in self.members.values())
        return votes.most_common(1)[0][0] if votes else None

    @property
    def rebalance_timeout_ms(self) -> int:
        return max((member.rebalance_timeout_ms for member in self.members.values()), default=0)
