"""One epoch's leader: who holds how much of the log, and what is committed."""

from typing import NamedTuple

from tinybroker.controller.raft.log_state import LogState
from tinybroker.controller.raft.member_set import MemberSet, QuorumMember, ReplicaKey
from tinybroker_protocol.messages import QuorumFetchRequest, QuorumFetchResponse


class ReplicaStatus(NamedTuple):
    """A leader's view of one node. The times are the `AwakeClock`'s, None if never in its epoch."""

    member: QuorumMember
    voter: bool
    end_offset: int
    last_contact_ms: int | None
    caught_up_ms: int | None
    live: bool


class _FollowerState:
    """What the leader has learned from one node's fetches. `end_offset` is flushed there."""

    __slots__ = ("caught_up_ms", "contact_ms", "disconnected", "end_offset", "leader_end_offset")

    def __init__(self) -> None:
        self.end_offset = -1
        self.contact_ms: int | None = None
        self.caught_up_ms: int | None = None
        self.leader_end_offset = -1  # at the last fetch
        self.disconnected = False


class LeaderState:
    """A leader's record of its followers, from which it works out the commit offset.

    It is made when the epoch's first record is the log's last. `revision` rises whenever a node
    comes back, catches up or disconnects.
    """

    def __init__(self, me: ReplicaKey, log: LogState, timeout_ms: int, now_ms: int) -> None:
        self._me = me
        self._log = log
        self.timeout_ms = timeout_ms
        self._since_ms = now_ms
        self._progress: dict[ReplicaKey, _FollowerState] = {}
        self.revision = 0
        self.opening_end_offset = log.end_offset
        self._member_set = log.member_set

    def check_change(self, member_set: MemberSet) -> None:
        """Any two majorities overlap, as long as voters change one at a time (KIP-853)."""
        changed = {v.key for v in member_set.voters} ^ {v.key for v in self._log.member_set.voters}
        assert len(changed) <= 1, "voters change one at a time"
        assert not changed or self._log.member_set_committed, "the last change is not committed"

    def note_persisted(self) -> None:
        if self._member_set is not self._log.member_set:
            self._member_set = held = self._log.member_set
            self._progress = {key: each for key, each in self._progress.items() if held.holds(key)}
        self._advance_commit()

    def _advance_commit(self) -> None:
        offset = self.majority_offset()
        if self.reaches_own_epoch(offset):
            self._log.commit(offset)

    def majority_offset(self) -> int:
        """The end of what a majority of the voters has flushed."""
        offsets = sorted(self._flushed_offset(voter.key) for voter in self._log.member_set.voters)
        return offsets[(len(offsets) - 1) // 2]

    def reaches_own_epoch(self, offset: int) -> bool:
        """An older epoch's record can be overwritten even on a majority, until one of ours is."""
        return offset >= self.opening_end_offset

    def has_quorum(self, now_ms: int) -> bool:
        """Whether a majority still fetches. It waits longer than they do, so they act first."""
        horizon_ms = now_ms - self.timeout_ms * 3 // 2
        heard = [key for key, each in self._progress.items() if (each.contact_ms or 0) > horizon_ms]
        return self._since_ms > horizon_ms or self._log.member_set.is_majority([self._me, *heard])

    def note_fetch(self, now_ms: int, request: QuorumFetchRequest) -> None:
        key = ReplicaKey(request.node_id, request.directory_id)
        if not self._log.member_set.holds(key):
            return
        progress = self._progress.setdefault(key, _FollowerState())
        was = self._condition(progress, now_ms)
        if self._matches(request):
            progress.end_offset = max(progress.end_offset, request.end_offset)
            if request.end_offset >= self._log.end_offset:
                progress.caught_up_ms = now_ms
            elif request.end_offset >= progress.leader_end_offset >= 0:
                progress.caught_up_ms = progress.contact_ms
        progress.leader_end_offset = self._log.end_offset
        progress.contact_ms = now_ms
        progress.disconnected = False
        self.revision += was != self._condition(progress, now_ms)
        self._advance_commit()

    def note_disconnection(self, key: ReplicaKey) -> None:
        if key in self._progress:
            self._progress[key].disconnected = True
            self.revision += 1

    def has_news(self, request: QuorumFetchRequest) -> bool:
        return (
            request.end_offset != self._log.end_offset
            or request.commit_offset < self._log.commit_offset
            or not self._matches(request)
        )

    def answer(self, request: QuorumFetchRequest) -> QuorumFetchResponse:
        """Records, if the sender's log is a prefix of ours; or where they part; or a snapshot."""
        log = self._log
        response = QuorumFetchResponse(epoch=log.election.epoch)
        shared = log.end_of_epoch(request.last_epoch)
        if self._matches(request):
            response.commit_offset = log.commit_offset
        elif shared is not None and request.end_offset >= log.start_offset:
            response.diverging_epoch, response.diverging_end_offset = shared
        else:
            resumed = request.snapshot_offset == log.snapshot_offset
            response.snapshot_offset = log.snapshot_offset
            response.snapshot_position = max(request.snapshot_position, 0) if resumed else 0
        return response

    def status(self, member: QuorumMember, now_ms: int) -> ReplicaStatus:
        voter = self._log.member_set.is_voter(member)
        if member.key == self._me:
            return ReplicaStatus(member, voter, self._log.end_offset, now_ms, now_ms, True)
        progress = self._progress.get(member.key) or _FollowerState()
        live, _ = self._condition(progress, now_ms)
        return ReplicaStatus(
            member, voter, progress.end_offset, progress.contact_ms, progress.caught_up_ms, live
        )

    def _matches(self, request: QuorumFetchRequest) -> bool:
        """Whether the sender's log is a prefix of ours."""
        log = self._log
        return (
            log.start_offset <= request.end_offset <= log.end_offset
            and log.entry_at(request.end_offset).epoch == request.last_epoch
        )

    def _flushed_offset(self, key: ReplicaKey) -> int:
        if key == self._me:
            return self._log.flushed_offset
        return self._progress[key].end_offset if key in self._progress else -1

    def _condition(self, progress: _FollowerState, now_ms: int) -> tuple[bool, bool]:
        """Whether a node is live, and whether it has lately been caught up."""
        contact, caught_up = (
            moment_ms is not None and now_ms - moment_ms < self.timeout_ms
            for moment_ms in (progress.contact_ms, progress.caught_up_ms)
        )
        return contact and not progress.disconnected, caught_up
