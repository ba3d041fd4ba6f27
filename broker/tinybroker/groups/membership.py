"""Takes each event of membership to the protocol of its group, or changes the group's protocol."""

import logging
from collections.abc import Mapping, Sequence

from tinybroker.coordination.records import Steps
from tinybroker.groups.classic.group import ClassicGroup
from tinybroker.groups.classic.join import Join
from tinybroker.groups.classic.rebalance import Rebalancer
from tinybroker.groups.consumer import heartbeat, records
from tinybroker.groups.consumer.group import ConsumerGroup, Member
from tinybroker.groups.consumer.holding import AWAY_EPOCH
from tinybroker.groups.consumer.reconcile import Reconciler
from tinybroker.groups.context import Caller, Context
from tinybroker.groups.migration import convert
from tinybroker.groups.migration.guests import Guests
from tinybroker.groups.state import Group, GroupsState
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.consumer_group_heartbeat_request import (
    ConsumerGroupHeartbeatRequest,
)
from tinybroker_protocol.messages.consumer_group_heartbeat_response import (
    ConsumerGroupHeartbeatResponse,
)
from tinybroker_protocol.messages.heartbeat_request import HeartbeatRequest
from tinybroker_protocol.messages.join_group_request import JoinGroupRequest
from tinybroker_protocol.messages.join_group_response import JoinGroupResponse
from tinybroker_protocol.messages.leave_group_request import MemberIdentity
from tinybroker_protocol.messages.sync_group_request import SyncGroupRequest
from tinybroker_protocol.messages.sync_group_response import SyncGroupResponse

logger = logging.getLogger(__name__)

_RETRY_REMOVAL_MS = 1000


