"""Who leads: Raft's election, with pre-vote (KIP-996) and check-quorum."""

from enum import Enum
from random import Random
from typing import NamedTuple

from tinybroker.quorum.contract import Predecessor
from tinybroker.quorum.journal import Ballot, Journal
from tinybroker.quorum.leadership import Leadership
from tinybroker.quorum.roster import Key
from tinybroker_protocol.messages.quorum_vote_request import QuorumVoteRequest
from tinybroker_protocol.messages.quorum_vote_response import QuorumVoteResponse

# Followers learn of a leader's death in the same instant. So that they do not split the vote, each
# waits for those with lower ids, and of two that canvass at once only the better one goes on.
_STAGGER_MS = 15
_TIE_MS = 100

Canvass = list[tuple[Key, QuorumVoteRequest]]


class Timeouts(NamedTuple):
    fetch_ms: int
    election_ms: int
    retry_ms: int
    request_ms: int


class Role(Enum):
    FOLLOWER = "follower"
    PROSPECTIVE = "prospective"
    CANDIDATE = "candidate"
    LEADER = "leader"


class Election:
    """Call `tick` once `deadline_ms` has come, and send the requests that a call returns.

    `leader` is the epoch's leader if known, dead or alive; `in_contact` says that it seems alive.
    """

    def __init__(
        self, me: Key, journal: Journal, timeouts: Timeouts, random: Random, now_ms: int
    ) -> None:
        self.me = me
        self.role = Role.FOLLOWER
        self.leader: Key | None = None
        self.in_contact = False
        self.leadership: Leadership | None = None
        self.predecessor: Predecessor | None = None
        self.deadline_ms = now_ms
        self._journal = journal
        self.timeouts = timeouts
        self._random = random
        self._quiet_until_ms = now_ms
        self._rounds = 0
        self._round_started_ms = now_ms
        self._pre_votes: dict[Key, bool] = {}
        self._votes: list[Key] = []  # not empty while this node may still win its epoch

    @property
    def epoch(self) -> int:
        return self._journal.ballot.epoch

    def retime(self, timeouts: Timeouts) -> None:
        """Deadlines that are already set stay as they are."""
        self.timeouts = timeouts
        if self.leadership is not None:
            self.leadership.timeout_ms = timeouts.fetch_ms

    def tick(self, now_ms: int) -> Canvass:
        if now_ms < self.deadline_ms:
            return []
        if self.leadership is not None:
            self.deadline_ms = now_ms + self.timeouts.fetch_ms // 4
            if not self.leadership.has_quorum(now_ms):
                self.step_down(now_ms)
            return []
        self.in_contact = False
        self.role = Role.FOLLOWER
        self.deadline_ms = now_ms + self._jitter(self.timeouts.election_ms)
        # A voter whose removal is not known to be committed may hold the only log that can win.
        if not any(roster.is_voter(self.me) for roster in self._journal.possible_rosters()):
            return []
        self.role = Role.PROSPECTIVE
        self._rounds += 1
        self._round_started_ms = now_ms
        self._pre_votes = {self.me: True}
        return self._tally_pre_votes(now_ms) if self._alone() else self._canvass(pre_vote=True)

    def vote(self, now_ms: int, request: QuorumVoteRequest) -> QuorumVoteResponse:
        self.observe(now_ms, request.epoch)
        decide = self._pre_vote if request.pre_vote else self._vote
        granted = request.epoch == self.epoch and decide(now_ms, request)
        return QuorumVoteResponse(epoch=self.epoch, granted=granted)

    def count(
        self, now_ms: int, voter: Key, request: QuorumVoteRequest, response: QuorumVoteResponse
    ) -> Canvass:
        self.observe(now_ms, response.epoch)
        if request.epoch != self.epoch or response.error_code:
            return []
        if not response.granted and self.role in (Role.PROSPECTIVE, Role.CANDIDATE):
            backoff_ms = self.timeouts.retry_ms << min(self._rounds, 16)
            self.deadline_ms = min(self.deadline_ms, now_ms + self._jitter(backoff_ms))
        if request.pre_vote and self.role is Role.PROSPECTIVE:
            self._pre_votes[voter] = response.granted
            return self._tally_pre_votes(now_ms)
        if not request.pre_vote and response.granted and self._votes:
            self._votes.append(voter)
            self._tally_votes(now_ms)
        return []

    def observe(self, now_ms: int, epoch: int, leader: Key | None = None) -> None:
        """Take in another node's epoch, and that epoch's leader if it knows one."""
        if epoch > self.epoch:
            if self.role is not Role.FOLLOWER:
                self._follow(now_ms + self._jitter(self.timeouts.election_ms))
            self.leader, self.in_contact, self._votes = None, False, []
            self._journal.cast(Ballot(epoch))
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
            keys = (voter.key for voter in self._journal.roster.voters)
            ahead = sum(key < self.me and key != self.leader for key in keys)
            self.deadline_ms = max(now_ms + ahead * _STAGGER_MS, self._quiet_until_ms)

    def step_down(self, now_ms: int) -> None:
        """Stop leading, and leave the next election to the others."""
        self.leader, self.in_contact = None, False
        self._keep_quiet(now_ms + self.timeouts.fetch_ms)

    def _pre_vote(self, now_ms: int, request: QuorumVoteRequest) -> bool:
        if self.in_contact:
            return False
        rival = Key(request.node_id, request.directory_id)
        theirs, ours = (request.last_epoch, request.end_offset), self._position()
        if theirs < ours:
            if self.role is Role.FOLLOWER:  # we are the better candidate, and one is wanted now
                self.deadline_ms = min(self.deadline_ms, max(now_ms, self._quiet_until_ms))
            return False
        tied = self.role is not Role.FOLLOWER and now_ms < self._round_started_ms + _TIE_MS
        if tied and theirs == ours and self.me < rival and self._pre_votes.get(rival, True):
            return False
        self._keep_quiet(now_ms + self._jitter(self.timeouts.election_ms // 2))
        return True

    def _vote(self, now_ms: int, request: QuorumVoteRequest) -> bool:
        candidate = Key(request.node_id, request.directory_id)
        voted_for = self._journal.ballot.voted_for
        if voted_for is not None or self.leader is not None:
            return voted_for == candidate
        if (request.last_epoch, request.end_offset) < self._position():
            return False
        self._journal.cast(Ballot(self.epoch, candidate))
        self._keep_quiet(now_ms + self._jitter(self.timeouts.election_ms))
        return True

    def _tally_pre_votes(self, now_ms: int) -> Canvass:
        willing = (voter for voter, granted in self._pre_votes.items() if granted)
        if not self._journal.roster.is_majority(willing):
            return []
        self._journal.cast(Ballot(self.epoch + 1, self.me))
        self.role, self.leader, self._votes = Role.CANDIDATE, None, [self.me]
        self.deadline_ms = now_ms + self._jitter(self.timeouts.election_ms)
        self._tally_votes(now_ms)
        return self._canvass(pre_vote=False)

    def _tally_votes(self, now_ms: int) -> None:
        if self._journal.roster.is_majority(self._votes):
            self._votes = []
            self.leadership = Leadership(self.me, self._journal, self.timeouts.fetch_ms, now_ms)
            self.role, self.leader, self.in_contact = Role.LEADER, self.me, True
            self._rounds = 0

    def _canvass(self, *, pre_vote: bool) -> Canvass:
        def ask(voter: Key) -> QuorumVoteRequest:
            return QuorumVoteRequest(
                voter_directory_id=voter.directory_id,
                node_id=self.me.node_id,
                directory_id=self.me.directory_id,
                epoch=self.epoch,
                last_epoch=self._journal.last_epoch,
                end_offset=self._journal.end_offset,
                pre_vote=pre_vote,
            )

        keys = (voter.key for voter in self._journal.roster.voters)
        return [(key, ask(key)) for key in keys if key != self.me]

    def _trust_leader(self, now_ms: int) -> None:
        self._follow(now_ms + self.timeouts.fetch_ms)
        self.in_contact = True
        self._quiet_until_ms = now_ms
        self._rounds = 0

    def _keep_quiet(self, until_ms: int) -> None:
        self._quiet_until_ms = max(self._quiet_until_ms, until_ms)
        self._follow(self._quiet_until_ms)

    def _follow(self, deadline_ms: int) -> None:
        self.role, self.leadership, self.deadline_ms = Role.FOLLOWER, None, deadline_ms

    def _alone(self) -> bool:
        return self._journal.roster.is_majority([self.me])

    def _position(self) -> tuple[int, int]:
        return self._journal.last_epoch, self._journal.end_offset

    def _jitter(self, longest_ms: int) -> int:
        return self._random.randint(longest_ms // 2 + 1, longest_ms + 1)
