"""What a node's disk holds, as the state machine sees it: in memory, and without the records."""

from bisect import bisect_right
from typing import NamedTuple

from tinybroker.controller.raft import stored
from tinybroker.controller.raft.member_set import MemberSet, ReplicaKey
from tinybroker_protocol.messages import QuorumSnapshot


class ElectionState(NamedTuple):
    """A node's epoch and its vote in it. A node that forgot them could vote twice in an epoch."""

    epoch: int = 0
    voted_for: ReplicaKey | None = None


class MemberSetEntry(NamedTuple):
    """A member set in the log. It and its epoch hold from `end_offset` until the next entry."""

    end_offset: int
    epoch: int
    member_set: MemberSet


class Snapshot(NamedTuple):
    """The replicated state at a committed offset, which stands in for the log before it."""

    end_offset: int
    last_epoch: int
    member_set: MemberSet
    values: list[bytes]

    def encode(self) -> bytes:
        message = QuorumSnapshot(
            end_offset=self.end_offset,
            last_epoch=self.last_epoch,
            roster=self.member_set.encode(),
            values=self.values,
        )
        return stored.seal(message)

    @classmethod
    def of(cls, message: QuorumSnapshot) -> "Snapshot":
        member_set = MemberSet.decode(message.roster)
        return cls(message.end_offset, message.last_epoch, member_set, message.values)


class LogState:
    """The offsets, epochs and member sets of a node's log, and its synced election state.

    It is never ahead of the disk: `MetadataLog` changes it once a write or a sync is done, and the
    state machine moves only `commit_offset`. Every epoch opens with a member set, so `entries` is
    the log's epoch history too.
    """

    def __init__(self) -> None:
        self.election = ElectionState()
        self.entries = [MemberSetEntry(0, 0, MemberSet())]
        self.snapshot_offset = self.commit_offset = self.flushed_offset = self.end_offset = 0

    @property
    def start_offset(self) -> int:
        return self.entries[0].end_offset

    @property
    def last_epoch(self) -> int:
        return self.entries[-1].epoch

    @property
    def position(self) -> tuple[int, int]:
        """Of two logs, the one with the greater position is the more up to date."""
        return self.last_epoch, self.end_offset

    @property
    def member_set(self) -> MemberSet:
        return self.entries[-1].member_set

    @property
    def member_set_committed(self) -> bool:
        return self.entries[-1].end_offset <= self.commit_offset

    def possible_member_sets(self) -> list[MemberSet]:
        """The committed member set and all after it, any of which may turn out to be the last."""
        return [entry.member_set for entry in self.entries[self.index_at(self.commit_offset) :]]

    def index_at(self, end_offset: int) -> int:
        return bisect_right(self.entries, end_offset, key=lambda entry: entry.end_offset) - 1

    def entry_at(self, end_offset: int) -> MemberSetEntry:
        return self.entries[self.index_at(end_offset)]

    def end_of_epoch(self, epoch: int) -> tuple[int, int] | None:
        """The highest epoch up to `epoch`, and its end offset. None if only a snapshot has it."""
        index = bisect_right(self.entries, epoch, key=lambda entry: entry.epoch)
        if index == 0:
            return None
        end = self.entries[index].end_offset - 1 if index < len(self.entries) else self.end_offset
        return self.entries[index - 1].epoch, end

    def commit(self, offset: int) -> None:
        self.commit_offset = max(self.commit_offset, offset)
