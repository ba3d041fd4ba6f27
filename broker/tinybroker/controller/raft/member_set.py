"""Who belongs to a cluster, and who votes."""

from collections.abc import Iterable
from typing import NamedTuple

from tinybroker.config.address import Address
from tinybroker.controller.raft import stored
from tinybroker_protocol.messages.roster_record import RosterEntry, RosterRecord


class ReplicaKey(NamedTuple):
    """A node with its disk. One that lost its disk forgot its votes, so it gets another key."""

    node_id: int
    directory_id: bytes


class QuorumMember(NamedTuple):
    """A node of the cluster, whether it votes or only observes."""

    node_id: int
    directory_id: bytes
    address: Address
    may_vote: bool = True

    @property
    def key(self) -> ReplicaKey:
        return ReplicaKey(self.node_id, self.directory_id)


class MemberSet(NamedTuple):
    """The members and the voters (Kafka's `VoterSet`, with the observers); a "roster" on disk.

    It holds from the moment that it is in a node's log, committed or not. A voter that was
    removed or wiped is no member, but stays a voter until it is replaced.
    """

    members: tuple[QuorumMember, ...] = ()
    voters: tuple[QuorumMember, ...] = ()
    next_node_id: int = 1

    @classmethod
    def founded_by(cls, founder: QuorumMember) -> "MemberSet":
        return cls(voters=(founder,)).with_member(founder)

    @property
    def everyone(self) -> tuple[QuorumMember, ...]:
        keys = {member.key for member in self.members}
        return self.members + tuple(voter for voter in self.voters if voter.key not in keys)

    def member(self, node_id: int) -> QuorumMember | None:
        return next((member for member in self.members if member.node_id == node_id), None)

    def is_voter(self, node: QuorumMember | ReplicaKey) -> bool:
        return any(voter[:2] == node[:2] for voter in self.voters)

    def holds(self, node: QuorumMember | ReplicaKey) -> bool:
        return any(member[:2] == node[:2] for member in self.members) or self.is_voter(node)

    def is_majority(self, keys: Iterable[ReplicaKey]) -> bool:
        return 2 * len({voter.key for voter in self.voters}.intersection(keys)) > len(self.voters)

    def with_member(self, member: QuorumMember) -> "MemberSet":
        """Add a member, or put it in the place of the one with its id."""
        members = sorted((*self.without_member(member.node_id).members, member))
        voters = (member if voter.key == member.key else voter for voter in self.voters)
        taken = {each.node_id for each in members}
        next_node_id = self.next_node_id
        while next_node_id in taken:
            next_node_id += 1
        return MemberSet(tuple(members), tuple(voters), next_node_id)

    def without_member(self, node_id: int) -> "MemberSet":
        return self._replace(members=tuple(m for m in self.members if m.node_id != node_id))

    def with_voter(self, member: QuorumMember) -> "MemberSet":
        return self._replace(voters=tuple(sorted((*self.voters, member))))

    def without_voter(self, member: QuorumMember) -> "MemberSet":
        return self._replace(voters=tuple(v for v in self.voters if v.key != member.key))

    def encode(self) -> bytes:
        record = RosterRecord(
            members=[_entry(member) for member in self.members],
            voters=[_entry(voter) for voter in self.voters],
            next_node_id=self.next_node_id,
        )
        return stored.seal(record)

    @classmethod
    def decode(cls, content: bytes) -> "MemberSet":
        record = stored.unseal(RosterRecord, content, "a roster in the metadata log")
        members, voters = tuple(map(_member, record.members)), tuple(map(_member, record.voters))
        return cls(members, voters, record.next_node_id)


def _entry(member: QuorumMember) -> RosterEntry:
    return RosterEntry(
        node_id=member.node_id,
        directory_id=member.directory_id,
        host=member.address.host,
        port=member.address.port,
        may_vote=member.may_vote,
    )


def _member(entry: RosterEntry) -> QuorumMember:
    address = Address(entry.host, entry.port)
    return QuorumMember(entry.node_id, entry.directory_id, address, entry.may_vote)
