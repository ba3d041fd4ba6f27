"""ShareGroupHeartbeat, and the time-out of a member. Nothing is ever revoked or waited for."""

import logging
import zlib

from tinybroker.coordinators.groups.deadlines import REMOVALS_PER_EVENT, RETRY_REMOVAL_MS, Timeout
from tinybroker.coordinators.groups.group import Caller, GroupContext
from tinybroker.coordinators.groups.share import records
from tinybroker.coordinators.groups.share.assignor import partitions_of
from tinybroker.coordinators.groups.share.group import ShareGroup, ShareGroupMember, member_bytes
from tinybroker.coordinators.runtime.records import CoordinatorRecord, Steps
from tinybroker_protocol import messages
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.leave_group_request import MemberIdentity
from tinybroker_protocol.messages.share_group_current_member_assignment_value import TopicPartitions
from tinybroker_protocol.messages.share_group_heartbeat_response import Assignment
from tinybroker_protocol.messages.share_group_heartbeat_response import (
    TopicPartitions as AssignedTopic,
)

logger = logging.getLogger(__name__)

JOIN_EPOCH, LEAVE_EPOCH = 0, -1


class ShareMembership:
    """A share group's `Membership`. The requests of the classic protocol find no member in it."""

    def __init__(self, group: ShareGroup, context: GroupContext) -> None:
        self._group = group
        self._context = context

    def share_heartbeat(
        self, request: messages.ShareGroupHeartbeatRequest, caller: Caller
    ) -> Steps[messages.ShareGroupHeartbeatResponse]:
        group, context, member_id = self._group, self._context, request.member_id
        response = messages.ShareGroupHeartbeatResponse(member_id=member_id)
        if request.member_epoch == LEAVE_EPOCH:
            yield from self._remove(group.members.identify(member_id).id, "it left")
            response.member_epoch = LEAVE_EPOCH
            return response
        self._admit(member_id, request.member_epoch)
        yield self._updating(request, caller)
        group.keep_alive(member_id, context)
        yield from self._follow_topics()
        member = group.members[member_id]
        before = member.current
        if before.member_epoch != group.epoch:
            yield [records.assignment(group.id, member_id, self._assignment(member))]
        response.member_epoch = member.current.member_epoch
        response.heartbeat_interval_ms = context.group_config(group.id).share_heartbeat_interval_ms
        assigned = member.current.assigned_partitions
        may_not_know = request.subscribed_topic_names or request.member_epoch != before.member_epoch
        if may_not_know or assigned != before.assigned_partitions:
            topics = [AssignedTopic(topic_id=t.topic_id, partitions=t.partitions) for t in assigned]
            response.assignment = Assignment(topic_partitions=topics)
        return response

    def sync(
        self, request: messages.SyncGroupRequest, waiter: object
    ) -> Steps[messages.SyncGroupResponse]:
        raise KafkaError(ErrorCode.UNKNOWN_MEMBER_ID)

    def heartbeat(self, request: messages.HeartbeatRequest) -> None:
        raise KafkaError(ErrorCode.UNKNOWN_MEMBER_ID)

    def leave(self, leavers: list[MemberIdentity]) -> Steps[list[ErrorCode]]:
        yield ()
        return [ErrorCode.UNKNOWN_MEMBER_ID] * len(leavers)

    def resume(self) -> Steps[None]:
        yield ()
        self._group.start_sessions(self._context)

    def expire(self) -> Steps[None]:
        deadlines, now_ms = self._group.deadlines, self._context.now_ms
        for _ in range(REMOVALS_PER_EVENT):
            if (due := deadlines.pop_due(now_ms)) is None:
                return
            try:
                yield from self._remove(due[1], "its session timed out")
            except KafkaError:
                deadlines.set(Timeout.SESSION, now_ms + RETRY_REMOVAL_MS, due[1])

    def rebalance(self, reason: str) -> Steps[None]:
        message = f"{self._group.id!r} is a share group, whose members never give up partitions."
        raise KafkaError(ErrorCode.INCONSISTENT_GROUP_PROTOCOL, message)

    def _admit(self, member_id: str, epoch: int) -> None:
        members, most = self._group.members, self._context.config.group_share_max_size
        if epoch != JOIN_EPOCH:
            current = members.identify(member_id).current
            if epoch not in (current.member_epoch, current.previous_member_epoch):
                message = f"The member's epoch is {current.member_epoch}, not {epoch}."
                raise KafkaError(ErrorCode.FENCED_MEMBER_EPOCH, f"{message} It must join again.")
        elif member_id not in members and len(members) >= most:
            message = f"The group has reached group.share.max.size ({most})."
            raise KafkaError(ErrorCode.GROUP_MAX_SIZE_REACHED, message)

    def _updating(
        self, request: messages.ShareGroupHeartbeatRequest, caller: Caller
    ) -> list[CoordinatorRecord]:
        group, member_id, names = self._group, request.member_id, request.subscribed_topic_names
        known = group.members.get(member_id)
        old = (known or ShareGroupMember(member_id)).metadata
        new = records.Member(
            rack_id=request.rack_id or old.rack_id,
            client_id=caller.client_id,
            client_host=caller.client_host,
            subscribed_topic_names=(
                old.subscribed_topic_names if names is None else sorted(set(names))
            ),
        )
        if new == old:
            return []
        held = member_bytes(member_id, old) if known else 0
        self._context.require_room(member_bytes(member_id, new) - held)
        changes = [records.member(group.id, member_id, new)]
        if new.subscribed_topic_names != old.subscribed_topic_names:
            changes.append(records.epoch(group.id, group.epoch + 1, group.topics_hash))
        return changes

    def _follow_topics(self) -> Steps[None]:
        """Initialize new partitions, and raise the epoch if the subscribed topics have changed."""
        group, image = self._group, self._context.image
        if group.hashed_at == image.offset:
            return
        topics = [image.topics[name] for name in group.topics() if name in image.topics]
        topics_hash = 0
        for topic in topics:
            topics_hash = zlib.crc32(topic.id + len(topic.partitions).to_bytes(4), topics_hash)
        changes = group.initializing({t: range(len(t.partitions)) for t in topics}, self._context)
        if topics_hash != group.topics_hash:
            changes.append(records.epoch(group.id, group.epoch + 1, topics_hash))
        yield changes
        group.hashed_at = image.offset

    def _assignment(self, member: ShareGroupMember) -> records.Assignment:
        group, topics = self._group, self._context.image.topics
        assigned = [
            TopicPartitions(
                topic_id=topics[name].id,
                partitions=list(partitions_of(member.id, group.subscribers[name], topics[name])),
            )
            for name in member.metadata.subscribed_topic_names
            if name in topics
        ]
        return records.Assignment(
            member_epoch=group.epoch,
            previous_member_epoch=member.current.member_epoch,
            assigned_partitions=assigned,
        )

    def _remove(self, member_id: str, reason: str) -> Steps[None]:
        group = self._group
        yield [
            *records.member_tombstones(group.id, member_id),
            records.epoch(group.id, group.epoch + 1, group.topics_hash),
        ]
        logger.info("Member %r is out of group %r: %s", member_id, group.id, reason)
