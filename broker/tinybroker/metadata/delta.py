"""What changed in an image."""

from tinybroker.metadata.image import Acl, MetadataImage, PartitionKey, TopicImage


class MetadataDelta:
    """What one batch or snapshot changed.

    Handle `removed_topics` first: a name may be back under a new id. The dictionaries are ordered
    sets, and but for `acls` name only what still exists.
    """

    __slots__ = (
        "acls",
        "broker_configs",
        "brokers",
        "partitions",
        "removed_topics",
        "topic_configs",
    )

    def __init__(self) -> None:
        self.partitions: dict[PartitionKey, None] = {}
        self.removed_topics: list[TopicImage] = []
        self.topic_configs: dict[bytes, None] = {}
        self.brokers = False
        self.broker_configs = False
        self.acls: dict[Acl, None] = {}  # added or removed

    @classmethod
    def between(cls, old: MetadataImage, new: MetadataImage) -> "MetadataDelta":
        delta = cls()
        delta.brokers = (old.brokers, old.leaving) != (new.brokers, new.leaving)
        delta.broker_configs = old.broker_configs != new.broker_configs
        delta.acls = {acl: None for acl in old.acls if acl not in new.acls}
        delta.acls |= {acl: None for acl in new.acls if acl not in old.acls}
        delta.removed_topics = [t for t in old.topics.values() if t.id not in new.topics_by_id]
        for topic in new.topics.values():
            before = old.topics_by_id.get(topic.id)
            if topic.config != ({} if before is None else before.config):
                delta.topic_configs[topic.id] = None
        for topic, index, state in new.partitions():
            if state != old.partition(topic.id, index):
                delta.partitions[topic.id, index] = None
        return delta
