"""Who leads: Raft's election, with pre-vote (KIP-996) and check-quorum."""

from enum import Enum
from random import Random
from typing import NamedTuple

from tinybroker.controller.raft.events import AppendAsLeader, Ready, VoteReply
from tinybroker.controller.raft.leader_state import LeaderState
from tinybroker.controller.raft.log_state import ElectionState, LogState
from tinybroker.controller.raft.member_set import ReplicaKey
from tinybroker_protocol.messages import QuorumVoteRequest, QuorumVoteResponse

# Followers learn of a leader's death in the same instant. So that they do not split the vote, each
# waits for those with lower ids, and of two that stand at once only the better one goes on.
_STAGGER_MS = 15
_TIE_MS = 100


class Predecessor(NamedTuple):
    """The last leader that a node followed. The time is the `AwakeClock`'s."""

    node_id: int
    last_contact_ms: int
    refused: bool


class RaftTimeouts(NamedTuple):
    """The `controller.quorum.*` settings of the same names, and how long a sync takes here."""

    fetch_ms: int
    election_ms: int
    retry_ms: int
    request_ms: int
    sync_ms: int = 0

    def allowing_for(self, sync_ms: int) -> "RaftTimeouts":
        """Longer by the syncs that a node waits for in others, whose disks may be like its own.

        A vote takes two, and may come behind another two. `fetch_ms` stays: a leader that lives
        answers without any, so a dead one is noticed as soon as ever.
        """
        return self._replace(
            election_ms=self.election_ms + 8 * sync_ms,
            retry_ms=self.retry_ms + 2 * sync_ms,
            request_ms=self.request_ms + 4 * sync_ms,
            sync_ms=sync_ms,
        )

    @property
    def follower_ms(self) -> int:
        """How long a leader waits for a follower, which syncs between its fetches."""
        return self.fetch_ms + self.sync_ms


class RaftRole(Enum):
    FOLLOWER = "follower"
    PROSPECTIVE = "prospective"
    CANDIDATE = "candidate"
    LEADER = "leader"


