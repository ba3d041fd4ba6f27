"""One epoch's leader: who holds how much of the log, and what is committed."""

from tinybroker.quorum.contract import ReplicaStatus
from tinybroker.quorum.journal import Journal
from tinybroker.quorum.roster import Key, Member, Roster
from tinybroker_protocol.messages.quorum_fetch_request import QuorumFetchRequest
from tinybroker_protocol.messages.quorum_fetch_response import QuorumFetchResponse

SNAPSHOT_CHUNK_BYTES = 1 << 20


class _Progress:
    __slots__ = ("caught_up_ms", "contact_ms", "end_offset", "hung_up", "leader_end_offset")

    def __init__(self) -> None:
        self.end_offset = -1
        self.contact_ms: int | None = None
        self.caught_up_ms: int | None = None
        self.leader_end_offset = -1  # at the last fetch
        self.hung_up = False


class Leadership:
    """`revision` rises whenever a node comes back, catches up or hangs up."""

    def __init__(self, me: Key, journal: Journal, timeout_ms: int, now_ms: int) -> None:
        self._me = me
        self._journal = journal
        self.timeout_ms = timeout_ms
        self._since_ms = now_ms
        self._progress: dict[Key, _Progress] = {}
        self.revision = 0
        self.opening_end_offset = journal.append_roster(journal.roster)

    def change_roster(self, roster: Roster) -> int:
        """Any two majorities overlap, as long as voters change one at a time (KIP-853)."""
        journal = self._journal
        changed = {v.key for v in roster.voters} ^ {v.key for v in journal.roster.voters}
        assert len(changed) <= 1, "voters change one at a time"
        assert not changed or journal.roster_committed, "the last change is not committed"
        end_offset = journal.append_roster(roster)
        self._progress = {key: each for key, each in self._progress.items() if roster.holds(key)}
        self.advance_commit()
        return end_offset

    def advance_commit(self) -> None:
        offset = self.majority_offset()
        if self.reaches_own_epoch(offset):
            self._journal.commit(offset)

    def majority_offset(self) -> int:
        """The end of what a majority of the voters has flushed."""
        offsets = sorted(self._flushed_offset(voter.key) for voter in self._journal.roster.voters)
        return offsets[(len(offsets) - 1) // 2]

    def reaches_own_epoch(self, offset: int) -> bool:
        """An older epoch's record can be overwritten even on a majority, until one of ours is."""
        return offset >= self.opening_end_offset

    def has_quorum(self, now_ms: int) -> bool:
        """Whether a majority still fetches. It waits longer than they do, so they act first."""
        horizon_ms = now_ms - self.timeout_ms * 3 // 2
        heard = [key for key, each in self._progress.items() if (each.contact_ms or 0) > horizon_ms]
        return self._since_ms > horizon_ms or self._journal.roster.is_majority([self._me, *heard])

    def note_fetch(self, now_ms: int, request: QuorumFetchRequest) -> None:
        key = Key(request.node_id, request.directory_id)
        if not self._journal.roster.holds(key):
            return
        progress = self._progress.setdefault(key, _Progress())
        was = self._condition(progress, now_ms)
        if self._matches(request):
            progress.end_offset = max(progress.end_offset, request.end_offset)
            if request.end_offset >= self._journal.end_offset:
                progress.caught_up_ms = now_ms
            elif request.end_offset >= progress.leader_end_offset >= 0:
                progress.caught_up_ms = progress.contact_ms
        progress.leader_end_offset = self._journal.end_offset
        progress.contact_ms = now_ms
        progress.hung_up = False
        self.revision += was != self._condition(progress, now_ms)
        self.advance_commit()

    def note_hang_up(self, key: Key) -> None:
        if key in self._progress:
            self._progress[key].hung_up = True
            self.revision += 1

    def has_news(self, request: QuorumFetchRequest) -> bool:
        return (
            request.end_offset != self._journal.end_offset
            or request.commit_offset < self._journal.commit_offset
            or not self._matches(request)
        )

    def answer(self, request: QuorumFetchRequest) -> QuorumFetchResponse:
        journal = self._journal
        response = QuorumFetchResponse(epoch=journal.ballot.epoch)
        shared = journal.end_of_epoch(request.last_epoch)
        if self._matches(request):
            response.commit_offset = journal.commit_offset
            response.data = journal.read(request.end_offset)
        elif shared is not None and request.end_offset >= journal.start_offset:
            response.diverging_epoch, response.diverging_end_offset = shared
        else:
            resumed = request.snapshot_offset == journal.snapshot_offset
            response.snapshot_offset = journal.snapshot_offset
            response.snapshot_position = max(request.snapshot_position, 0) if resumed else 0
            response.data, response.snapshot_size = journal.snapshots.read(
                journal.snapshot_offset, response.snapshot_position, SNAPSHOT_CHUNK_BYTES
            )
        return response

    def status(self, member: Member, now_ms: int) -> ReplicaStatus:
        voter = self._journal.roster.is_voter(member)
        if member.key == self._me:
            return ReplicaStatus(member, voter, self._journal.end_offset, now_ms, now_ms, True)
        progress = self._progress.get(member.key) or _Progress()
        live, _ = self._condition(progress, now_ms)
        return ReplicaStatus(
            member, voter, progress.end_offset, progress.contact_ms, progress.caught_up_ms, live
        )

    def _matches(self, request: QuorumFetchRequest) -> bool:
        """Whether the sender's log is a prefix of ours."""
        journal = self._journal
        return (
            journal.start_offset <= request.end_offset <= journal.end_offset
            and journal.mark_at(request.end_offset).epoch == request.last_epoch
        )

    def _flushed_offset(self, key: Key) -> int:
        if key == self._me:
            return self._journal.flushed_offset
        return self._progress[key].end_offset if key in self._progress else -1

    def _condition(self, progress: _Progress, now_ms: int) -> tuple[bool, bool]:
        """Whether a node is live, and whether it has lately been caught up."""
        contact, caught_up = (
            moment_ms is not None and now_ms - moment_ms < self.timeout_ms
            for moment_ms in (progress.contact_ms, progress.caught_up_ms)
        )
        return contact and not progress.hung_up, caught_up