class Membership:
    """The events of one group. Where an answer is None, it will come as a reply to the waiter."""

    __slots__ = ("_context", "_group_id", "_state")

    def __init__(self, state: GroupsState, context: Context, group_id: str) -> None:
        self._state = state
        self._context = context
        self._group_id = group_id

    def join(
        self, request: JoinGroupRequest, caller: Caller, waiter: object
    ) -> Steps[JoinGroupResponse | None]:
        state = self._state
        group = state.groups.get(self._group_id)
        if isinstance(group, ConsumerGroup) and not group.is_empty:
            if self._context.config.group_consumer_migration_policy == "disabled":
                raise KafkaError(ErrorCode.INCONSISTENT_GROUP_PROTOCOL)
            response = yield from Guests(group, self._context).join(request, caller)
            # A static member may have replaced the last one of the consumer protocol.
            if convert.may_downgrade(group.members.values(), self._context):
                yield from self._downgrade(group, list(group.members.values()))
            return response
        if not isinstance(group, ClassicGroup):
            if request.member_id:
                raise KafkaError(ErrorCode.UNKNOWN_MEMBER_ID)
            state.require_room_for(self._group_id)
            fresh = ClassicGroup(self._group_id)
            fresh.phase_since_ms = self._context.wall_ms
            yield [*(group.tombstones() if group else ()), fresh.record()]
            group = state.find_as(ClassicGroup, self._group_id)
        return (yield from Join(group, self._context, state.replies, request, caller, waiter).run())

    def sync(self, request: SyncGroupRequest, waiter: object) -> Steps[SyncGroupResponse | None]:
        group = self._joined_group()
        if isinstance(group, ConsumerGroup):
            return Guests(group, self._context).sync(request)
        yield from self._rebalancer(group).sync(request, waiter)
        return None

    def heartbeat(self, request: HeartbeatRequest) -> Steps[None]:
        group = self._joined_group()
        if isinstance(group, ConsumerGroup):
            Guests(group, self._context).heartbeat(request)
        else:
            self._rebalancer(group).heartbeat(request)
        yield ()

    def leave(self, leavers: list[MemberIdentity]) -> Steps[list[ErrorCode]]:
        group = self._state.groups.get(self._group_id)
        if group is None:
            return [ErrorCode.UNKNOWN_MEMBER_ID] * len(leavers)
        if isinstance(group, ClassicGroup):
            return (yield from self._rebalancer(group).leave(leavers))
        codes = []
        for leaver in leavers:
            static = None if leaver.member_id else group.static_member(leaver.group_instance_id)
            try:
                member = static or group.identify(leaver.member_id, leaver.group_instance_id)
            except KafkaError as error:
                codes.append(error.code)
                continue
            yield from self._remove_consumer(group, member, "it left")
            codes.append(ErrorCode.NONE)
            if self._state.groups[group.id] is not group:
                return codes + (yield from self.leave(leavers[len(codes) :]))
        return codes

    def consumer_heartbeat(
        self,
        request: ConsumerGroupHeartbeatRequest,
        caller: Caller,
        matches: Mapping[str, Sequence[str]],
    ) -> Steps[ConsumerGroupHeartbeatResponse]:
        if request.member_epoch == 0:
            yield from self._make_consumer_group()
        self._state.refuse_if_dropped(self._group_id)
        group = self._state.find_as(ConsumerGroup, self._group_id)
        if request.member_epoch >= 0:
            return (yield from heartbeat.heartbeat(group, self._context, request, caller, matches))
        member = group.identify(request.member_id, request.instance_id)
        if request.member_epoch == AWAY_EPOCH:
            yield from heartbeat.step_away(group, member)
        else:
            yield from self._remove_consumer(group, member, "it left")
        return ConsumerGroupHeartbeatResponse(
            member_id=member.id, member_epoch=request.member_epoch
        )

    def resume(self) -> Steps[None]:
        """The group was just loaded: give each member a whole session to find this coordinator."""
        group = self._state.find(self._group_id)
        group.start_sessions(self._context)
        limit = self._context.config.group_max_size
        if isinstance(group, ClassicGroup) and len(group.roster.members) > limit:
            yield from self._rebalancer(group).rebalance("it exceeds group.max.size")

    def expire(self) -> Steps[None]:
        """Act on every deadline that has passed."""
        group = self._state.groups.get(self._group_id)
        if isinstance(group, ClassicGroup):
            yield from self._rebalancer(group).expire()
        elif group is not None:
            yield from self._expire_consumers(group)

    def rebalance(self) -> Steps[None]:
        group = self._state.find(self._group_id)
        if isinstance(group, ConsumerGroup):
            yield from Reconciler(group, self._context).recall_everything()
        elif not group.is_empty:
            yield from self._rebalancer(group).rebalance("it was asked to")

    def _joined_group(self) -> Group:
        if self._group_id not in self._state.groups:
            raise KafkaError(ErrorCode.UNKNOWN_MEMBER_ID)
        return self._state.groups[self._group_id]

    def _rebalancer(self, group: ClassicGroup) -> Rebalancer:
        return Rebalancer(group, self._context, self._state.replies)

    def _make_consumer_group(self) -> Steps[None]:
        state, group_id = self._state, self._group_id
        group = state.groups.get(group_id)
        if isinstance(group, ConsumerGroup):
            return
        if group is None or group.is_empty:
            state.require_room_for(group_id)
            fresh = [records.epoch(group_id, 1, 0), records.target_epoch(group_id, 1)]
            yield [*(group.tombstones() if group else ()), *fresh]
        else:
            yield convert.upgrade(group, self._context)
            logger.info("Group %r changes to the consumer protocol", group_id)
            state.find(group_id).start_sessions(self._context)

    def _remove_consumer(self, group: ConsumerGroup, member: Member, reason: str) -> Steps[None]:
        others = [other for other in group.members.values() if other is not member]
        if convert.may_downgrade(others, self._context):
            yield from self._downgrade(group, others)
        else:
            yield from Reconciler(group, self._context).remove(member)
        logger.info("Member %r is out of group %r: %s", member.id, group.id, reason)

    def _downgrade(self, group: ConsumerGroup, members: list[Member]) -> Steps[None]:
        yield [*group.tombstones(), convert.downgrade(group, members, self._context).record()]
        classic = self._state.find_as(ClassicGroup, group.id)
        classic.start_sessions(self._context)
        yield from self._rebalancer(classic).rebalance("it changed to the classic protocol")

    def _expire_consumers(self, group: ConsumerGroup) -> Steps[None]:
        now_ms = self._context.now_ms
        while self._state.groups[group.id] is group and (due := group.deadlines.pop_due(now_ms)):
            wait, member_id = due
            reason = f"its {wait.name.lower()} timed out"
            try:
                yield from self._remove_consumer(group, group.members[member_id], reason)
            except KafkaError:
                group.deadlines.set(wait, now_ms + _RETRY_REMOVAL_MS, member_id)
