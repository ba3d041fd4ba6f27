"""The groups and offsets of one partition of `__consumer_offsets`."""

import logging
from typing import TypeVar

from tinybroker.coordination.records import Record
from tinybroker.groups.classic.group import ClassicGroup, Reply
from tinybroker.groups.consumer import records as consumer_records
from tinybroker.groups.consumer.group import ConsumerGroup
from tinybroker.groups.offsets import Offsets
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.group_metadata_key import GroupMetadataKey
from tinybroker_protocol.messages.group_metadata_value import GroupMetadataValue
from tinybroker_protocol.messages.offset_commit_key import OffsetCommitKey
from tinybroker_protocol.messages.offset_commit_value import OffsetCommitValue

logger = logging.getLogger(__name__)

Group = ClassicGroup | ConsumerGroup
G = TypeVar("G", ClassicGroup, ConsumerGroup)

MAX_GROUPS = 100_000


class GroupsState:
    def __init__(self) -> None:
        self.groups: dict[str, Group] = {}
        self.offsets = Offsets()
        self.loaded = False
        self.replies: list[Reply] = []  # for the runtime to take after each operation
        self.dropped: set[str] = set()  # groups whose members the last reset turned out

    def replay(self, record: Record, offset: int, producer_id: int) -> None:
        key, value = record.key, record.value
        if isinstance(key, OffsetCommitKey):
            stored = value if isinstance(value, OffsetCommitValue) else None
            self.offsets.replay(key, stored, offset, producer_id)
            if stored is not None and key.group not in self.groups:
                self.groups[key.group] = ClassicGroup(key.group)
        elif isinstance(key, GroupMetadataKey):
            self._replay_classic(
                key.group, value if isinstance(value, GroupMetadataValue) else None
            )
        elif isinstance(key, consumer_records.KEYS):
            self._replay_consumer(key.group_id, record)

    def replay_marker(self, producer_id: int, committed: bool) -> None:
        self.offsets.end_transaction(producer_id, committed)

    def find(self, group_id: str) -> Group:
        if group_id not in self.groups:
            raise KafkaError(ErrorCode.GROUP_ID_NOT_FOUND, f"There is no group {group_id!r}.")
        return self.groups[group_id]

    def find_as(self, kind: type[G], group_id: str) -> G:
        group = self.find(group_id)
        if not isinstance(group, kind):
            message = f"Group {group_id!r} uses the {group.TYPE} protocol."
            raise KafkaError(ErrorCode.GROUP_ID_NOT_FOUND, message)
        return group

    def refuse_if_dropped(self, group_id: str) -> None:
        """Clients give up on a group that is not found, but an unknown member joins again."""
        if group_id in self.dropped and not isinstance(self.groups.get(group_id), ConsumerGroup):
            raise KafkaError(ErrorCode.UNKNOWN_MEMBER_ID, "The cluster was reset.")

    def require_room_for(self, group_id: str) -> None:
        if group_id not in self.groups and len(self.groups) >= MAX_GROUPS:
            message = f"The coordinator's partition already holds {MAX_GROUPS} groups."
            logger.warning("Group %r is refused. %s", group_id, message)
            raise KafkaError(ErrorCode.GROUP_MAX_SIZE_REACHED, message)

    def tombstones(self, group: Group) -> list[Record]:
        """Offsets first, since one that outlived its group would bring the group back."""
        return self.offsets.tombstones(group.id) + group.tombstones()

    def _replay_classic(self, group_id: str, value: GroupMetadataValue | None) -> None:
        group = self.groups.get(group_id)
        if value is None:
            if isinstance(group, ClassicGroup):
                self.replies += group.dismiss_waiters(ErrorCode.REBALANCE_IN_PROGRESS)
                del self.groups[group_id]
        # A live classic group knows more than it stores, so its own record tells it nothing.
        elif not (self.loaded and isinstance(group, ClassicGroup)):
            self.groups[group_id] = ClassicGroup.from_stored(group_id, value)

    def _replay_consumer(self, group_id: str, record: Record) -> None:
        group = self.groups.get(group_id)
        if not isinstance(group, ConsumerGroup):
            if record.value is None:
                return
            group = self.groups[group_id] = ConsumerGroup(group_id)
        if record.value is None and isinstance(record.key, consumer_records.EpochKey):
            del self.groups[group_id]
        else:
            group.replay(record)
