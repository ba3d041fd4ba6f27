"""The groups and offsets of one partition of `__consumer_offsets`."""

import logging
from typing import TypeVar

from tinybroker.coordinators.groups.classic.group import ClassicGroup
from tinybroker.coordinators.groups.consumer import records
from tinybroker.coordinators.groups.consumer.group import ConsumerGroup
from tinybroker.coordinators.groups.evictions import Evictions
from tinybroker.coordinators.groups.group import GROUP_BYTES, DelayedResponse, Group, GroupContext
from tinybroker.coordinators.groups.offsets import OffsetStore
from tinybroker.coordinators.groups.share import records as share
from tinybroker.coordinators.groups.share.group import ShareGroup
from tinybroker.coordinators.runtime.records import CoordinatorRecord, RecordFormats
from tinybroker.coordinators.runtime.topic import CoordinatorTopic, TopicLayout
from tinybroker_protocol import messages
from tinybroker_protocol.errors import ErrorCode, KafkaError

logger = logging.getLogger(__name__)

G = TypeVar("G", bound=Group)

# Under Kafka's type numbers. The last is our own, for what Kafka keeps in `__share_group_state`.
_FORMATS = RecordFormats(
    {
        1: (messages.OffsetCommitKey, messages.OffsetCommitValue),
        2: (messages.GroupMetadataKey, messages.GroupMetadataValue),
        3: (records.EpochKey, records.Epoch),
        5: (records.MetadataKey, records.Metadata),
        6: (records.TargetEpochKey, records.TargetEpoch),
        7: (records.TargetKey, records.Target),
        8: (records.AssignmentKey, records.StoredAssignment),
        10: (share.MemberKey, share.Member),
        11: (share.EpochKey, share.Epoch),
        14: (share.AssignmentKey, share.Assignment),
        15: (share.TopicsKey, share.Topics),
        16: (records.MatchesKey, records.Matches),
        1000: (share.ProgressKey, share.Progress),
    }
)
TOPIC = CoordinatorTopic(
    "__consumer_offsets",
    key_type=0,
    key_name="group",
    formats=_FORMATS,
    layout=lambda config: TopicLayout(
        config.offsets_topic_num_partitions,
        config.offsets_topic_replication_factor,
        config.offsets_topic_segment_bytes,
        {"compression.type": "producer"},
    ),
    commit_timeout_ms=lambda config: config.offsets_commit_timeout_ms,
)

MAX_GROUPS = 100_000


class GroupsState:
    """The group coordinator's `ShardState`."""

    def __init__(self) -> None:
        self.groups: dict[str, Group] = {}
        self.offsets = OffsetStore()
        self.evictions = Evictions()
        self.loaded = False
        self.replies: list[DelayedResponse] = []  # for the coordinator to take after each operation
        self._counted: dict[str, int] = {}  # each group's part of `_group_bytes`
        self._group_bytes = 0

    @property
    def held_bytes(self) -> int:
        return self._group_bytes + self.offsets.held_bytes

    def recount(self, group_id: str) -> None:
        """Call this after a group has changed in another way than by a record."""
        self._group_bytes -= self._counted.pop(group_id, 0)
        if (group := self.groups.get(group_id)) is not None:
            size = self._counted[group.id] = GROUP_BYTES + len(group_id) + group.held_bytes
            self._group_bytes += size

    def replay(self, record: CoordinatorRecord, offset: int, producer_id: int) -> None:
        key, value = record.key, record.value
        if isinstance(key, messages.OffsetCommitKey):
            stored = value if isinstance(value, messages.OffsetCommitValue) else None
            self.offsets.replay(key, stored, offset, producer_id)
            if stored is not None and key.group not in self.groups:
                self.groups[key.group] = ClassicGroup(key.group)
                self.recount(key.group)
        elif isinstance(key, messages.GroupMetadataKey):
            self._replay_classic(
                key.group, value if isinstance(value, messages.GroupMetadataValue) else None
            )
            self.recount(key.group)
        elif isinstance(key, records.MetadataKey) and not key.member_id:
            self.evictions.replay(key.group_id)
        elif isinstance(key, records.KEYS):
            self._replay_own(ConsumerGroup, key.group_id, record)
        elif isinstance(key, share.KEYS):
            self._replay_own(ShareGroup, key.group_id, record)

    def replay_marker(self, producer_id: int, committed: bool) -> None:
        self.offsets.end_transaction(producer_id, committed)

    def find(self, group_id: str) -> Group:
        if group_id not in self.groups:
            raise KafkaError(ErrorCode.GROUP_ID_NOT_FOUND, f"There is no group {group_id!r}.")
        return self.groups[group_id]

    def get_as(self, kind: type[G], group_id: str) -> G | None:
        """For a request or a record of one protocol: the group, if it is of that type."""
        group = self.groups.get(group_id)
        return group if isinstance(group, kind) else None

    def find_as(self, kind: type[G], group_id: str) -> G:
        if group := self.get_as(kind, group_id):
            return group
        message = f"Group {group_id!r} uses the {self.find(group_id).TYPE} protocol."
        raise KafkaError(ErrorCode.GROUP_ID_NOT_FOUND, message)

    def refuse_if_evicted(self, group_id: str) -> None:
        """A client gives up on a group that is not found, but an unknown member joins again."""
        if group_id in self.evictions.group_ids:
            raise KafkaError(ErrorCode.UNKNOWN_MEMBER_ID, "The group's state was replaced.")

    def require_room_for(self, group_id: str, context: GroupContext) -> None:
        if group_id in self.groups:
            return
        context.require_room(GROUP_BYTES + len(group_id))
        if len(self.groups) >= MAX_GROUPS:
            message = f"The coordinator's partition already holds {MAX_GROUPS} groups."
            logger.warning("Group %r is refused. %s", group_id, message)
            raise KafkaError(ErrorCode.GROUP_MAX_SIZE_REACHED, message)

    def tombstones(self, group: Group) -> list[CoordinatorRecord]:
        """Offsets first, since one that outlived its group would bring the group back."""
        return self.offsets.tombstones(group.id) + group.tombstones()

    def _replay_classic(self, group_id: str, value: messages.GroupMetadataValue | None) -> None:
        group = self.get_as(ClassicGroup, group_id)
        if value is None:
            if group:
                self.replies += group.dismiss_waiters(ErrorCode.REBALANCE_IN_PROGRESS)
                del self.groups[group_id]
        # A live classic group knows more than it stores, so its own record tells it nothing.
        elif not (self.loaded and group):
            self.groups[group_id] = ClassicGroup.from_stored(group_id, value)

    def _replay_own(
        self, kind: type[ConsumerGroup | ShareGroup], group_id: str, record: CoordinatorRecord
    ) -> None:
        """For the types of group that replay their records themselves."""
        group = self.get_as(kind, group_id)
        if group is None:
            if record.value is None:
                return
            group = self.groups[group_id] = kind(group_id)
        if record.value is None and isinstance(record.key, records.EpochKey | share.EpochKey):
            del self.groups[group_id]
        else:
            group.replay(record)
        self.recount(group_id)
