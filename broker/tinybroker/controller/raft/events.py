"""What goes into a step of the state machine, and what comes out."""

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from tinybroker.controller.raft.log_state import ElectionState, Snapshot
from tinybroker.controller.raft.member_set import MemberSet, ReplicaKey
from tinybroker_protocol import messages


class Notice(Enum):
    """The events that carry no data."""

    TICK = "the election's deadline may have come"
    PERSISTED = "a write or a sync is over, and `LogState` shows what it achieved"
    LEADER_REFUSED = "nothing listens at the leader's address"
    RESIGN = "this node is to stop leading"


class VoteReply(NamedTuple):
    voter: ReplicaKey
    request: messages.QuorumVoteRequest
    response: messages.QuorumVoteResponse


class FetchReply(NamedTuple):
    request: messages.QuorumFetchRequest
    response: messages.QuorumFetchResponse


class PeerEpoch(NamedTuple):
    """Another node's epoch, and that epoch's leader if it knows one."""

    epoch: int
    leader: ReplicaKey | None = None


class PeerDisconnected(NamedTuple):
    peer: ReplicaKey


class Proposal(NamedTuple):
    """For a leader to append: the values of one atomic batch, or the next member set."""

    content: Sequence[bytes] | MemberSet


RaftRequest = messages.QuorumVoteRequest | messages.QuorumFetchRequest
RaftEvent = Notice | RaftRequest | VoteReply | FetchReply | PeerEpoch | PeerDisconnected | Proposal


class AppendAsLeader(NamedTuple):
    """Make one batch of this content, stamp it with `epoch`, and append it."""

    epoch: int
    content: Sequence[bytes] | MemberSet


class AppendAsFollower(NamedTuple):
    """Append the leader's batches as they are."""

    batches: bytes


class TruncateTo(NamedTuple):
    """Drop the records from `offset` on, which the leader's log does not have."""

    offset: int


LogWrite = AppendAsLeader | AppendAsFollower | TruncateTo | Snapshot


class Ready(NamedTuple):
    """What a step asks its driver to do, in this order. A failure cancels all that comes after.

    So no node hears of an epoch or a vote that a power loss could take back. An election state
    that could not be synced comes again with every step, until it is.
    """

    election: ElectionState | None = None  # 1. sync it
    write: LogWrite | None = None  # 2. write it; a snapshot replaces the whole log
    requests: Sequence[tuple[ReplicaKey, messages.QuorumVoteRequest]] = ()  # 3. send them
    response: messages.QuorumVoteResponse | None = None  # 4. answer the event with it

    @property
    def waits_for_the_disk(self) -> bool:
        return self.election is not None or isinstance(self.write, TruncateTo | Snapshot)
