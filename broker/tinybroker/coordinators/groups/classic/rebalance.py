"""How a classic group moves through its states.

Only a complete generation is stored: one with its assignment, or an empty one. A coordinator that
takes over mid-rebalance resumes from the generation before, and the members join again.
"""

import logging

from tinybroker.coordinators.groups.classic.group import (
    ClassicGroup,
    ClassicGroupState,
    InitialDelay,
)
from tinybroker.coordinators.groups.classic.members import ClassicGroupMember
from tinybroker.coordinators.groups.deadlines import Timeout
from tinybroker.coordinators.groups.group import DelayedResponse, GroupContext
from tinybroker.coordinators.runtime.records import Steps
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import HeartbeatRequest, SyncGroupRequest, SyncGroupResponse
from tinybroker_protocol.messages.join_group_response import (
    JoinGroupResponse,
    JoinGroupResponseMember,
)
from tinybroker_protocol.messages.leave_group_request import MemberIdentity

logger = logging.getLogger(__name__)


class ClassicMembership:
    """A classic group's `Membership`. Answers to waiting requests are added to `replies`."""

    __slots__ = ("_context", "_group", "_replies")

    def __init__(
        self, group: ClassicGroup, context: GroupContext, replies: list[DelayedResponse]
    ) -> None:
        self._group = group
        self._context = context
        self._replies = replies

    def heartbeat(self, request: HeartbeatRequest) -> None:
        group = self._group
        member = group.current_member(
            request.member_id, request.group_instance_id, request.generation_id
        )
        group.keep_alive(member, self._context.now_ms)
        if group.state is ClassicGroupState.PREPARING:
            raise KafkaError(ErrorCode.REBALANCE_IN_PROGRESS)

    def sync(self, request: SyncGroupRequest, waiter: object) -> Steps[None]:
        group = self._group
        member = group.current_member(
            request.member_id, request.group_instance_id, request.generation_id
        )
        if request.protocol_type not in (None, group.protocol_type) or (
            group.protocol_name is not None
            and request.protocol_name not in (None, group.protocol_name)
        ):
            raise KafkaError(ErrorCode.INCONSISTENT_GROUP_PROTOCOL)
        if group.state is ClassicGroupState.PREPARING:
            raise KafkaError(ErrorCode.REBALANCE_IN_PROGRESS)
        group.pending_sync.pop(member.id, None)
        self._refuse_sync(member.id, ErrorCode.REBALANCE_IN_PROGRESS)
        group.syncing[member.id] = waiter
        if group.state is ClassicGroupState.COMPLETING and member.id == group.members.leader_id:
            yield from self._accept_assignment(request)
        if group.state is ClassicGroupState.STABLE:
            self._hand_out_assignments()

    def leave(self, leavers: list[MemberIdentity]) -> Steps[list[ErrorCode]]:
        before = len(self._group.members)
        codes = [self._leave(leaver) for leaver in leavers]
        if len(self._group.members) < before:
            yield from self.rebalance("a member left")
        else:
            yield from self.complete_join_if_all_joined()
        return codes

    def resume(self) -> Steps[None]:
        self._group.start_sessions(self._context)
        if len(self._group.members) > self._context.config.group_max_size:
            yield from self.rebalance("it exceeds group.max.size")

    def expire(self) -> Steps[None]:
        group = self._group
        while due := group.deadlines.pop_due(self._context.now_ms):
            timeout, member_id = due
            if timeout is Timeout.SESSION:
                yield from self._expire_session(member_id)
            elif timeout is Timeout.JOIN and not self._prolong_initial_delay():
                yield from self._complete_join()
            elif timeout is Timeout.SYNC and group.pending_sync:
                for member_id in list(group.pending_sync):
                    self.remove(group.members[member_id])
                yield from self.rebalance("a member did not ask for its assignment in time")

    def rebalance(self, reason: str) -> Steps[None]:
        """Have all members join again, or go on with the rebalance that is under way."""
        group = self._group
        if group.state is not ClassicGroupState.PREPARING:
            logger.info("Group %r rebalances: %s", group.id, reason)
            for member_id in list(group.syncing):
                self._refuse_sync(member_id, ErrorCode.REBALANCE_IN_PROGRESS)
            group.pending_sync.clear()
            group.deadlines.cancel(Timeout.SYNC)
            timeout_ms = group.members.rebalance_timeout_ms
            delay_ms = self._context.config.group_initial_rebalance_delay_ms
            if group.is_empty and delay_ms:
                group.initial_delay = InitialDelay(max(timeout_ms - delay_ms, 0), 1)
                timeout_ms = delay_ms
            group.deadlines.set(Timeout.JOIN, self._context.now_ms + timeout_ms)
            self._enter(ClassicGroupState.PREPARING)
        yield from self.complete_join_if_all_joined()

    def complete_join_if_all_joined(self) -> Steps[None]:
        group = self._group
        if group.state is not ClassicGroupState.PREPARING or group.initial_delay is not None:
            return
        # An empty group does not wait for pending members: they will start their own rebalance.
        members = group.members
        if len(group.joining) == len(members) and not (group.pending_members and members):
            yield from self._complete_join()

    def join_response(self, member: ClassicGroupMember) -> JoinGroupResponse:
        group = self._group
        listed = group.members.values() if member.id == group.members.leader_id else ()
        return JoinGroupResponse(
            generation_id=group.generation,
            protocol_type=group.protocol_type,
            protocol_name=group.protocol_name,
            leader=group.members.leader_id or "",
            member_id=member.id,
            members=[
                JoinGroupResponseMember(
                    member_id=other.id,
                    group_instance_id=other.instance_id,
                    metadata=group.subscription_of(other),
                )
                for other in listed
            ],
        )

    def remove(self, member: ClassicGroupMember) -> None:
        self.dismiss(member.id, ErrorCode.UNKNOWN_MEMBER_ID)
        self._group.members.remove(member)

    def dismiss(self, member_id: str, code: ErrorCode) -> None:
        """Fail the requests that wait under this id, and stop waiting for it."""
        self.refuse_join(member_id, code)
        self._refuse_sync(member_id, code)
        self._group.pending_sync.pop(member_id, None)
        self._group.deadlines.forget(member_id)

    def refuse_join(self, member_id: str, code: ErrorCode) -> None:
        if member_id in self._group.joining:
            named = "" if code is ErrorCode.UNKNOWN_MEMBER_ID else member_id
            response = JoinGroupResponse(error_code=code, member_id=named)
            self._replies.append(DelayedResponse(self._group.joining.pop(member_id), response))

    def _refuse_sync(self, member_id: str, code: ErrorCode) -> None:
        if member_id in self._group.syncing:
            response = SyncGroupResponse(error_code=code)
            self._replies.append(DelayedResponse(self._group.syncing.pop(member_id), response))
            self._group.keep_alive(self._group.members[member_id], self._context.now_ms)

    def _enter(self, state: ClassicGroupState) -> None:
        self._group.state = state
        self._group.state_since_ms = self._context.wall_ms

    def _leave(self, leaver: MemberIdentity) -> ErrorCode:
        group = self._group
        if leaver.member_id in group.pending_members:
            group.pending_members.remove(leaver.member_id)
            group.deadlines.forget(leaver.member_id)
            return ErrorCode.NONE
        try:
            self.remove(group.members.identify_leaver(leaver))
        except KafkaError as error:
            return error.code
        return ErrorCode.NONE

    def _expire_session(self, member_id: str) -> Steps[None]:
        group = self._group
        if member_id in group.pending_members:
            group.pending_members.remove(member_id)
            yield from self.complete_join_if_all_joined()
            return
        member = group.members[member_id]
        # A member that waits for our answer cannot heartbeat. The answer restarts its session.
        if member.is_new or not (member_id in group.joining or member_id in group.syncing):
            self.remove(member)
            yield from self.rebalance(f"the session of member {member_id!r} timed out")

    def _prolong_initial_delay(self) -> bool:
        group = self._group
        delay, members = group.initial_delay, len(group.members)
        if delay is None or delay.left_ms == 0 or members <= delay.members:
            return False
        step_ms = min(self._context.config.group_initial_rebalance_delay_ms, delay.left_ms)
        group.initial_delay = InitialDelay(delay.left_ms - step_ms, members)
        group.deadlines.set(Timeout.JOIN, self._context.now_ms + step_ms)
        return True

    def _complete_join(self) -> Steps[None]:
        group, members, now_ms = self._group, self._group.members, self._context.now_ms
        group.initial_delay = None
        group.deadlines.cancel(Timeout.JOIN)
        for member in list(members.values()):
            if member.id not in group.joining and member.instance_id is None:
                self.remove(member)
        if members and not group.joining:
            # Only absent static members are left. Wait until one returns or their sessions end.
            group.deadlines.set(Timeout.JOIN, now_ms + max(members.rebalance_timeout_ms, 1000))
            return
        if members.leader_id not in group.joining:
            members.leader_id = next(iter(group.joining), None)
        group.generation += 1
        group.protocol_name = members.vote()
        group.read_subscriptions()
        if members:
            self._announce_generation()
            return
        self._enter(ClassicGroupState.EMPTY)
        try:
            yield [group.record()]
        except KafkaError as error:
            # The next coordinator finds the old members, and their sessions run out there.
            logger.warning("Cannot store that group %r is empty: %s", group.id, error)

    def _announce_generation(self) -> None:
        group, now_ms = self._group, self._context.now_ms
        self._enter(ClassicGroupState.COMPLETING)
        for member_id, waiter in group.joining.items():
            member = group.members[member_id]
            member.is_new = False
            self._replies.append(DelayedResponse(waiter, self.join_response(member)))
        group.joining.clear()
        group.start_sessions(self._context)
        group.pending_sync = dict.fromkeys(group.members)
        group.deadlines.set(Timeout.SYNC, now_ms + group.members.rebalance_timeout_ms)

    def _accept_assignment(self, request: SyncGroupRequest) -> Steps[None]:
        group = self._group
        assignments = {given.member_id: given.assignment for given in request.assignments}
        size = sum(len(assignments.get(member_id, b"")) for member_id in group.members)
        try:
            self._context.require_room(size - group.assigned_bytes)
            yield [group.record(assignments)]
        except KafkaError as error:
            logger.warning("Cannot store the assignment of group %r: %s", group.id, error)
            for member_id in list(group.syncing):
                self._refuse_sync(member_id, error.code)
            yield from self.rebalance("its assignment could not be stored")
            return
        for member in group.members.values():
            member.assignment = assignments.get(member.id, b"")
        group.assigned_bytes = size
        self._enter(ClassicGroupState.STABLE)

    def _hand_out_assignments(self) -> None:
        group = self._group
        for member_id, waiter in group.syncing.items():
            member = group.members[member_id]
            response = SyncGroupResponse(
                protocol_type=group.protocol_type,
                protocol_name=group.protocol_name,
                assignment=member.assignment,
            )
            self._replies.append(DelayedResponse(waiter, response))
            group.keep_alive(member, self._context.now_ms)
        group.syncing.clear()
