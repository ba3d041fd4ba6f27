"""A classic group's state, and what can be read from it. `rebalance` changes it."""

from collections.abc import Mapping
from enum import Enum
from typing import NamedTuple

from tinybroker.coordination.records import Record
from tinybroker.groups.classic.roster import Member, Roster
from tinybroker.groups.context import Committer, Context
from tinybroker.groups.deadlines import Deadlines, Wait
from tinybroker.groups.embedded import CONSUMER_PROTOCOL_TYPE, subscribed_topics
from tinybroker_protocol.codec import DecodeError
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.describe_groups_response import (
    DescribedGroup,
    DescribedGroupMember,
)
from tinybroker_protocol.messages.group_metadata_key import GroupMetadataKey
from tinybroker_protocol.messages.group_metadata_value import GroupMetadataValue, MemberMetadata
from tinybroker_protocol.messages.join_group_response import JoinGroupResponse
from tinybroker_protocol.messages.sync_group_response import SyncGroupResponse

_STORED_VERSION = 3


class Phase(Enum):
    EMPTY = "Empty"
    PREPARING = "PreparingRebalance"
    COMPLETING = "CompletingRebalance"
    STABLE = "Stable"


class Reply(NamedTuple):
    """The answer to a request that had to wait. The waiter means something only to the runtime."""

    waiter: object
    response: JoinGroupResponse | SyncGroupResponse


class InitialDelay(NamedTuple):
    """An empty group's first rebalance waits a while for more members."""

    left_ms: int  # by how much it may still be prolonged
    members: int  # how many there were when this round of waiting began


class ClassicGroup:
    TYPE = "classic"

    __slots__ = (
        "deadlines",
        "generation",
        "id",
        "initial_delay",
        "invited",
        "joining",
        "phase",
        "phase_since_ms",
        "protocol_name",
        "protocol_type",
        "roster",
        "syncing",
        "topics",
        "unsynced",
    )

    def __init__(self, group_id: str) -> None:
        self.id = group_id
        self.phase = Phase.EMPTY
        self.phase_since_ms = -1  # by the calendar
        self.generation = 0
        self.protocol_type = ""  # stays empty in a group that only stores offsets
        self.protocol_name: str | None = None
        self.topics: frozenset[str] | None = frozenset()  # subscribed; None when unreadable
        self.roster = Roster()
        self.deadlines = Deadlines()
        self.initial_delay: InitialDelay | None = None
        self.invited: set[str] = set()  # ids that were handed out, and have yet to join
        self.joining: dict[str, object] = {}  # the waiter of each member that awaits a JoinGroup
        self.syncing: dict[str, object] = {}
        self.unsynced: dict[str, None] = {}  # members yet to ask for this generation's assignment

    @classmethod
    def from_stored(cls, group_id: str, value: GroupMetadataValue) -> "ClassicGroup":
        group = cls(group_id)
        group.phase = Phase.STABLE if value.members else Phase.EMPTY
        group.phase_since_ms = value.current_state_timestamp
        group.generation = value.generation
        group.protocol_type = value.protocol_type
        group.protocol_name = value.protocol
        group.roster.leader_id = value.leader
        for stored in value.members:
            member = Member(
                stored.member_id, stored.group_instance_id, stored.client_id, stored.client_host
            )
            member.session_timeout_ms = stored.session_timeout
            member.rebalance_timeout_ms = stored.rebalance_timeout
            member.protocols = {value.protocol or "": stored.subscription}
            member.assignment = stored.assignment
            group.roster.add(member)
        group.read_subscriptions()
        return group

    def record(self, assignments: Mapping[str, bytes] | None = None) -> Record:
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
            for member in self.roster.members.values()
        ]
        value = GroupMetadataValue(
            protocol_type=self.protocol_type,
            generation=self.generation,
            protocol=self.protocol_name,
            leader=self.roster.leader_id,
            current_state_timestamp=self.phase_since_ms,
            members=members,
        )
        return Record(GroupMetadataKey(group=self.id), value, _STORED_VERSION)

    def tombstones(self) -> list[Record]:
        return [Record(GroupMetadataKey(group=self.id), None)]

    @property
    def state_name(self) -> str:
        return self.phase.value

    @property
    def is_empty(self) -> bool:
        return self.phase is Phase.EMPTY

    def subscription_of(self, member: Member) -> bytes:
        return member.protocols.get(self.protocol_name or "", b"")

    def read_subscriptions(self) -> None:
        try:
            self.topics = frozenset(
                topic
                for member in self.roster.members.values()
                for topic in subscribed_topics(self.subscription_of(member))
            )
        except DecodeError:
            self.topics = None

    def subscribes_to(self, topic: str) -> bool:
        """Whether the members may be reading `topic`; true when that cannot be told."""
        if self.is_empty:
            return False
        unknown = self.protocol_type != CONSUMER_PROTOCOL_TYPE
        return unknown or self.topics is None or topic in self.topics

    def keep_alive(self, member: Member, now_ms: int) -> None:
        self.deadlines.set(Wait.SESSION, now_ms + member.session_timeout_ms, member.id)

    def start_sessions(self, context: Context) -> None:
        for member in self.roster.members.values():
            self.keep_alive(member, context.now_ms)

    def current_member(self, member_id: str, instance_id: str | None, generation: int) -> Member:
        member = self.roster.identify(member_id, instance_id)
        if generation != self.generation:
            raise KafkaError(ErrorCode.ILLEGAL_GENERATION)
        return member

    def admit_commit(self, committer: Committer, now_ms: int) -> None:
        """Raise unless `committer` may commit now. A member's commit counts as a heartbeat."""
        if (committer.epoch < 0 and self.is_empty) or (
            committer.anonymous and committer.transactional
        ):
            return
        member = self.current_member(committer.member_id, committer.instance_id, committer.epoch)
        if not committer.transactional:
            if self.phase is Phase.COMPLETING:
                raise KafkaError(ErrorCode.REBALANCE_IN_PROGRESS)
            self.keep_alive(member, now_ms)

    def dismiss_waiters(self, code: ErrorCode) -> list[Reply]:
        replies = [
            Reply(waiter, JoinGroupResponse(error_code=code, member_id=member_id))
            for member_id, waiter in self.joining.items()
        ]
        replies += [Reply(w, SyncGroupResponse(error_code=code)) for w in self.syncing.values()]
        self.joining.clear()
        self.syncing.clear()
        return replies

    def describe(self) -> DescribedGroup:
        stable = self.phase is Phase.STABLE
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
                for member in self.roster.members.values()
            ],
        )
