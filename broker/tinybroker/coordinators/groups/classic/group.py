"""A classic group's state, and what can be read from it. `rebalance` changes it."""

from collections.abc import Iterable, Mapping
from enum import Enum
from typing import NamedTuple

from tinybroker.coordinators.groups.classic.members import ClassicGroupMember, ClassicMembers
from tinybroker.coordinators.groups.deadlines import Deadlines, Timeout
from tinybroker.coordinators.groups.embedded import CONSUMER_PROTOCOL_TYPE, subscribed_topics
from tinybroker.coordinators.groups.group import (
    MEMBER_BYTES,
    NAME_BYTES,
    Committer,
    DelayedResponse,
    Group,
    GroupContext,
    TopicIdPartition,
)
from tinybroker.coordinators.runtime.records import CoordinatorRecord
from tinybroker_protocol.codec import DecodeError
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import GroupMetadataKey, JoinGroupResponse, SyncGroupResponse
from tinybroker_protocol.messages.describe_groups_response import (
    DescribedGroup,
    DescribedGroupMember,
)
from tinybroker_protocol.messages.group_metadata_value import GroupMetadataValue, MemberMetadata

_STORED_VERSION = 3


class ClassicGroupState(Enum):
    EMPTY = "Empty"
    PREPARING = "PreparingRebalance"
    COMPLETING = "CompletingRebalance"
    STABLE = "Stable"


class InitialDelay(NamedTuple):
    """An empty group's first rebalance waits a while for more members."""

    left_ms: int  # by how much it may still be prolonged
    members: int  # how many there were when this round of waiting began


