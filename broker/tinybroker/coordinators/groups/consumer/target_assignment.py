"""Working out which partitions each member of a consumer group is to have."""

from collections.abc import Generator

from tinybroker.coordinators.groups.consumer import records
from tinybroker.coordinators.groups.consumer.assignors import ASSIGNORS, Assignment, Subscriber
from tinybroker.coordinators.groups.consumer.group import ConsumerGroup
from tinybroker.coordinators.groups.group import GroupContext
from tinybroker.coordinators.runtime.records import CoordinatorRecord

# A group's size is its partitions and its members' subscriptions. Each takes a few microseconds.
SMALL_SIZE = 500  # assigned anew at every change
MOST_AT_ONCE = 5000  # beyond it, never within a heartbeat
_SIZE_PER_MS_OF_REST = 10
_LONGEST_REST_MS = 5000


def size_of(group: ConsumerGroup, context: GroupContext) -> int:
    topics = context.image.topics
    partitions = sum(len(topics[name].partitions) for name in group.topics() if name in topics)
    matched = sum(map(len, group.matches.values()))
    return partitions + group.subscription_count + len(group.members) * matched


class TargetAssignment:
    """The target for a group as it was at `epoch`. The group may change while it is computed.

    After one, a group that is not small rests, so that the changes of that time share the next.
    """

    def __init__(self, group: ConsumerGroup, context: GroupContext) -> None:
        self.epoch = group.epoch
        self._group = group
        self._size = size_of(group, context)
        self._assignor = ASSIGNORS[
            group.preferred_assignor(context.config.group_consumer_assignors)
        ]
        topics = [t for name in group.topics() if (t := context.image.topics.get(name))]
        self._topic_ids = {topic.name: topic.id for topic in topics}
        self._counts = {topic.id: len(topic.partitions) for topic in topics}
        self._members = {member.id: member.metadata for member in group.members.values()}
        self._previous = dict(group.targets)
        self._matches = dict(group.matches)
        self._shares: Assignment = {}

    def compute(self) -> Generator[None, None, None]:
        ids, subscribers = self._topic_ids, []
        alike: dict[tuple[str, ...], set[bytes]] = {}
        for member_id, metadata in self._members.items():
            matched = self._matches.get(metadata.subscribed_topic_regex or "", ())
            names = (*metadata.subscribed_topic_names, *matched)
            if (topic_ids := alike.get(names)) is None:
                topic_ids = alike[names] = {ids[name] for name in names if name in ids}
            previous = self._previous.get(member_id, ())
            subscribers.append(Subscriber(member_id, metadata.instance_id, topic_ids, previous))
            yield
        self._shares = yield from self._assignor(subscribers, self._counts)

    def finish(self, now_ms: int) -> list[CoordinatorRecord]:
        """The records to write. A static member's share goes to whoever has replaced it."""
        group, changes = self._group, []
        if self._size > SMALL_SIZE:
            rest_ms = min(self._size // _SIZE_PER_MS_OF_REST, _LONGEST_REST_MS)
            group.rests_until_ms = now_ms + rest_ms
        if group.target_epoch >= self.epoch:
            return []
        for member_id, partitions in self._shares.items():
            instance_id = self._members[member_id].instance_id
            member = group.members.get(member_id) or group.members.static.get(instance_id)
            if member and dict.fromkeys(partitions) != group.targets.get(member.id):
                changes.append(records.target(group.id, member.id, partitions))
        return [*changes, records.target_epoch(group.id, self.epoch)]
