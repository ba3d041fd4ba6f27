"""Which nodes should vote. Each step adds or drops one voter, and keeps a live majority."""

from collections.abc import Iterable, Iterator

from tinybroker.controller.raft.leader_state import ReplicaStatus
from tinybroker.controller.raft.member_set import MemberSet, QuorumMember, ReplicaKey


class VoterPolicy:
    """Picks the next change of voters, from what a leader elected at `since_ms` sees now."""

    def __init__(
        self,
        member_set: MemberSet,
        replicas: Iterable[ReplicaStatus],
        *,
        leader: ReplicaKey,
        target: int,
        now_ms: int,
        since_ms: int,
        caught_up_within_ms: int,
        replace_after_ms: int,
    ) -> None:
        self._member_set = member_set
        self._leader = leader
        self._target = target
        self._live: list[ReplicaKey] = []
        self._wiped: list[QuorumMember] = []  # voters whose node is back with another directory
        self._silent: list[QuorumMember] = []  # voters that are not expected back, but may come
        self._ready: list[QuorumMember] = []  # observers that could vote now
        for member, voter, _, contact_ms, caught_up_ms, live in replicas:
            holder = member_set.member(member.node_id)
            wiped = holder is not None and holder.key != member.key
            silent_ms = now_ms - (since_ms if contact_ms is None else contact_ms)
            caught_up = caught_up_ms is not None and now_ms - caught_up_ms < caught_up_within_ms
            if live and not wiped:
                self._live.append(member.key)
            if voter and wiped:
                self._wiped.append(member)
            elif voter and not live and silent_ms >= replace_after_ms:
                self._silent.append(member)
            if not voter and live and caught_up and member.may_vote:
                self._ready.append(member)

    def next_member_set(self) -> MemberSet | None:
        """None when the voters are right, or no step is safe."""
        return next((step for step in self._steps() if step.is_majority(self._live)), None)

    def obstacle_to_removing(self, node_id: int) -> str | None:
        staying = [voter for voter in self._member_set.voters if voter.node_id != node_id]
        if len(staying) == len(self._member_set.voters):
            return None
        heirs = [member for member in self._ready if member.node_id != node_id][:1]
        if MemberSet(voters=(*staying, *heirs)).is_majority(self._live):
            return None
        if not staying:
            return f"node {node_id} is the only voter, and no other node can take its place"
        down = ", ".join(str(voter.node_id) for voter in staying if voter.key not in self._live)
        return f"without node {node_id} the quorum would have no majority, as node {down} is down"

    def _steps(self) -> Iterator[MemberSet]:
        """The steps that lead towards the right voters, best first."""
        member_set = self._member_set
        voter_ids = [voter.node_id for voter in member_set.voters]
        newcomers = [member for member in self._ready if member.node_id not in voter_ids]
        removed = [voter for voter in member_set.voters if member_set.member(voter.node_id) is None]
        staying = len(member_set.voters) - len(removed)
        # An even count survives no more failures than one fewer, and has one more node to fail.
        wanted = min(self._target, staying + len(newcomers))
        wanted -= 1 - wanted % 2

        for voter in self._wiped:
            if newcomers or any(heir.node_id == voter.node_id for heir in self._ready):
                yield member_set.without_voter(voter)
        yield from (
            member_set.without_voter(voter) for voter in removed if voter.key not in self._live
        )
        # A silent voter goes only once its successor votes. Were it to go first, the loss of one
        # more disk would end the quorum for good, even if it came back.
        if staying < wanted or (staying == wanted and self._silent):
            yield from (member_set.with_voter(member) for member in newcomers)
        yield from map(member_set.without_voter, removed)
        if staying > wanted:
            yield from map(member_set.without_voter, sorted(member_set.voters, key=self._worth))

    def _worth(self, voter: QuorumMember) -> tuple[bool, bool, bool, int]:
        expected = voter not in self._silent and voter not in self._wiped
        return expected, voter.key in self._live, voter.key == self._leader, -voter.node_id
