"""A consumer group's membership, but for ConsumerGroupHeartbeat, which is in `heartbeat`.

While a group changes over, some members speak the classic protocol. Each is told that it is a
follower, with its member epoch for a generation. It reports what it owns by joining, and learns its
assignment by syncing. When only such members are left, the group becomes a classic one again.
"""

import logging

from tinybroker.coordinators.groups.classic.group import ClassicGroup
from tinybroker.coordinators.groups.classic.join import (
    MEMBER_ID_REQUIRED_VERSION,
    offered_protocols,
)
from tinybroker.coordinators.groups.classic.members import ClassicGroupMember
from tinybroker.coordinators.groups.classic.rebalance import ClassicMembership
from tinybroker.coordinators.groups.consumer import migration
from tinybroker.coordinators.groups.consumer.current_assignment import MemberState
from tinybroker.coordinators.groups.consumer.group import ConsumerGroup, ConsumerGroupMember
from tinybroker.coordinators.groups.consumer.reconcile import GroupReconciler
from tinybroker.coordinators.groups.deadlines import REMOVALS_PER_EVENT, RETRY_REMOVAL_MS, Timeout
from tinybroker.coordinators.groups.embedded import CONSUMER_PROTOCOL_TYPE
from tinybroker.coordinators.groups.group import Caller, GroupContext
from tinybroker.coordinators.groups.state import GroupsState
from tinybroker.coordinators.runtime.records import Steps
from tinybroker_protocol.codec import DecodeError
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import (
    HeartbeatRequest,
    JoinGroupRequest,
    JoinGroupResponse,
    SyncGroupRequest,
    SyncGroupResponse,
)
from tinybroker_protocol.messages.consumer_group_member_metadata_value import ClassicMemberMetadata
from tinybroker_protocol.messages.leave_group_request import MemberIdentity

logger = logging.getLogger(__name__)


