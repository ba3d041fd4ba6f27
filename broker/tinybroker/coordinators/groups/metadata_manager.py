"""Takes each event of membership to the protocol of its group, or changes the group's protocol."""

import logging
from collections.abc import Mapping, Sequence

from tinybroker.config.topic import TopicConfig
from tinybroker.coordinators.groups.classic.group import ClassicGroup
from tinybroker.coordinators.groups.classic.join import ClassicJoin
from tinybroker.coordinators.groups.classic.rebalance import ClassicMembership
from tinybroker.coordinators.groups.consumer import heartbeat, migration, records
from tinybroker.coordinators.groups.consumer.current_assignment import STATIC_LEAVE_EPOCH
from tinybroker.coordinators.groups.consumer.group import ConsumerGroup
from tinybroker.coordinators.groups.consumer.membership import ConsumerMembership
from tinybroker.coordinators.groups.group import Caller, GroupContext, Membership
from tinybroker.coordinators.groups.share import records as share_records
from tinybroker.coordinators.groups.share.group import ShareGroup
from tinybroker.coordinators.groups.share.membership import JOIN_EPOCH, ShareMembership
from tinybroker.coordinators.groups.state import TOPIC, GroupsState
from tinybroker.coordinators.runtime.records import CoordinatorRecord, Steps
from tinybroker_protocol import messages
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.leave_group_request import MemberIdentity

logger = logging.getLogger(__name__)


