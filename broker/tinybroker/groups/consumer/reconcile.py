"""The steps that take a consumer group to a new epoch, a new target, and each member to that."""

import zlib
from collections.abc import Collection, Mapping, Sequence

from tinybroker.coordination.records import Record, Steps
from tinybroker.groups.consumer import records
from tinybroker.groups.consumer.assignors import ASSIGNORS, Subscriber
from tinybroker.groups.consumer.group import ConsumerGroup, Member
from tinybroker.groups.consumer.holding import Partition
from tinybroker.groups.context import Context
from tinybroker_protocol.errors import ErrorCode, KafkaError


class Reconciler:
    __slots__ = ("_context", "_group")

    def __init__(self, group: ConsumerGroup, context: Context) -> None:
        self._group = group
        self._context = context

    def require_room(self) -> None:
        limit = self._context.config.group_consumer_max_size
        if len(self._group.members) >= limit:
            message = f"The group has {limit} members, which is group.consumer.max.size."
            raise KafkaError(ErrorCode.GROUP_MAX_SIZE_REACHED, message)

    def take_over(self, former: Member, member_id: str) -> Steps[None]:
        """Give a static member's place, with its partitions, to its next incarnation."""
        group = self._group
        holding = former.holding._replace(
            epoch=0, previous_epoch=0, assigned=dict.fromkeys(former.holding.assigned, 0)
        )
        yield [
            *records.gone(group.id, former.id),
            records.profile(group.id, member_id, former.profile),
            records.target(group.id, member_id, group.targets.get(former.id, ())),
            records.holding(group.id, member_id, holding),
        ]
        group.keep_alive(group.members[member_id], self._context)

    def enrol(
        self, member_id: str, profile: records.Profile, matches: Mapping[str, Sequence[str]]
    ) -> Steps[Member]:
        """Add or update a member, and bring the group's epoch and target up to date.

        `matches` has the present topics of the member's pattern, and of any of the group's.
        """
        group = self._group
        known = group.members.get(member_id)
        before = known.profile if known else records.BLANK_PROFILE
        changes = [
            records.matches(group.id, pattern, topics)
            for pattern, topics in matches.items()
            if (pattern in group.matches or pattern == profile.subscribed_topic_regex)
            and topics != group.matches.get(pattern)
        ]
        new_epoch = bool(changes) or _wishes(profile) != _wishes(before)
        if known is None or profile != before:
            changes.append(records.profile(group.id, member_id, profile))
        if new_epoch:
            changes += self._unused_patterns({member_id: profile})
            changes.append(self._next_epoch())
        yield changes
        member = group.members[member_id]
        group.keep_alive(member, self._context)
        yield from self.follow_topics()
        if group.epoch > group.target_epoch:
            yield self._assign()
        return member

    def advance(self, member: Member, owned: Collection[Partition] | None) -> Steps[None]:
        group = self._group
        if member.id in group.recalled and member.holding.assigned:
            holding = member.holding.recalled()
        else:
            holding = member.holding.advanced(
                group.targets.get(member.id, {}),
                group.target_epoch,
                owned,
                lambda partition: group.is_free_for(member, partition),
            )
        if holding != member.holding:
            yield [records.holding(group.id, member.id, holding)]
        group.recalled.discard(member.id)

    def remove(self, member: Member) -> Steps[None]:
        group = self._group
        changes = records.gone(group.id, member.id)
        changes += self._unused_patterns({member.id: records.BLANK_PROFILE})
        changes.append(self._next_epoch())
        if len(group.members) == 1:
            changes.append(records.target_epoch(group.id, group.epoch + 1))
        yield changes

    def recall_everything(self) -> Steps[None]:
        """Have every member give up its partitions and take them anew, as in an eager rebalance."""
        group = self._group
        if group.members:
            yield [self._next_epoch()]
            group.recalled = {m.id for m in group.members.values() if not m.is_classic}

    def follow_topics(self) -> Steps[None]:
        """Start a new epoch if a subscribed topic came, went or grew."""
        group = self._group
        if group.hashed_at != self._context.image.offset:
            topics_hash = self._hash_topics()
            if topics_hash != group.topics_hash:
                # An epoch that has no target yet can take this change as well.
                epoch = max(group.epoch, group.target_epoch + 1)
                yield [records.epoch(group.id, epoch, topics_hash)]
            group.hashed_at = self._context.image.offset

    def _next_epoch(self) -> Record:
        self._group.hashed_at = -1
        return records.epoch(self._group.id, self._group.epoch + 1, self._group.topics_hash)

    def _unused_patterns(self, changed: Mapping[str, records.Profile]) -> list[Record]:
        group = self._group
        if not group.matches:
            return []
        profiles = {member.id: member.profile for member in group.members.values()} | dict(changed)
        used = {profile.subscribed_topic_regex for profile in profiles.values()}
        return [records.matches(group.id, p, None) for p in group.matches if p not in used]

    def _hash_topics(self) -> int:
        topics_hash = 0
        for name in self._group.topics():
            if topic := self._context.image.topics.get(name):
                topics_hash = zlib.crc32(topic.id + len(topic.partitions).to_bytes(4), topics_hash)
        return topics_hash

    def _assign(self) -> list[Record]:
        group, topics = self._group, self._context.image.topics
        counts = {topics[n].id: len(topics[n].partitions) for n in group.topics() if n in topics}
        subscribers = [
            Subscriber(
                member.id,
                member.profile.instance_id,
                {topics[name].id for name in group.topics_of(member.profile) if name in topics},
                group.targets.get(member.id, ()),
            )
            for member in group.members.values()
        ]
        assignor = group.preferred_assignor(self._context.config.group_consumer_assignors)
        changes = [
            records.target(group.id, member_id, partitions)
            for member_id, partitions in ASSIGNORS[assignor](subscribers, counts).items()
            if dict.fromkeys(partitions) != group.targets.get(member_id)
        ]
        return [*changes, records.target_epoch(group.id, group.epoch)]


def _wishes(profile: records.Profile) -> tuple[object, ...]:
    """The part of a profile that the assignment depends on."""
    pattern = profile.subscribed_topic_regex or None
    return profile.subscribed_topic_names, pattern, profile.server_assignor
