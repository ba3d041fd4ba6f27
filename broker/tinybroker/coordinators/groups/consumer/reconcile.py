"""The steps that take a consumer group to a new epoch, a new target, and each member to that."""

import zlib
from collections.abc import Collection, Mapping, Sequence

from tinybroker.coordinators.groups.consumer import records
from tinybroker.coordinators.groups.consumer.group import (
    ConsumerGroup,
    ConsumerGroupMember,
    member_bytes,
)
from tinybroker.coordinators.groups.consumer.target_assignment import (
    MOST_AT_ONCE,
    TargetAssignment,
    size_of,
)
from tinybroker.coordinators.groups.group import GroupContext, TopicIdPartition
from tinybroker.coordinators.runtime.records import CoordinatorRecord, Steps
from tinybroker.ports.slices import at_once
from tinybroker_protocol.errors import ErrorCode, KafkaError


class GroupReconciler:
    """Takes those steps for one event, whichever protocol the member speaks."""

    __slots__ = ("_context", "_group")

    def __init__(self, group: ConsumerGroup, context: GroupContext) -> None:
        self._group = group
        self._context = context

    def require_room(self) -> None:
        limit = self._context.config.group_consumer_max_size
        if len(self._group.members) >= limit:
            message = f"The group has {limit} members, which is group.consumer.max.size."
            raise KafkaError(ErrorCode.GROUP_MAX_SIZE_REACHED, message)

    def replace_static_member(self, former: ConsumerGroupMember, member_id: str) -> Steps[None]:
        """Give a static member's place, with its partitions, to its next incarnation."""
        group = self._group
        current = former.current._replace(
            epoch=0, previous_epoch=0, assigned=dict.fromkeys(former.current.assigned, 0)
        )
        yield [
            *records.member_tombstones(group.id, former.id),
            records.metadata(group.id, member_id, former.metadata),
            records.target(group.id, member_id, group.targets.get(former.id, ())),
            records.assignment(group.id, member_id, current),
        ]
        group.keep_alive(group.members[member_id], self._context)

    def update_member(
        self, member_id: str, metadata: records.Metadata, matches: Mapping[str, Sequence[str]]
    ) -> Steps[ConsumerGroupMember]:
        """Add or update a member, and bring the group's epoch and target up to date.

        `matches` has the present topics of the member's pattern, and of any of the group's.
        """
        group = self._group
        known = group.members.get(member_id)
        before = known.metadata if known else records.BLANK_METADATA
        changes = [
            records.matches(group.id, pattern, topics)
            for pattern, topics in matches.items()
            if (pattern in group.matches or pattern == metadata.subscribed_topic_regex)
            and topics != group.matches.get(pattern)
        ]
        new_epoch = bool(changes) or _subscription(metadata) != _subscription(before)
        if known is None or metadata != before:
            growth = member_bytes(member_id, metadata)
            growth -= member_bytes(member_id, before) if known else 0
            self._context.require_room(max(growth, new_epoch))  # new topics bring partitions
            changes.append(records.metadata(group.id, member_id, metadata))
        if new_epoch:
            changes += self._unused_patterns({member_id: metadata})
            changes.append(self._next_epoch())
        yield changes
        member = group.members[member_id]
        group.keep_alive(member, self._context)
        yield from self.follow_topics()
        if group.epoch > group.target_epoch:
            yield from self._assign()
        return member

    def advance(
        self, member: ConsumerGroupMember, owned: Collection[TopicIdPartition] | None
    ) -> Steps[None]:
        group = self._group
        if member.id in group.must_revoke_all and member.current.assigned:
            current = member.current.revoking_all()
        else:
            current = member.current.advanced(
                group.targets.get(member.id, {}),
                group.target_epoch,
                owned,
                lambda partition: group.is_free_for(member, partition),
            )
        if current != member.current:
            yield [records.assignment(group.id, member.id, current)]
        group.must_revoke_all.discard(member.id)

    def remove(self, member: ConsumerGroupMember) -> Steps[None]:
        group = self._group
        changes = records.member_tombstones(group.id, member.id)
        changes += self._unused_patterns({member.id: records.BLANK_METADATA})
        changes.append(self._next_epoch())
        if len(group.members) == 1:
            changes.append(records.target_epoch(group.id, group.epoch + 1))
        yield changes

    def revoke_everything(self) -> Steps[None]:
        """Have every member give up its partitions and take them anew, as in an eager rebalance."""
        group = self._group
        if group.members:
            yield [self._next_epoch()]
            group.must_revoke_all = {m.id for m in group.members.values() if not m.is_classic}

    def follow_topics(self) -> Steps[None]:
        """Start a new epoch if a subscribed topic came, went or grew."""
        group = self._group
        if group.hashed_at != self._context.image.offset:
            topics_hash = self._hash_topics()
            if topics_hash != group.topics_hash:
                # An epoch whose target is not begun yet can take this change as well.
                epoch = max(group.epoch, group.target_epoch + 1, group.assigning_epoch + 1)
                yield [records.epoch(group.id, epoch, topics_hash)]
            group.hashed_at = self._context.image.offset

    def _next_epoch(self) -> CoordinatorRecord:
        self._group.hashed_at = -1
        return records.epoch(self._group.id, self._group.epoch + 1, self._group.topics_hash)

    def _unused_patterns(self, changed: Mapping[str, records.Metadata]) -> list[CoordinatorRecord]:
        group = self._group
        if not group.matches:
            return []
        by_member = {member.id: member.metadata for member in group.members.values()} | dict(
            changed
        )
        used = {metadata.subscribed_topic_regex for metadata in by_member.values()}
        return [records.matches(group.id, p, None) for p in group.matches if p not in used]

    def _hash_topics(self) -> int:
        topics_hash = 0
        for name in self._group.topics():
            if topic := self._context.image.topics.get(name):
                topics_hash = zlib.crc32(topic.id + len(topic.partitions).to_bytes(4), topics_hash)
        return topics_hash

    def _assign(self) -> Steps[None]:
        """Now, if that is cheap. Otherwise the coordinator does it, between other events."""
        group, context = self._group, self._context
        if (error := group.assignment_error) is not None:
            group.assignment_error = None
            raise error
        if group.awaits_assignment:
            return
        if context.now_ms < group.rests_until_ms or size_of(group, context) > MOST_AT_ONCE:
            group.awaits_assignment = True
            return
        assignment = TargetAssignment(group, context)
        at_once(assignment.compute())
        yield assignment.finish(context.now_ms)


def _subscription(metadata: records.Metadata) -> tuple[object, ...]:
    """The part of a member's metadata that the assignment depends on."""
    pattern = metadata.subscribed_topic_regex or None
    return metadata.subscribed_topic_names, pattern, metadata.server_assignor