class GroupMetadataManager:
    """The events of one group. Where an answer is None, it will come as a reply to the waiter.

    Only joining can create a group or choose its type. The other events go to its `Membership`.
    """

    __slots__ = ("_context", "_group_id", "_state")

    def __init__(self, state: GroupsState, context: GroupContext, group_id: str) -> None:
        self._state = state
        self._context = context
        self._group_id = group_id

    def join(
        self, request: messages.JoinGroupRequest, caller: Caller, waiter: object
    ) -> Steps[messages.JoinGroupResponse | None]:
        state, context, group_id = self._state, self._context, self._group_id
        self._require_storable(request, caller)
        if state.get_as(ShareGroup, group_id):
            raise KafkaError(ErrorCode.INCONSISTENT_GROUP_PROTOCOL)
        consumers = state.get_as(ConsumerGroup, group_id)
        if consumers and not consumers.is_empty:
            if context.config.group_consumer_migration_policy == "disabled":
                raise KafkaError(ErrorCode.INCONSISTENT_GROUP_PROTOCOL)
            membership = ConsumerMembership(consumers, context, state)
            response = yield from membership.join(request, caller)
            # A static member may have replaced the last one of the consumer protocol.
            yield from membership.downgrade(list(consumers.members.values()))
            return response
        if not state.get_as(ClassicGroup, group_id):
            if request.member_id:
                raise KafkaError(ErrorCode.UNKNOWN_MEMBER_ID)
            fresh = ClassicGroup(group_id)
            fresh.state_since_ms = context.wall_ms
            yield self._creation(fresh.record())
        group = state.find_as(ClassicGroup, group_id)
        join = ClassicJoin(group, context, state.replies, request, caller, waiter)
        return (yield from join.run())

    def consumer_heartbeat(
        self,
        request: messages.ConsumerGroupHeartbeatRequest,
        caller: Caller,
        matches: Mapping[str, Sequence[str]],
    ) -> Steps[messages.ConsumerGroupHeartbeatResponse]:
        if request.member_epoch == 0 and not self._state.get_as(ConsumerGroup, self._group_id):
            yield from self._make_consumer_group()
        group = self._state.find_as(ConsumerGroup, self._group_id)
        if request.member_epoch >= 0:
            context = self._context
            response = yield from heartbeat.heartbeat(group, context, request, caller, matches)
            response.heartbeat_interval_ms = self._hastened(group, response.heartbeat_interval_ms)
            return response
        member = group.members.identify(request.member_id, request.instance_id)
        if request.member_epoch == STATIC_LEAVE_EPOCH:
            yield from heartbeat.leave_temporarily(group, member)
        else:
            membership = ConsumerMembership(group, self._context, self._state)
            yield from membership.remove(member, "it left")
        return messages.ConsumerGroupHeartbeatResponse(
            member_id=member.id, member_epoch=request.member_epoch
        )

    def share_heartbeat(
        self, request: messages.ShareGroupHeartbeatRequest, caller: Caller
    ) -> Steps[messages.ShareGroupHeartbeatResponse]:
        """A share group never takes the place of another type of group, nor gives way to one."""
        state, group_id = self._state, self._group_id
        if group_id not in state.groups:
            if request.member_epoch == JOIN_EPOCH:
                yield self._creation(share_records.epoch(group_id, 1, 0))
            else:
                state.refuse_if_evicted(group_id)
        group = state.find_as(ShareGroup, group_id)
        response = yield from ShareMembership(group, self._context).share_heartbeat(request, caller)
        response.heartbeat_interval_ms = self._hastened(group, response.heartbeat_interval_ms)
        return response

    def sync(
        self, request: messages.SyncGroupRequest, waiter: object
    ) -> Steps[messages.SyncGroupResponse | None]:
        return (yield from self._membership().sync(request, waiter))

    def heartbeat(self, request: messages.HeartbeatRequest) -> Steps[None]:
        self._membership().heartbeat(request)
        yield ()

    def leave(self, leavers: list[MemberIdentity]) -> Steps[list[ErrorCode]]:
        if self._group_id not in self._state.groups:
            return [ErrorCode.UNKNOWN_MEMBER_ID] * len(leavers)
        return (yield from self._membership().leave(leavers))

    def resume(self) -> Steps[None]:
        return self._membership().resume()

    def expire(self) -> Steps[None]:
        if self._group_id in self._state.groups:
            yield from self._membership().expire()

    def rebalance(self) -> Steps[None]:
        if not self._state.find(self._group_id).is_empty:
            yield from self._membership().rebalance("it was asked to")

    def _membership(self) -> Membership:
        state = self._state
        if classic := state.get_as(ClassicGroup, self._group_id):
            return ClassicMembership(classic, self._context, state.replies)
        if consumers := state.get_as(ConsumerGroup, self._group_id):
            return ConsumerMembership(consumers, self._context, state)
        if shared := state.get_as(ShareGroup, self._group_id):
            return ShareMembership(shared, self._context)
        raise KafkaError(ErrorCode.UNKNOWN_MEMBER_ID)

    def _hastened(self, group: ConsumerGroup | ShareGroup, interval_ms: int) -> int:
        if self._state.evictions.awaits_topic(group, self._context.image):
            return min(interval_ms, heartbeat.SHORTEST_INTERVAL_MS)
        return interval_ms

    def _require_storable(self, request: messages.JoinGroupRequest, caller: Caller) -> None:
        """A member is stored in one batch, so it could never be part of a generation otherwise."""
        context = self._context
        size = max((len(protocol.metadata) for protocol in request.protocols), default=0)
        overrides = context.image.topics[TOPIC.name].config
        if size > (limit := TopicConfig.resolve(context.config, overrides).max_message_bytes):
            logger.warning(
                "%s cannot join group %r: its metadata has %d bytes, and max.message.bytes of %s"
                " is %d",
                *(caller.client_host, self._group_id, size, TOPIC.name, limit),
            )
            raise KafkaError(ErrorCode.MESSAGE_TOO_LARGE)

    def _creation(self, *fresh: CoordinatorRecord) -> list[CoordinatorRecord]:
        """The records of a new group, after those that delete an empty one of the same id."""
        self._state.require_room_for(self._group_id, self._context)
        former = self._state.groups.get(self._group_id)
        return [*(former.tombstones() if former else ()), *fresh]

    def _make_consumer_group(self) -> Steps[None]:
        group_id = self._group_id
        exists = group_id in self._state.groups
        classic = self._state.find_as(ClassicGroup, group_id) if exists else None
        if classic is None or classic.is_empty:
            yield self._creation(records.epoch(group_id, 1, 0), records.target_epoch(group_id, 1))
        else:
            yield migration.upgrade(classic, self._context)
            logger.info("Group %r changes to the consumer protocol", group_id)
            self._state.find(group_id).start_sessions(self._context)