class ClassicGroup(Group):
    """A group whose leader, one of the members, assigns the partitions.

    It changes in memory, and is stored whole once a generation is complete. A group that only
    stores offsets is an empty classic group.
    """

    TYPE = "classic"

    def __init__(self, group_id: str) -> None:
        self.id = group_id
        self.state = ClassicGroupState.EMPTY
        self.state_since_ms = -1  # by the calendar
        self.generation = 0
        self.protocol_type = ""  # stays empty in a group that only stores offsets
        self.protocol_name: str | None = None
        self.topics: frozenset[str] | None = frozenset()  # subscribed; None when unreadable
        self.members = ClassicMembers(group_id)
        self.deadlines = Deadlines()
        self.initial_delay: InitialDelay | None = None
        self.pending_members: set[str] = set()  # ids that were handed out, and have yet to join
        self.joining: dict[str, object] = {}  # the waiter of each member that awaits a JoinGroup
        self.syncing: dict[str, object] = {}
        self.pending_sync: dict[str, None] = {}  # members yet to ask for their assignment
        self.assigned_bytes = 0
        self.longest_pending_id = 0

    @classmethod
    def from_stored(cls, group_id: str, value: GroupMetadataValue) -> "ClassicGroup":
        group = cls(group_id)
        group.state = ClassicGroupState.STABLE if value.members else ClassicGroupState.EMPTY
        group.state_since_ms = value.current_state_timestamp
        group.generation = value.generation
        group.protocol_type = value.protocol_type
        group.protocol_name = value.protocol
        group.members.leader_id = value.leader
        for stored in value.members:
            member = ClassicGroupMember(
                stored.member_id, stored.group_instance_id, stored.client_id, stored.client_host
            )
            member.session_timeout_ms = stored.session_timeout
            member.rebalance_timeout_ms = stored.rebalance_timeout
            member.protocols = {value.protocol or "": stored.subscription}
            member.assignment = stored.assignment
            group.members.add(member)
            group.assigned_bytes += len(stored.assignment)
        group.read_subscriptions()
        return group

    def record(self, assignments: Mapping[str, bytes] | None = None) -> CoordinatorRecord:
        """The group as it is, or as it would be with new `assignments`."""
        members = [
            MemberMetadata(
                member_id=member.id,
                group_instance_id=member.instance_id,
                client_id=member.client_id,
                client_host=member.client_host,
                rebalance_timeout=member.rebalance_timeout_ms,
                session_timeout=member.session_timeout_ms,
                subscription=self.subscription_of(member),
                assignment=(
                    member.assignment if assignments is None else assignments.get(member.id, b"")
                ),
            )
            for member in self.members.values()
        ]
        value = GroupMetadataValue(
            protocol_type=self.protocol_type,
            generation=self.generation,
            protocol=self.protocol_name,
            leader=self.members.leader_id,
            current_state_timestamp=self.state_since_ms,
            members=members,
        )
        return CoordinatorRecord(GroupMetadataKey(group=self.id), value, _STORED_VERSION)

    def tombstones(self) -> list[CoordinatorRecord]:
        return [CoordinatorRecord(GroupMetadataKey(group=self.id), None)]

    @property
    def state_name(self) -> str:
        return self.state.value

    @property
    def is_empty(self) -> bool:
        return self.state is ClassicGroupState.EMPTY

    @property
    def held_bytes(self) -> int:
        size = len(self.protocol_type) + self.members.held_bytes
        size += len(self.pending_members) * (MEMBER_BYTES + self.longest_pending_id)
        if self.members:
            size += self.assigned_bytes + NAME_BYTES * len(self.topics or ())
        return size

    def subscription_of(self, member: ClassicGroupMember) -> bytes:
        return member.protocols.get(self.protocol_name or "", b"")

    def read_subscriptions(self) -> None:
        try:
            self.topics = frozenset(
                topic
                for member in self.members.values()
                for topic in subscribed_topics(self.subscription_of(member))
            )
        except DecodeError:
            self.topics = None

    def clients(self) -> list[tuple[str, str, bool]]:
        return [(member.id, member.client_id, True) for member in self.members.values()]

    def subscribes_to(self, topic: str) -> bool:
        if self.is_empty:
            return False
        unknown = self.protocol_type != CONSUMER_PROTOCOL_TYPE
        return unknown or self.topics is None or topic in self.topics

    def keep_alive(self, member: ClassicGroupMember, now_ms: int) -> None:
        self.deadlines.set(Timeout.SESSION, now_ms + member.session_timeout_ms, member.id)

    def start_sessions(self, context: GroupContext) -> None:
        for member in self.members.values():
            self.keep_alive(member, context.now_ms)

    def current_member(
        self, member_id: str, instance_id: str | None, generation: int
    ) -> ClassicGroupMember:
        member = self.members.identify(member_id, instance_id)
        if generation != self.generation:
            raise KafkaError(ErrorCode.ILLEGAL_GENERATION)
        return member

    def validate_offset_commit(
        self, committer: Committer, partitions: Iterable[TopicIdPartition], now_ms: int
    ) -> None:
        """A member's commit counts as a heartbeat."""
        member = self.current_member(committer.member_id, committer.instance_id, committer.epoch)
        if not committer.transactional:
            if self.state is ClassicGroupState.COMPLETING:
                raise KafkaError(ErrorCode.REBALANCE_IN_PROGRESS)
            self.keep_alive(member, now_ms)

    def retention_start_ms(self) -> int | None:
        """Offsets last for the whole retention after the last member has left."""
        if self.pending_members or not (self.is_empty or self.state is ClassicGroupState.STABLE):
            return None
        return self.state_since_ms if self.is_empty and self.protocol_type else -1

    def dismiss_waiters(self, code: ErrorCode) -> list[DelayedResponse]:
        replies = [
            DelayedResponse(waiter, JoinGroupResponse(error_code=code, member_id=member_id))
            for member_id, waiter in self.joining.items()
        ]
        replies += [
            DelayedResponse(w, SyncGroupResponse(error_code=code)) for w in self.syncing.values()
        ]
        self.joining.clear()
        self.syncing.clear()
        return replies

    def describe(self) -> DescribedGroup:
        stable = self.state is ClassicGroupState.STABLE
        return DescribedGroup(
            group_id=self.id,
            group_state=self.state_name,
            protocol_type=self.protocol_type,
            protocol_data=(self.protocol_name or "") if stable else "",
            members=[
                DescribedGroupMember(
                    member_id=member.id,
                    group_instance_id=member.instance_id,
                    client_id=member.client_id,
                    client_host=member.client_host,
                    member_metadata=self.subscription_of(member) if stable else b"",
                    member_assignment=member.assignment,
                )
                for member in self.members.values()
            ],
        )