class ConsumerMembership:
    """A consumer group's `Membership`."""

    def __init__(self, group: ConsumerGroup, context: GroupContext, state: GroupsState) -> None:
        self._group = group
        self._context = context
        self._state = state
        self._reconciler = GroupReconciler(group, context)

    def join(self, request: JoinGroupRequest, caller: Caller) -> Steps[JoinGroupResponse]:
        group, context, instance_id = self._group, self._context, request.group_instance_id
        member_id = request.member_id or context.new_member_id(instance_id or caller.client_id)
        former = group.members.static.get(instance_id)
        if former is None and member_id not in group.members:
            self._reconciler.require_room()
        self._require_shared_protocol(request)
        if instance_id is not None and request.member_id:
            group.members.identify(member_id, instance_id)
        elif (
            not (request.member_id or instance_id) and caller.version >= MEMBER_ID_REQUIRED_VERSION
        ):
            return JoinGroupResponse(error_code=ErrorCode.MEMBER_ID_REQUIRED, member_id=member_id)
        joiner = ClassicGroupMember(member_id, instance_id, caller.client_id, caller.client_host)
        joiner.session_timeout_ms = request.session_timeout_ms
        joiner.rebalance_timeout_ms = request.rebalance_timeout_ms
        joiner.protocols = offered_protocols(request)
        try:
            metadata = migration.member_metadata(joiner)
            subscription = migration.subscription_of(joiner)
        except DecodeError as error:
            raise KafkaError(ErrorCode.INCONSISTENT_GROUP_PROTOCOL, str(error)) from None
        if former is not None and not request.member_id:
            yield from self._reconciler.replace_static_member(former, member_id)
        member = yield from self._reconciler.update_member(member_id, metadata, {})
        owned = set(migration.with_topic_ids(subscription.owned_partitions, context.image))
        yield from self._reconciler.advance(member, owned)
        group.deadlines.cancel(Timeout.JOIN, member_id)
        group.deadlines.cancel(Timeout.SYNC, member_id)
        group.await_member(Timeout.SYNC, member, context.now_ms)
        return JoinGroupResponse(
            member_id=member_id,
            generation_id=member.current.epoch,
            protocol_type=CONSUMER_PROTOCOL_TYPE,
            protocol_name=request.protocols[0].name,
        )

    def sync(self, request: SyncGroupRequest, waiter: object) -> Steps[SyncGroupResponse]:
        yield ()  # nothing is written, and nobody waits
        group = self._group
        member, classic = self._current_member(request)
        name = classic.supported_protocols[0].name
        if request.protocol_type not in (None, CONSUMER_PROTOCOL_TYPE) or (
            request.protocol_name not in (None, name)
        ):
            raise KafkaError(ErrorCode.INCONSISTENT_GROUP_PROTOCOL)
        group.deadlines.cancel(Timeout.SYNC, member.id)
        current = member.current
        if current.epoch < group.target_epoch and current.state is not MemberState.UNREVOKED:
            raise self._ask_to_join(member)
        return SyncGroupResponse(
            protocol_type=request.protocol_type,
            protocol_name=request.protocol_name,
            assignment=migration.embedded_assignment(
                current.assigned, classic, self._context.image
            ),
        )

    def heartbeat(self, request: HeartbeatRequest) -> None:
        group = self._group
        member, _ = self._current_member(request)
        group.keep_alive(member, self._context)
        current = member.current
        has_all_it_waited_for = current.state is MemberState.UNRELEASED and all(
            group.is_free_for(member, partition) for partition in group.targets.get(member.id, ())
        )
        if (
            current.epoch < group.epoch
            or current.state is MemberState.UNREVOKED
            or has_all_it_waited_for
        ):
            raise self._ask_to_join(member)

    def leave(self, leavers: list[MemberIdentity]) -> Steps[list[ErrorCode]]:
        codes = []
        for leaver in leavers:
            try:
                member = self._group.members.identify_leaver(leaver)
            except KafkaError as error:
                codes.append(error.code)
                continue
            codes.append(ErrorCode.NONE)
            if classic := (yield from self.remove(member, "it left")):
                return codes + (yield from classic.leave(leavers[len(codes) :]))
        return codes

    def resume(self) -> Steps[None]:
        yield ()
        self._group.start_sessions(self._context)

    def expire(self) -> Steps[None]:
        group, now_ms = self._group, self._context.now_ms
        for _ in range(REMOVALS_PER_EVENT):
            due = group.deadlines.pop_due(now_ms) if self._state.groups[group.id] is group else None
            if due is None:
                return
            timeout, member_id = due
            reason = f"its {timeout.name.lower()} timed out"
            try:
                yield from self.remove(group.members[member_id], reason)
            except KafkaError:
                group.deadlines.set(timeout, now_ms + RETRY_REMOVAL_MS, member_id)

    def rebalance(self, reason: str) -> Steps[None]:
        return self._reconciler.revoke_everything()

    def remove(self, member: ConsumerGroupMember, reason: str) -> Steps[ClassicMembership | None]:
        """Returns what `downgrade` does."""
        others = [other for other in self._group.members.values() if other is not member]
        classic = yield from self.downgrade(others)
        if classic is None:
            yield from self._reconciler.remove(member)
        logger.info("Member %r is out of group %r: %s", member.id, self._group.id, reason)
        return classic

    def downgrade(self, members: list[ConsumerGroupMember]) -> Steps[ClassicMembership | None]:
        """If `members` can be a classic group, make them one, and return its membership."""
        group, context = self._group, self._context
        if not migration.may_downgrade(members, context):
            return None
        yield [*group.tombstones(), migration.downgrade(group, members, context).record()]
        classic = self._state.find_as(ClassicGroup, group.id)
        classic.start_sessions(context)
        membership = ClassicMembership(classic, context, self._state.replies)
        yield from membership.rebalance("it changed to the classic protocol")
        return membership

    def _require_shared_protocol(self, request: JoinGroupRequest) -> None:
        """The classic members must be able to form a classic group again."""
        shared = {protocol.name for protocol in request.protocols}
        for member in self._group.members.values():
            if classic := member.metadata.classic_member_metadata:
                shared &= {protocol.name for protocol in classic.supported_protocols}
        if request.protocol_type != CONSUMER_PROTOCOL_TYPE or not shared:
            raise KafkaError(ErrorCode.INCONSISTENT_GROUP_PROTOCOL)

    def _current_member(
        self, request: SyncGroupRequest | HeartbeatRequest
    ) -> tuple[ConsumerGroupMember, ClassicMemberMetadata]:
        member = self._group.members.identify(request.member_id, request.group_instance_id)
        classic = member.metadata.classic_member_metadata
        if classic is None:
            raise KafkaError(ErrorCode.UNKNOWN_MEMBER_ID)
        if request.generation_id != member.current.epoch:
            raise KafkaError(ErrorCode.ILLEGAL_GENERATION)
        return member, classic

    def _ask_to_join(self, member: ConsumerGroupMember) -> KafkaError:
        self._group.await_member(Timeout.JOIN, member, self._context.now_ms)
        return KafkaError(ErrorCode.REBALANCE_IN_PROGRESS)
