"""One node of the quorum, as a state machine that touches no disk, clock or network."""

from tinybroker.controller.raft import events, stored
from tinybroker.controller.raft.election import Election
from tinybroker.controller.raft.events import LogWrite, Notice, RaftEvent, Ready
from tinybroker.controller.raft.log_state import LogState, Snapshot
from tinybroker.controller.raft.member_set import MemberSet, ReplicaKey
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages import (
    QuorumFetchRequest,
    QuorumFetchResponse,
    QuorumSnapshot,
    QuorumVoteRequest,
)


class Raft:
    """The election, and the log that followers pull. Messages may be lost, repeated and delayed.

    Only `step` changes it. It counts nothing as written or as durable before `log` shows it.
    A fetch is a long poll, so the driver picks the moment to send or to answer one, and asks
    `may_fetch` or `can_answer` first.
    """

    def __init__(self, election: Election, log: LogState) -> None:
        self.election = election
        self._log = log
        self._leader_commit_offset = 0  # as told while this log was a prefix of the leader's
        self._download = bytearray()
        self._download_of = (-1, -1)  # the leader's epoch, and its snapshot's end offset

    def step(self, now_ms: int, event: RaftEvent) -> Ready:
        """Take in one event. Carry out the results of steps in their order."""
        election, ready = self.election, Ready()
        match event:
            case Notice.TICK:
                ready = election.tick(now_ms)
            case Notice.PERSISTED:
                election.note_persisted(now_ms)
            case Notice.LEADER_REFUSED:
                election.lose_leader(now_ms, refused=True)
            case Notice.RESIGN:
                election.step_down(now_ms)
            case QuorumVoteRequest():
                ready = Ready(response=election.vote(now_ms, event))
            case events.VoteReply():
                ready = election.count(now_ms, event)
            case QuorumFetchRequest():
                election.observe(now_ms, event.epoch)
                if election.leader_state is not None and event.epoch == election.epoch:
                    election.leader_state.note_fetch(now_ms, event)
            case events.FetchReply(request, response):
                ready = Ready(write=self._take_fetched(now_ms, request, response))
            case events.PeerEpoch(epoch, leader):
                election.observe(now_ms, epoch, leader)
            case events.PeerDisconnected(peer) if election.leader_state is not None:
                election.leader_state.note_disconnection(peer)
            case events.Proposal(content):
                assert election.leader_state is not None, "only a leader appends"
                if isinstance(content, MemberSet):
                    election.leader_state.check_change(content)
                ready = Ready(write=events.AppendAsLeader(election.epoch, content))
        self._log.commit(min(self._leader_commit_offset, self._log.end_offset))
        return ready if election.is_synced else ready._replace(election=election.state)

    def can_answer(self, request: QuorumFetchRequest) -> bool:
        """Whether a fetch has more to learn than that the leader lives."""
        leader_state = self.election.leader_state
        return (
            leader_state is None
            or request.epoch != self.election.epoch
            or leader_state.has_news(request)
        )

    def answer_fetch(self, request: QuorumFetchRequest) -> QuorumFetchResponse:
        """The answer, but for the bytes that `MetadataLog.attach_data` reads into it."""
        election = self.election
        if election.leader_state is not None and request.epoch == election.epoch:
            return election.leader_state.answer(request)
        error_code = ErrorCode.NOT_LEADER_OR_FOLLOWER
        return QuorumFetchResponse(error_code=error_code, epoch=self._log.election.epoch)

    def may_fetch(self) -> bool:
        """Whether the log is flushed: a fetch tells the leader that all before it is on disk."""
        return self._log.flushed_offset >= self._log.end_offset

    def next_fetch(self) -> QuorumFetchRequest:
        election, log = self.election, self._log
        assert election.leader is not None
        epoch, snapshot_offset = self._download_of
        return QuorumFetchRequest(
            leader_directory_id=election.leader.directory_id,
            node_id=election.me.node_id,
            directory_id=election.me.directory_id,
            epoch=election.epoch,
            last_epoch=log.last_epoch,
            end_offset=log.end_offset,
            commit_offset=log.commit_offset,
            snapshot_offset=snapshot_offset if epoch == election.epoch else -1,
            snapshot_position=len(self._download),
            max_wait_ms=election.timeouts.fetch_ms // 4 if election.in_contact else 0,
        )

    def _take_fetched(
        self, now_ms: int, request: QuorumFetchRequest, response: QuorumFetchResponse
    ) -> LogWrite | None:
        election = self.election
        election.observe(now_ms, response.epoch)
        if request.epoch != election.epoch or election.leader is None:
            return None
        if response.error_code:
            election.lose_leader(now_ms, refused=False)
            return None
        election.heard_from_leader(now_ms)
        if (request.last_epoch, request.end_offset) != self._log.position:
            return None
        if response.snapshot_offset >= 0:
            return self._take_chunk(election.leader, response)
        if response.diverging_end_offset >= 0:
            ours = self._log.end_of_epoch(response.diverging_epoch)
            assert ours is not None, "the leader's log diverges inside a snapshot"
            return events.TruncateTo(min(ours[1], response.diverging_end_offset))
        self._leader_commit_offset = response.commit_offset
        return events.AppendAsFollower(response.data) if response.data else None

    def _take_chunk(self, leader: ReplicaKey, response: QuorumFetchResponse) -> Snapshot | None:
        """The snapshot, once this chunk makes it whole."""
        source = (response.epoch, response.snapshot_offset)
        if response.snapshot_position == 0:
            self._download, self._download_of = bytearray(), source
        if (source, response.snapshot_position) != (self._download_of, len(self._download)):
            return None
        self._download += response.data
        if len(self._download) < response.snapshot_size:
            return None
        content = bytes(self._download)
        self._download, self._download_of = bytearray(), (-1, -1)
        name = f"node {leader.node_id}'s snapshot"
        return Snapshot.of(stored.unseal(QuorumSnapshot, content, name))
