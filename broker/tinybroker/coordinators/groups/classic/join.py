"""Who may join a classic group, and whether that takes a rebalance."""

from tinybroker.coordinators.groups.classic.group import ClassicGroup, ClassicGroupState
from tinybroker.coordinators.groups.classic.members import ClassicGroupMember, protocol_bytes
from tinybroker.coordinators.groups.classic.rebalance import ClassicMembership
from tinybroker.coordinators.groups.deadlines import Timeout
from tinybroker.coordinators.groups.group import MEMBER_BYTES, Caller, DelayedResponse, GroupContext
from tinybroker.coordinators.runtime.records import Steps
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import JoinGroupRequest, JoinGroupResponse

# From this version on, a new dynamic member first fetches an id (KIP-394).
MEMBER_ID_REQUIRED_VERSION = 4
MAX_PENDING_MEMBERS = 10_000
_SKIP_ASSIGNMENT_VERSION = 9
# A new member cannot heartbeat, and nothing else would tell that its client has given up.
_NEW_MEMBER_TIMEOUT_MS = 300_000


def offered_protocols(request: JoinGroupRequest) -> dict[str, bytes]:
    protocols: dict[str, bytes] = {}
    for protocol in request.protocols:
        protocols.setdefault(protocol.name, protocol.metadata)
    return protocols


class ClassicJoin:
    """One JoinGroup request to a classic group."""

    def __init__(
        self,
        group: ClassicGroup,
        context: GroupContext,
        replies: list[DelayedResponse],
        request: JoinGroupRequest,
        caller: Caller,
        waiter: object,
    ) -> None:
        self._group = group
        self._context = context
        self._membership = ClassicMembership(group, context, replies)
        self._request = request
        self._caller = caller
        self._waiter = waiter
        self._protocols = offered_protocols(request)

    def run(self) -> Steps[JoinGroupResponse | None]:
        """Return the answer, or None if it comes as a reply to the waiter."""
        group, request = self._group, self._request
        if not self._has_room():
            if member := group.members.get(request.member_id):
                self._membership.remove(member)
                yield from self._membership.complete_join_if_all_joined()
            return JoinGroupResponse(error_code=ErrorCode.GROUP_MAX_SIZE_REACHED)
        if not self._speaks_the_groups_protocol():
            raise KafkaError(ErrorCode.INCONSISTENT_GROUP_PROTOCOL)
        self._context.require_room(self._growth())
        if not request.member_id:
            return (yield from self._join_without_id())
        if request.member_id in group.pending_members and request.group_instance_id is None:
            group.pending_members.remove(request.member_id)
            yield from self._add(request.member_id)
            return None
        member = group.members.identify(request.member_id, request.group_instance_id)
        if self._only_missed_its_answer(member):
            return self._membership.join_response(member)
        self._update(member)
        yield from self._wait_for_rebalance(member, f"member {member.id!r} joined again")
        return None

    def _has_room(self) -> bool:
        group, member_id = self._group, self._request.member_id
        limit = self._context.config.group_max_size
        if group.members.static.get(self._request.group_instance_id) and not member_id:
            return True
        # In a rebalance the places go to those who come first, so that a group can shrink.
        taken = group.joining if group.state is ClassicGroupState.PREPARING else group.members
        return member_id in taken or len(taken) < limit

    def _growth(self) -> int:
        members, request = self._group.members, self._request
        known = members.get(request.member_id) or members.static.get(request.group_instance_id)
        offered = protocol_bytes(self._protocols.items())
        if known is None:
            return MEMBER_BYTES + offered
        return offered - protocol_bytes(known.protocols.items())

    def _speaks_the_groups_protocol(self) -> bool:
        group, protocol_type = self._group, self._request.protocol_type
        if not group.members:
            return bool(protocol_type and self._protocols)
        shared = group.members.first_shared(self._protocols)
        return protocol_type == group.protocol_type and shared is not None

    def _only_missed_its_answer(self, member: ClassicGroupMember) -> bool:
        group = self._group
        if list(member.protocols.items()) != list(self._protocols.items()):
            return False
        # A stable group's leader joins again when it wants to assign anew, say for a new topic.
        return group.state is ClassicGroupState.COMPLETING or (
            group.state is ClassicGroupState.STABLE and member.id != group.members.leader_id
        )

    def _join_without_id(self) -> Steps[JoinGroupResponse | None]:
        group, instance_id = self._group, self._request.group_instance_id
        member_id = self._context.new_member_id(instance_id or self._caller.client_id)
        if member := group.members.static.get(instance_id):
            return (yield from self._replace_static_member(member, member_id))
        if instance_id is not None or self._caller.version < MEMBER_ID_REQUIRED_VERSION:
            yield from self._add(member_id)
            return None
        if len(group.pending_members) >= MAX_PENDING_MEMBERS:
            return JoinGroupResponse(error_code=ErrorCode.GROUP_MAX_SIZE_REACHED)
        group.pending_members.add(member_id)
        group.longest_pending_id = max(group.longest_pending_id, len(member_id))
        deadline_ms = self._context.now_ms + self._request.session_timeout_ms
        group.deadlines.set(Timeout.SESSION, deadline_ms, member_id)
        return JoinGroupResponse(error_code=ErrorCode.MEMBER_ID_REQUIRED, member_id=member_id)

    def _add(self, member_id: str) -> Steps[None]:
        group, caller = self._group, self._caller
        member = ClassicGroupMember(
            member_id, self._request.group_instance_id, caller.client_id, caller.client_host
        )
        member.is_new = True
        group.protocol_type = self._request.protocol_type
        group.members.add(member)
        self._update(member)
        group.deadlines.set(
            Timeout.SESSION, self._context.now_ms + _NEW_MEMBER_TIMEOUT_MS, member_id
        )
        yield from self._wait_for_rebalance(member, f"member {member_id!r} joined")

    def _replace_static_member(
        self, member: ClassicGroupMember, member_id: str
    ) -> Steps[JoinGroupResponse | None]:
        """A static member has restarted. It keeps its assignment, under a new id (KIP-345)."""
        group = self._group
        former_leader_id = group.members.leader_id or ""
        self._membership.dismiss(member.id, ErrorCode.FENCED_INSTANCE_ID)
        group.members.rename(member, member_id)
        member.client_id, member.client_host = self._caller.client_id, self._caller.client_host
        self._update(member)
        group.keep_alive(member, self._context.now_ms)
        if (
            group.state is not ClassicGroupState.STABLE
            or group.members.vote() != group.protocol_name
        ):
            yield from self._wait_for_rebalance(member, f"static member {member_id!r} restarted")
            return None
        # If this fails, the client comes back without an id and takes over once more.
        yield [group.record()]
        response = self._membership.join_response(member)
        if self._caller.version >= _SKIP_ASSIGNMENT_VERSION:
            response.skip_assignment = member_id == group.members.leader_id
        else:
            # An older client would assign if it knew that it leads, and nobody would be told.
            response.leader, response.members = former_leader_id, []
        return response

    def _update(self, member: ClassicGroupMember) -> None:
        self._group.members.set_protocols(member, self._protocols)
        member.session_timeout_ms = self._request.session_timeout_ms
        member.rebalance_timeout_ms = self._request.rebalance_timeout_ms

    def _wait_for_rebalance(self, member: ClassicGroupMember, reason: str) -> Steps[None]:
        self._membership.refuse_join(member.id, ErrorCode.REBALANCE_IN_PROGRESS)
        self._group.joining[member.id] = self._waiter
        yield from self._membership.rebalance(reason)
