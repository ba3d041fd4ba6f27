"""One node of the quorum as a state machine: the election, and the log that followers pull."""

from tinybroker.quorum import stored
from tinybroker.quorum.election import Election
from tinybroker.quorum.journal import Journal
from tinybroker.quorum.roster import Key
from tinybroker.quorum.snapshots import Snapshot
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.quorum_fetch_request import QuorumFetchRequest
from tinybroker_protocol.messages.quorum_fetch_response import QuorumFetchResponse
from tinybroker_protocol.messages.quorum_snapshot import QuorumSnapshot


class Raft:
    """Messages may be lost, repeated and delayed. The caller flushes the journal."""

    def __init__(self, election: Election, journal: Journal) -> None:
        self.election = election
        self.journal = journal
        self._download = bytearray()
        self._download_of = (-1, -1)  # the leader's epoch, and its snapshot's end offset

    def note_flush(self) -> None:
        if self.election.leadership is not None:
            self.election.leadership.advance_commit()

    def note_fetch(self, now_ms: int, request: QuorumFetchRequest) -> None:
        election = self.election
        election.observe(now_ms, request.epoch)
        if election.leadership is not None and request.epoch == election.epoch:
            election.leadership.note_fetch(now_ms, request)

    def can_answer(self, request: QuorumFetchRequest) -> bool:
        """Whether a fetch has more to learn than that the leader lives."""
        leadership = self.election.leadership
        return (
            leadership is None
            or request.epoch != self.election.epoch
            or leadership.has_news(request)
        )

    def answer_fetch(self, request: QuorumFetchRequest) -> QuorumFetchResponse:
        election = self.election
        if election.leadership is not None and request.epoch == election.epoch:
            return election.leadership.answer(request)
        error_code = ErrorCode.NOT_LEADER_OR_FOLLOWER
        return QuorumFetchResponse(error_code=error_code, epoch=election.epoch)

    def may_fetch(self) -> bool:
        """A fetch tells the leader that all before it is on disk."""
        return self.journal.flushed_offset >= self.journal.end_offset

    def next_fetch(self) -> QuorumFetchRequest:
        election, journal = self.election, self.journal
        assert election.leader is not None
        epoch, snapshot_offset = self._download_of
        return QuorumFetchRequest(
            leader_directory_id=election.leader.directory_id,
            node_id=election.me.node_id,
            directory_id=election.me.directory_id,
            epoch=election.epoch,
            last_epoch=journal.last_epoch,
            end_offset=journal.end_offset,
            commit_offset=journal.commit_offset,
            snapshot_offset=snapshot_offset if epoch == election.epoch else -1,
            snapshot_position=len(self._download),
        )

    def take_fetched(
        self, now_ms: int, request: QuorumFetchRequest, response: QuorumFetchResponse
    ) -> None:
        election, journal = self.election, self.journal
        election.observe(now_ms, response.epoch)
        if request.epoch != election.epoch or election.leader is None:
            return
        if response.error_code:
            election.lose_leader(now_ms, refused=False)
            return
        election.heard_from_leader(now_ms)
        if (request.last_epoch, request.end_offset) != (journal.last_epoch, journal.end_offset):
            return
        if response.snapshot_offset >= 0:
            self._take_chunk(election.leader, response)
        elif response.diverging_end_offset >= 0:
            ours = journal.end_of_epoch(response.diverging_epoch)
            assert ours is not None, "the leader's log diverges inside a snapshot"
            journal.truncate_to(min(ours[1], response.diverging_end_offset))
        else:
            if response.data:
                journal.append_fetched(response.data)
            journal.commit(min(response.commit_offset, journal.end_offset))

    def _take_chunk(self, leader: Key, response: QuorumFetchResponse) -> None:
        source = (response.epoch, response.snapshot_offset)
        if response.snapshot_position == 0:
            self._download, self._download_of = bytearray(), source
        if (source, response.snapshot_position) != (self._download_of, len(self._download)):
            return
        self._download += response.data
        if len(self._download) >= response.snapshot_size:
            content = bytes(self._download)
            self._download, self._download_of = bytearray(), (-1, -1)
            message = stored.unseal(QuorumSnapshot, content, f"node {leader.node_id}'s snapshot")
            self.journal.install_snapshot(Snapshot.of(message))
