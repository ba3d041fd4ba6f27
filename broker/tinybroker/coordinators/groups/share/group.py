"""A share group's state. But for its deadlines, only replaying a record changes it."""

from bisect import insort
from collections.abc import Container, Iterable, Mapping
from itertools import chain

from tinybroker.coordinators.groups.deadlines import Deadlines, Timeout
from tinybroker.coordinators.groups.group import (
    MEMBER_BYTES,
    NAME_BYTES,
    Committer,
    Group,
    GroupContext,
    Members,
    TopicIdPartition,
)
from tinybroker.coordinators.groups.share import records
from tinybroker.coordinators.runtime.records import CoordinatorRecord
from tinybroker.metadata.image import MetadataImage, TopicImage
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.share_group_state_partition_metadata_value import (
    TopicPartitionsInfo,
)

_PARTITION_BYTES = 450  # with its progress, but for the deliveries
_INDEX_BYTES = 40


def member_bytes(member_id: str, metadata: records.Member) -> int:
    names = metadata.subscribed_topic_names
    texts = (member_id, metadata.client_id, metadata.rack_id or "", *names)
    return MEMBER_BYTES + NAME_BYTES * len(names) + sum(map(len, texts))


class ShareGroupMember:
    """One member: what it asks for, and what it was last told to read."""

    __slots__ = ("current", "id", "metadata")

    def __init__(self, member_id: str) -> None:
        self.id = member_id
        self.metadata = records.Member(rack_id=None)
        self.current = records.Assignment()

    @property
    def held_bytes(self) -> int:
        count = sum(len(topic.partitions) for topic in self.current.assigned_partitions)
        return member_bytes(self.id, self.metadata) + _INDEX_BYTES * count