class Election:
    """A node's role, and how it changes. It wants a tick once `deadline_ms` has come.

    A follower that hears from no leader turns prospective, and asks for pre-votes, which change
    no epoch. With a majority of those it is a candidate in the next epoch. With a majority of
    votes it appends the member set, and leads once that is in its log.

    `leader` is the epoch's leader if known, dead or alive; `in_contact` says that it seems alive.
    """

    def __init__(
        self, me: ReplicaKey, log: LogState, timeouts: RaftTimeouts, random: Random, now_ms: int
    ) -> None:
        self.me = me
        self.state = log.election
        self.role = RaftRole.FOLLOWER
        self.leader: ReplicaKey | None = None
        self.in_contact = False
        self.leader_state: LeaderState | None = None
        self.predecessor: Predecessor | None = None
        self.deadline_ms = now_ms
        self._log = log
        self.timeouts = timeouts
        self._random = random
        self._quiet_until_ms = now_ms
        self._rounds = 0
        self._round_started_ms = now_ms
        self._pre_votes: dict[ReplicaKey, bool] = {}
        self._votes: list[ReplicaKey] = []  # not empty while this node may still win its epoch

    @property
    def epoch(self) -> int:
        return self.state.epoch

    @property
    def is_synced(self) -> bool:
        """Whether the epoch and the vote are on disk. Until then nobody may learn of them."""
        return self.state == self._log.election

    def retime(self, timeouts: RaftTimeouts) -> None:
        """Deadlines that are already set stay as they are."""
        self.timeouts = timeouts
        if self.leader_state is not None:
            self.leader_state.timeout_ms = timeouts.follower_ms

    def postpone(self, duration_ms: int) -> None:
        """This node has waited for its own disk, which says nothing of the others."""
        self.deadline_ms += duration_ms
        self._quiet_until_ms += duration_ms
        self._round_started_ms += duration_ms

    def tick(self, now_ms: int) -> Ready:
        if now_ms < self.deadline_ms:
            return Ready()
        if self.leader_state is not None:
            self.deadline_ms = now_ms + self.timeouts.fetch_ms // 4
            if not self.leader_state.has_quorum(now_ms):
                self.step_down(now_ms)
            return Ready()
        self.in_contact = False
        self.role = RaftRole.FOLLOWER
        self.deadline_ms = now_ms + self._jitter(self.timeouts.election_ms)
        # A voter whose removal is not known to be committed may hold the only log that can win.
        if not any(each.is_voter(self.me) for each in self._log.possible_member_sets()):
            return Ready()
        self.role = RaftRole.PROSPECTIVE
        self._rounds += 1
        self._round_started_ms = now_ms
        self._pre_votes = {self.me: True}
        if self._log.member_set.is_majority([self.me]):
            return self._tally_pre_votes(now_ms)
        return self._request_votes(pre_vote=True)

    def vote(self, now_ms: int, request: QuorumVoteRequest) -> QuorumVoteResponse:
        self.observe(now_ms, request.epoch)
        decide = self._pre_vote if request.pre_vote else self._vote
        granted = request.epoch == self.epoch and decide(now_ms, request)
        return QuorumVoteResponse(epoch=self.epoch, granted=granted)

    def count(self, now_ms: int, reply: VoteReply) -> Ready:
        voter, request, response = reply
        self.observe(now_ms, response.epoch)
        if request.epoch != self.epoch or response.error_code:
            return Ready()
        if not response.granted and self.role in (RaftRole.PROSPECTIVE, RaftRole.CANDIDATE):
            backoff_ms = self.timeouts.retry_ms << min(self._rounds, 16)
            self.deadline_ms = min(self.deadline_ms, now_ms + self._jitter(backoff_ms))
        if request.pre_vote and self.role is RaftRole.PROSPECTIVE:
            self._pre_votes[voter] = response.granted
            return self._tally_pre_votes(now_ms)
        if not request.pre_vote and response.granted and self._votes:
            self._votes.append(voter)
            return Ready(write=self._tally_votes())
        return Ready()

    def note_persisted(self, now_ms: int) -> None:
        """A winner leads once its epoch's first record is in; a leader may now commit more."""
        if self._votes and self._log.last_epoch == self.epoch:
            self.leader_state = LeaderState(self.me, self._log, self.timeouts.follower_ms, now_ms)
            self.role, self.leader, self.in_contact = RaftRole.LEADER, self.me, True
            self._votes, self._rounds = [], 0
        if self.leader_state is not None:
            self.leader_state.note_persisted()

    def observe(self, now_ms: int, epoch: int, leader: ReplicaKey | None = None) -> None:
        """Take in another node's epoch, and that epoch's leader if it knows one."""
        if epoch > self.epoch:
            if self.role is not RaftRole.FOLLOWER:
                self._follow(now_ms + self._jitter(self.timeouts.election_ms))
            self.leader, self.in_contact, self._votes = None, False, []
            self.state = ElectionState(epoch)
        if epoch == self.epoch and self.leader is None and leader not in (None, self.me):
            self.leader, self._votes = leader, []
            self._trust_leader(now_ms)

    def heard_from_leader(self, now_ms: int) -> None:
        assert self.leader is not None
        self.predecessor = Predecessor(self.leader.node_id, now_ms, refused=False)
        self._trust_leader(now_ms)

    def lose_leader(self, now_ms: int, *, refused: bool) -> None:
        """The leader says that it no longer leads, or nothing listens at its address."""
        assert self.leader is not None
        if refused and self.predecessor and self.predecessor.node_id == self.leader.node_id:
            self.predecessor = self.predecessor._replace(refused=True)
        if self.in_contact:
            self.in_contact = False
            keys = (voter.key for voter in self._log.member_set.voters)
            ahead = sum(key < self.me and key != self.leader for key in keys)
            self.deadline_ms = max(now_ms + ahead * _STAGGER_MS, self._quiet_until_ms)

    def step_down(self, now_ms: int) -> None:
        """Stop leading, and leave the next election to the others."""
        self.leader, self.in_contact = None, False
        self._keep_quiet(now_ms + self.timeouts.fetch_ms)

    def _pre_vote(self, now_ms: int, request: QuorumVoteRequest) -> bool:
        if self.in_contact:
            return False
        rival = ReplicaKey(request.node_id, request.directory_id)
        theirs, ours = (request.last_epoch, request.end_offset), self._log.position
        if theirs < ours:
            if self.role is RaftRole.FOLLOWER:  # we are the better candidate, and one is wanted now
                self.deadline_ms = min(self.deadline_ms, max(now_ms, self._quiet_until_ms))
            return False
        tied = self.role is not RaftRole.FOLLOWER and now_ms < self._round_started_ms + _TIE_MS
        if tied and theirs == ours and self.me < rival and self._pre_votes.get(rival, True):
            return False
        self._keep_quiet(now_ms + self._jitter(self.timeouts.election_ms // 2))
        return True

    def _vote(self, now_ms: int, request: QuorumVoteRequest) -> bool:
        candidate = ReplicaKey(request.node_id, request.directory_id)
        voted_for = self.state.voted_for
        if voted_for is not None or self.leader is not None:
            return voted_for == candidate
        if (request.last_epoch, request.end_offset) < self._log.position:
            return False
        self.state = ElectionState(self.epoch, candidate)
        self._keep_quiet(now_ms + self._jitter(self.timeouts.election_ms))
        return True

    def _tally_pre_votes(self, now_ms: int) -> Ready:
        willing = (voter for voter, granted in self._pre_votes.items() if granted)
        if not self._log.member_set.is_majority(willing):
            return Ready()
        self.state = ElectionState(self.epoch + 1, self.me)
        self.role, self.leader, self._votes = RaftRole.CANDIDATE, None, [self.me]
        self.deadline_ms = now_ms + self._jitter(self.timeouts.election_ms)
        return self._request_votes(pre_vote=False)._replace(write=self._tally_votes())

    def _tally_votes(self) -> AppendAsLeader | None:
        """The epoch's first record, if the election is won."""
        member_set = self._log.member_set
        won = member_set.is_majority(self._votes)
        return AppendAsLeader(self.epoch, member_set) if won else None

    def _request_votes(self, *, pre_vote: bool) -> Ready:
        def ask(voter: ReplicaKey) -> QuorumVoteRequest:
            return QuorumVoteRequest(
                voter_directory_id=voter.directory_id,
                node_id=self.me.node_id,
                directory_id=self.me.directory_id,
                epoch=self.epoch,
                last_epoch=self._log.last_epoch,
                end_offset=self._log.end_offset,
                pre_vote=pre_vote,
            )

        keys = (voter.key for voter in self._log.member_set.voters)
        return Ready(requests=[(key, ask(key)) for key in keys if key != self.me])

    def _trust_leader(self, now_ms: int) -> None:
        self._follow(now_ms + self.timeouts.fetch_ms)
        self.in_contact = True
        self._quiet_until_ms = now_ms
        self._rounds = 0

    def _keep_quiet(self, until_ms: int) -> None:
        self._quiet_until_ms = max(self._quiet_until_ms, until_ms)
        self._follow(self._quiet_until_ms)

    def _follow(self, deadline_ms: int) -> None:
        self.role, self.leader_state, self.deadline_ms = RaftRole.FOLLOWER, None, deadline_ms

    def _jitter(self, longest_ms: int) -> int:
        return self._random.randint(longest_ms // 2 + 1, longest_ms + 1)
