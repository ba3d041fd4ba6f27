"""A consumer group's state. But for its deadlines, only replaying a record changes it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

from tinybroker.coordinators.groups.consumer import records
from tinybroker.coordinators.groups.consumer.current_assignment import (
    UNASSIGNED,
    CurrentAssignment,
    MemberState,
    by_topic,
)
from tinybroker.coordinators.groups.deadlines import Deadlines, Timeout
from tinybroker.coordinators.groups.embedded import CONSUMER_PROTOCOL_TYPE
from tinybroker.coordinators.groups.group import (
    MEMBER_BYTES,
    NAME_BYTES,
    Committer,
    Group,
    GroupContext,
    Members,
    TopicIdPartition,
)
from tinybroker.coordinators.runtime.records import CoordinatorRecord
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.consumer_group_describe_response import (
    Assignment,
    DescribedGroup,
    Member,
    TopicPartitions,
)

_FIRST_OFFSET_COMMIT_VERSION = 9
_PARTITION_BYTES = 400  # in a target, in a current assignment, and among the owners


def member_bytes(member_id: str, metadata: records.Metadata) -> int:
    texts = (metadata.instance_id, metadata.rack_id, metadata.client_id, member_id)
    size = MEMBER_BYTES + sum(len(each or "") for each in (*texts, metadata.subscribed_topic_regex))
    names = metadata.subscribed_topic_names
    size += NAME_BYTES * len(names) + sum(map(len, names))
    if classic := metadata.classic_member_metadata:
        size += sum(NAME_BYTES + len(p.name) + len(p.metadata) for p in classic.supported_protocols)
    return size


class ConsumerGroupMember:
    """One member: what it asks for, and what it owns now."""

    __slots__ = ("current", "id", "metadata")

    def __init__(self, member_id: str) -> None:
        self.id = member_id
        self.metadata = records.BLANK_METADATA
        self.current = UNASSIGNED

    @property
    def is_classic(self) -> bool:
        """It speaks the classic protocol, in a group that is changing over."""
        return self.metadata.classic_member_metadata is not None


class ConsumerGroup(Group):
    """A group whose partitions the coordinator assigns.

    Three epochs follow each other: the group's rises when a subscription changes, the target
    assignment is then computed for it, and each member is brought to that target in its own time.
    """

    TYPE = "consumer"
    protocol_type = CONSUMER_PROTOCOL_TYPE

    def __init__(self, group_id: str) -> None:
        self.id = group_id
        self.epoch = 1
        self.topics_hash = 0  # of the subscribed topics, as they were at this epoch
        self.target_epoch = 1
        self.targets: dict[str, dict[TopicIdPartition, None]] = {}
        self.members = Members[ConsumerGroupMember](group_id)
        self.matches: dict[str, Sequence[str]] = {}  # the topics of each subscribed pattern
        self.deadlines = Deadlines()
        self.hashed_at = -1  # the metadata offset at which the hash was last found right
        self.must_revoke_all: set[str] = set()  # members that are to give up everything once
        self.awaits_assignment = False  # from the coordinator, outside any heartbeat
        self.assigning_epoch = 0  # the last for which the coordinator began one
        self.assignment_error: KafkaError | None = None  # why that failed, for the next heartbeat
        self.rests_until_ms = 0
        self.subscription_count = 0  # of members to topics by name
        self._member_bytes = 0
        self._owners: dict[TopicIdPartition, ConsumerGroupMember] = {}
        self._topic_names: Counter[str] = Counter()

    def replay(self, record: CoordinatorRecord) -> None:
        key, value = record.key, record.value
        if isinstance(key, records.MetadataKey):
            self._set_metadata(
                key.member_id, value if isinstance(value, records.Metadata) else None
            )
        elif isinstance(value, records.StoredAssignment) and isinstance(key, records.AssignmentKey):
            self._set_current(self._member(key.member_id), CurrentAssignment.from_stored(value))
        elif isinstance(key, records.AssignmentKey) and key.member_id in self.members:
            self._set_current(self.members[key.member_id], UNASSIGNED)
        elif isinstance(key, records.TargetKey):
            self.targets.pop(key.member_id, None)
            if isinstance(value, records.Target):
                self.targets[key.member_id] = records.read_target(value)
        elif isinstance(key, records.MatchesKey):
            self.matches.pop(key.regular_expression, None)
            if isinstance(value, records.Matches):
                self.matches[key.regular_expression] = value.topics
        elif isinstance(value, records.Epoch):
            self.epoch, self.topics_hash = value.epoch, value.metadata_hash
        elif isinstance(value, records.TargetEpoch):
            self.target_epoch = value.assignment_epoch

    def tombstones(self) -> list[CoordinatorRecord]:
        return [
            *chain(*(records.member_tombstones(self.id, member_id) for member_id in self.members)),
            *(records.matches(self.id, pattern, None) for pattern in self.matches),
            CoordinatorRecord(records.TargetEpochKey(group_id=self.id), None),
            CoordinatorRecord(records.EpochKey(group_id=self.id), None),
        ]

    @property
    def is_empty(self) -> bool:
        return not self.members

    @property
    def state_name(self) -> str:
        if not self.members:
            return "Empty"
        if self.epoch > self.target_epoch:
            return "Assigning"
        reconciled = all(
            m.current.state is MemberState.STABLE and m.current.epoch == self.target_epoch
            for m in self.members.values()
        )
        return "Stable" if reconciled else "Reconciling"

    @property
    def held_bytes(self) -> int:
        patterns = sum(len(each) + NAME_BYTES * len(names) for each, names in self.matches.items())
        return self._member_bytes + patterns + _PARTITION_BYTES * len(self._owners)

    def topics(self) -> list[str]:
        return sorted(set(self._topic_names).union(*self.matches.values()))

    def clients(self) -> list[tuple[str, str, bool]]:
        """Without the static members that have left for a while."""
        members = self.members.values()
        return [(m.id, m.metadata.client_id, m.is_classic) for m in members if m.current.epoch >= 0]

    def subscribes_to(self, topic: str) -> bool:
        return topic in self._topic_names or any(topic in m for m in self.matches.values())

    def patterns(self) -> Mapping[str, Sequence[str]]:
        return self.matches

    def preferred_assignor(self, offered: Sequence[str]) -> str:
        """The one that most members ask for, or else the broker's first."""
        votes = Counter(member.metadata.server_assignor for member in self.members.values())
        return max(offered, key=votes.__getitem__)

    def is_free_for(self, member: ConsumerGroupMember, partition: TopicIdPartition) -> bool:
        return self._owners.get(partition, member) is member

    def keep_alive(self, member: ConsumerGroupMember, context: GroupContext) -> None:
        if classic := member.metadata.classic_member_metadata:
            timeout_ms = classic.session_timeout_ms
        else:
            timeout_ms = context.group_config(self.id).consumer_session_timeout_ms
        self.deadlines.set(Timeout.SESSION, context.now_ms + timeout_ms, member.id)

    def await_member(self, timeout: Timeout, member: ConsumerGroupMember, now_ms: int) -> None:
        """Give it its rebalance time-out for a step, unless that is running already."""
        if not self.deadlines.has(timeout, member.id):
            self.deadlines.set(timeout, now_ms + member.metadata.rebalance_timeout_ms, member.id)

    def start_sessions(self, context: GroupContext) -> None:
        for member in self.members.values():
            self.keep_alive(member, context)
            if member.current.revoking and not member.is_classic:
                self.await_member(Timeout.REVOCATION, member, context.now_ms)

    def validate_offset_commit(
        self, committer: Committer, partitions: Iterable[TopicIdPartition], now_ms: int
    ) -> None:
        member = self.members.identify(committer.member_id)
        too_old = not committer.transactional and committer.version < _FIRST_OFFSET_COMMIT_VERSION
        if too_old and not member.is_classic:
            raise KafkaError(ErrorCode.UNSUPPORTED_VERSION)
        if committer.epoch == member.current.epoch:
            return
        # An earlier epoch is good for the partitions that it has held ever since (KIP-1251).
        held = member.current.partitions
        if committer.epoch > member.current.epoch or any(
            partition not in held or committer.epoch < held[partition] for partition in partitions
        ):
            raise _stale(member)

    def validate_offset_fetch(self, member_id: str | None, epoch: int) -> None:
        if member_id is not None or epoch >= 0:
            member = self.members.identify(member_id or "")
            if epoch != member.current.epoch:
                raise _stale(member)

    def _member(self, member_id: str) -> ConsumerGroupMember:
        # After compaction, any of a member's records may come first.
        if member_id not in self.members:
            self.members[member_id] = ConsumerGroupMember(member_id)
            self._member_bytes += member_bytes(member_id, records.BLANK_METADATA)
        return self.members[member_id]

    def _set_metadata(self, member_id: str, metadata: records.Metadata | None) -> None:
        member = self._member(member_id)
        self._topic_names -= Counter(member.metadata.subscribed_topic_names)
        self.subscription_count -= len(member.metadata.subscribed_topic_names)
        self._member_bytes -= member_bytes(member_id, member.metadata)
        if self.members.static.get(member.metadata.instance_id) is member:
            del self.members.static[member.metadata.instance_id]
        self.hashed_at = -1
        if metadata is None:
            self._set_current(member, UNASSIGNED)
            self.deadlines.forget(member_id)
            self.must_revoke_all.discard(member_id)
            del self.members[member_id]
            return
        member.metadata = metadata
        self._topic_names.update(metadata.subscribed_topic_names)
        self.subscription_count += len(metadata.subscribed_topic_names)
        self._member_bytes += member_bytes(member_id, metadata)
        if metadata.instance_id is not None:
            self.members.static[metadata.instance_id] = member

    def _set_current(self, member: ConsumerGroupMember, current: CurrentAssignment) -> None:
        for partition in member.current.partitions:
            if self._owners.get(partition) is member:
                del self._owners[partition]
        member.current = current
        self._owners.update(dict.fromkeys(current.partitions, member))


