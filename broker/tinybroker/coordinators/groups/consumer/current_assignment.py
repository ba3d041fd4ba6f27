"""A member's current assignment, and each step from there towards its target (KIP-848).

A partition goes to its new owner only after the old one has confirmed giving it up. A member takes
the target's epoch only once it has nothing left to give up.
"""

from collections.abc import Callable, Collection, Iterable
from enum import IntEnum
from typing import NamedTuple

from tinybroker.coordinators.groups.group import TopicIdPartition
from tinybroker_protocol.messages.consumer_group_current_member_assignment_value import (
    ConsumerGroupCurrentMemberAssignmentValue,
    TopicPartitions,
)

Epochs = dict[TopicIdPartition, int]  # the member epoch at which each partition was assigned

STATIC_LEAVE_EPOCH = -2  # a static member that has left, and whose partitions are kept for it


class MemberState(IntEnum):
    """Kafka's numbers, which are stored."""

    STABLE = 0
    UNREVOKED = 1  # it has partitions to give up
    UNRELEASED = 2  # it waits for others to give up theirs


class CurrentAssignment(NamedTuple):
    """The partitions that a member owns, as far as the coordinator knows, and its epoch."""

    state: MemberState
    epoch: int
    previous_epoch: int
    assigned: Epochs
    revoking: Epochs

    @classmethod
    def from_stored(cls, value: ConsumerGroupCurrentMemberAssignmentValue) -> "CurrentAssignment":
        return cls(
            MemberState(value.state),
            value.member_epoch,
            value.previous_member_epoch,
            _read_epochs(value.assigned_partitions, value.member_epoch),
            _read_epochs(value.partitions_pending_revocation, value.member_epoch),
        )

    def stored(self) -> ConsumerGroupCurrentMemberAssignmentValue:
        return ConsumerGroupCurrentMemberAssignmentValue(
            member_epoch=self.epoch,
            previous_member_epoch=self.previous_epoch,
            state=self.state,
            assigned_partitions=_write_epochs(self.assigned),
            partitions_pending_revocation=_write_epochs(self.revoking),
        )

    @property
    def partitions(self) -> Epochs:
        """All that nobody else may have."""
        return self.assigned | self.revoking

    def revoking_all(self) -> "CurrentAssignment":
        """With everything to be given up."""
        return CurrentAssignment(MemberState.UNREVOKED, self.epoch, self.epoch, {}, self.partitions)

    def advanced(
        self,
        target: Collection[TopicIdPartition],
        target_epoch: int,
        owned: Collection[TopicIdPartition] | None,
        is_free: Callable[[TopicIdPartition], bool],
    ) -> "CurrentAssignment":
        """The next step. `owned` is what the member says it has; None if it did not say."""

        def may_own(partitions: Epochs) -> bool:
            return bool(partitions) and (owned is None or any(p in owned for p in partitions))

        if self.state is MemberState.STABLE and self.epoch == target_epoch:
            return self
        if may_own(self.revoking):
            return self
        kept = {p: epoch for p, epoch in self.assigned.items() if p in target}
        revoking = {p: epoch for p, epoch in self.assigned.items() if p not in target}
        if may_own(revoking):
            return CurrentAssignment(MemberState.UNREVOKED, self.epoch, self.epoch, kept, revoking)
        kept |= {p: target_epoch for p in target if p not in kept and is_free(p)}
        state = MemberState.STABLE if len(kept) == len(target) else MemberState.UNRELEASED
        return CurrentAssignment(state, target_epoch, self.epoch, kept, {})


UNASSIGNED = CurrentAssignment(MemberState.STABLE, 0, -1, {}, {})


def by_topic(partitions: Iterable[TopicIdPartition]) -> dict[bytes, list[int]]:
    topics: dict[bytes, list[int]] = {}
    for topic_id, index in sorted(partitions):
        topics.setdefault(topic_id, []).append(index)
    return topics


def _read_epochs(topics: list[TopicPartitions], member_epoch: int) -> Epochs:
    return {
        (topic.topic_id, index): (
            topic.assignment_epochs[n] if topic.assignment_epochs else max(member_epoch, 0)
        )
        for topic in topics
        for n, index in enumerate(topic.partitions)
    }


def _write_epochs(epochs: Epochs) -> list[TopicPartitions]:
    return [
        TopicPartitions(
            topic_id=topic_id,
            partitions=indexes,
            assignment_epochs=[epochs[topic_id, index] for index in indexes],
        )
        for topic_id, indexes in by_topic(epochs).items()
    ]