class ShareGroup(Group):
    """A group whose members read partitions together, and acknowledge each record.

    It has no committed offsets. `progress` takes their place, and is written by the leaders of
    the partitions in `initialized`: those that the group has ever subscribed to, or been given.
    """

    TYPE = protocol_type = "share"

    def __init__(self, group_id: str) -> None:
        self.id = group_id
        self.epoch = 1
        self.topics_hash = 0  # of the subscribed topics, as they were at this epoch
        self.hashed_at = -1  # the metadata offset at which the hash was last found right
        self.members = Members[ShareGroupMember](group_id)
        self.subscribers: dict[str, list[str]] = {}  # the sorted member ids of each topic
        self.initialized: dict[bytes, TopicPartitionsInfo] = {}
        self.progress: dict[TopicIdPartition, records.Progress] = {}
        self.deadlines = Deadlines()
        self._member_bytes = self._topic_bytes = self._delivery_bytes = 0

    def replay(self, record: CoordinatorRecord) -> None:
        key, value = record.key, record.value
        if isinstance(key, records.ProgressKey):
            if former := self.progress.pop((key.topic_id, key.partition), None):
                self._delivery_bytes -= len(former.deliveries)
            if isinstance(value, records.Progress):
                self.progress[key.topic_id, key.partition] = value
                self._delivery_bytes += len(value.deliveries)
        elif isinstance(key, records.MemberKey | records.AssignmentKey):
            self._replay_member(key.member_id, record)
        elif isinstance(key, records.TopicsKey):
            topics = value.initialized_topics if isinstance(value, records.Topics) else []
            self.initialized = {topic.topic_id: topic for topic in topics}
            self._topic_bytes = _PARTITION_BYTES * sum(len(topic.partitions) for topic in topics)
        elif isinstance(value, records.Epoch):
            self.epoch, self.topics_hash = value.epoch, value.metadata_hash

    def tombstones(self) -> list[CoordinatorRecord]:
        return [
            *chain(*(records.member_tombstones(self.id, member_id) for member_id in self.members)),
            *(records.progress(self.id, where, None) for where in self.progress),
            CoordinatorRecord(records.TopicsKey(group_id=self.id), None),
            CoordinatorRecord(records.EpochKey(group_id=self.id), None),
        ]

    def without_members(self) -> list[CoordinatorRecord]:
        """The records of an empty group that has got as far as this one."""
        return [
            records.epoch(self.id, self.epoch, self.topics_hash),
            records.topics(self.id, self.initialized.values()),
            *(records.progress(self.id, where, value) for where, value in self.progress.items()),
        ]

    def orphans(self, image: MetadataImage) -> list[CoordinatorRecord]:
        return self.forgetting(
            {each for each in self.initialized if each not in image.topics_by_id}
        )

    def forgetting(self, topic_ids: Container[bytes]) -> list[CoordinatorRecord]:
        """The records after which the group is as if it had never read these topics."""
        kept = [topic for topic in self.initialized.values() if topic.topic_id not in topic_ids]
        if len(kept) == len(self.initialized):
            return []
        gone = [where for where in self.progress if where[0] in topic_ids]
        return [*(records.progress(self.id, w, None) for w in gone), records.topics(self.id, kept)]

    def initializing(
        self, wanted: Mapping[TopicImage, Iterable[int]], context: GroupContext
    ) -> list[CoordinatorRecord]:
        """The record that adds these partitions to `initialized`, if any is new."""
        topics, added = dict(self.initialized), 0
        for topic, indexes in wanted.items():
            had = topics[topic.id].partitions if topic.id in topics else []
            if len(partitions := sorted({*had, *indexes})) > len(had):
                added += len(partitions) - len(had)
                topics[topic.id] = TopicPartitionsInfo(
                    topic_id=topic.id, topic_name=topic.name, partitions=partitions
                )
        context.require_room(_PARTITION_BYTES * added)
        return [records.topics(self.id, topics.values())] if added else []

    @property
    def is_empty(self) -> bool:
        return not self.members

    @property
    def state_name(self) -> str:
        return "Stable" if self.members else "Empty"

    @property
    def held_bytes(self) -> int:
        return self._member_bytes + self._topic_bytes + self._delivery_bytes

    def topics(self) -> list[str]:
        return sorted(self.subscribers)

    def clients(self) -> list[tuple[str, str, bool]]:
        return [(member.id, member.metadata.client_id, False) for member in self.members.values()]

    def subscribes_to(self, topic: str) -> bool:
        return topic in self.subscribers

    def keep_alive(self, member_id: str, context: GroupContext) -> None:
        timeout_ms = context.group_config(self.id).share_session_timeout_ms
        self.deadlines.set(Timeout.SESSION, context.now_ms + timeout_ms, member_id)

    def start_sessions(self, context: GroupContext) -> None:
        for member_id in self.members:
            self.keep_alive(member_id, context)

    def require_offsets(self) -> None:
        message = f"Group {self.id!r} is a share group, and so has no committed offsets."
        raise KafkaError(ErrorCode.GROUP_ID_NOT_FOUND, message)

    def validate_offset_commit(
        self, committer: Committer, partitions: Iterable[TopicIdPartition], now_ms: int
    ) -> None:
        self.require_offsets()

    def retention_start_ms(self) -> int | None:
        """As in Kafka, it stays until it is deleted."""
        return None

    def _replay_member(self, member_id: str, record: CoordinatorRecord) -> None:
        value = record.value
        if member := self.members.get(member_id):
            self._member_bytes -= member.held_bytes
        elif value is None:
            return
        else:  # after compaction, either of a member's records may come first
            member = self.members[member_id] = ShareGroupMember(member_id)
        if isinstance(record.key, records.AssignmentKey):
            member.current = (
                value if isinstance(value, records.Assignment) else records.Assignment()
            )
        elif isinstance(value, records.Member):
            self._subscribe(member, value.subscribed_topic_names)
            member.metadata = value
        else:
            self._subscribe(member, [])
            self.deadlines.forget(member_id)
            del self.members[member_id]
            return
        self._member_bytes += member.held_bytes

    def _subscribe(self, member: ShareGroupMember, names: list[str]) -> None:
        self.hashed_at = -1
        for name in member.metadata.subscribed_topic_names:
            self.subscribers[name].remove(member.id)
            if not self.subscribers[name]:
                del self.subscribers[name]
        for name in names:
            insort(self.subscribers.setdefault(name, []), member.id)