def _stale(member: ConsumerGroupMember) -> KafkaError:
    return KafkaError(
        ErrorCode.ILLEGAL_GENERATION if member.is_classic else ErrorCode.STALE_MEMBER_EPOCH
    )


def describe(group: ConsumerGroup, context: GroupContext) -> DescribedGroup:
    """The group as ConsumerGroupDescribe shows it."""
    topics = context.image.topics_by_id

    def named(partitions: Iterable[TopicIdPartition]) -> Assignment:
        return Assignment(
            topic_partitions=[
                TopicPartitions(topic_id=key, topic_name=topics[key].name, partitions=indexes)
                for key, indexes in by_topic(partitions).items()
                if key in topics
            ]
        )

    return DescribedGroup(
        group_id=group.id,
        group_state=group.state_name,
        group_epoch=group.epoch,
        assignment_epoch=group.target_epoch,
        assignor_name=group.preferred_assignor(context.config.group_consumer_assignors),
        members=[
            Member(
                member_id=member.id,
                instance_id=member.metadata.instance_id,
                rack_id=member.metadata.rack_id,
                member_epoch=member.current.epoch,
                client_id=member.metadata.client_id,
                client_host=member.metadata.client_host,
                subscribed_topic_names=member.metadata.subscribed_topic_names,
                subscribed_topic_regex=member.metadata.subscribed_topic_regex,
                assignment=named(member.current.partitions),
                target_assignment=named(group.targets.get(member.id, ())),
                member_type=0 if member.is_classic else 1,
            )
            for member in group.members.values()
        ],
    )
