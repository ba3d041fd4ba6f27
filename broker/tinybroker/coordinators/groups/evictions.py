"""The groups that were deleted under their members, when their shard's state was replaced."""

from collections.abc import Mapping

from tinybroker.coordinators.groups.classic.group import ClassicGroup
from tinybroker.coordinators.groups.consumer import records
from tinybroker.coordinators.groups.consumer.group import ConsumerGroup
from tinybroker.coordinators.groups.group import Group
from tinybroker.coordinators.groups.share.group import ShareGroup
from tinybroker.coordinators.runtime.records import CoordinatorRecord
from tinybroker.metadata.delta import MetadataDelta
from tinybroker.metadata.image import MetadataImage

_MAX_GROUPS = 100_000


def eviction_record(group_id: str) -> CoordinatorRecord:
    """The tombstone of a member that cannot exist. To any other reader it changes nothing."""
    return CoordinatorRecord(records.MetadataKey(group_id=group_id, member_id=""), None)


class Evictions:
    """Which groups lost their members so. Those members are told to join again."""

    def __init__(self) -> None:
        self.group_ids: dict[str, None] = {}  # from the log, so the next coordinator has them too

    def replay(self, group_id: str) -> None:
        if len(self.group_ids) >= _MAX_GROUPS:
            self.group_ids.clear()
        self.group_ids[group_id] = None

    def awaits_topic(self, group: ConsumerGroup | ShareGroup, image: MetadataImage) -> bool:
        """Whether it came back before a topic of its own. Only a heartbeat can tell it of that."""
        return group.id in self.group_ids and any(t not in image.topics for t in group.topics())

    def awaiting(
        self, groups: Mapping[str, Group], delta: MetadataDelta, image: MetadataImage
    ) -> list[str]:
        """The classic groups that came back before a topic of theirs, which `delta` creates.

        They have to rebalance: librdkafka would look for the topic again only minutes later.
        """
        if not self.group_ids:
            return []
        topics = (image.topics_by_id[topic_id] for topic_id, index in delta.partitions if not index)
        created = {topic.name for topic in topics if topic.partitions[0].partition_epoch == 0}
        return [
            group_id
            for group_id in (self.group_ids if created else ())
            if isinstance(group := groups.get(group_id), ClassicGroup)
            and not created.isdisjoint(group.topics or ())
        ]
