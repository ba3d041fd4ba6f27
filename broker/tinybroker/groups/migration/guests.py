"""Members that speak the classic protocol to a consumer group.

Each is told that it is a follower, with its member epoch for a generation. It reports what it owns
by joining, and learns its assignment by syncing.
"""

from tinybroker.coordination.records import Steps
from tinybroker.groups.classic import roster
from tinybroker.groups.classic.join import MEMBER_ID_REQUIRED_VERSION, offered_protocols
from tinybroker.groups.consumer.group import ConsumerGroup, Member
from tinybroker.groups.consumer.holding import Progress
from tinybroker.groups.consumer.reconcile import Reconciler
from tinybroker.groups.context import Caller, Context
from tinybroker.groups.deadlines import Wait
from tinybroker.groups.embedded import CONSUMER_PROTOCOL_TYPE
from tinybroker.groups.migration import convert
from tinybroker_protocol.codec import DecodeError
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.consumer_group_member_metadata_value import ClassicMemberMetadata
from tinybroker_protocol.messages.heartbeat_request import HeartbeatRequest
from tinybroker_protocol.messages.join_group_request import JoinGroupRequest
from tinybroker_protocol.messages.join_group_response import JoinGroupResponse
from tinybroker_protocol.messages.sync_group_request import SyncGroupRequest
from tinybroker_protocol.messages.sync_group_response import SyncGroupResponse


class Guests:
    def __init__(self, group: ConsumerGroup, context: Context) -> None:
        self._group = group
        self._context = context
        self._reconciler = Reconciler(group, context)

    def join(self, request: JoinGroupRequest, caller: Caller) -> Steps[JoinGroupResponse]:
        group, context, instance_id = self._group, self._context, request.group_instance_id
        member_id = request.member_id or context.new_member_id(instance_id or caller.client_id)
        former = group.static_member(instance_id)
        if former is None and member_id not in group.members:
            self._reconciler.require_room()
        self._require_shared_protocol(request)
        if instance_id is not None and request.member_id:
            group.identify(member_id, instance_id)
        elif (
            not (request.member_id or instance_id) and caller.version >= MEMBER_ID_REQUIRED_VERSION
        ):
            return JoinGroupResponse(error_code=ErrorCode.MEMBER_ID_REQUIRED, member_id=member_id)
        guest = roster.Member(member_id, instance_id, caller.client_id, caller.client_host)
        guest.session_timeout_ms = request.session_timeout_ms
        guest.rebalance_timeout_ms = request.rebalance_timeout_ms
        guest.protocols = offered_protocols(request)
        try:
            profile, subscription = convert.classic_profile(guest), convert.subscription_of(guest)
        except DecodeError as error:
            raise KafkaError(ErrorCode.INCONSISTENT_GROUP_PROTOCOL, str(error)) from None
        if former is not None and not request.member_id:
            yield from self._reconciler.take_over(former, member_id)
        member = yield from self._reconciler.enrol(member_id, profile, {})
        owned = set(convert.with_topic_ids(subscription.owned_partitions, context.image))
        yield from self._reconciler.advance(member, owned)
        group.deadlines.cancel(Wait.JOIN, member_id)
        group.deadlines.cancel(Wait.SYNC, member_id)
        group.await_member(Wait.SYNC, member, context.now_ms)
        return JoinGroupResponse(
            member_id=member_id,
            generation_id=member.holding.epoch,
            protocol_type=CONSUMER_PROTOCOL_TYPE,
            protocol_name=request.protocols[0].name,
        )

    def sync(self, request: SyncGroupRequest) -> SyncGroupResponse:
        group = self._group
        member, metadata = self._current_guest(request)
        name = metadata.supported_protocols[0].name
        if request.protocol_type not in (None, CONSUMER_PROTOCOL_TYPE) or (
            request.protocol_name not in (None, name)
        ):
            raise KafkaError(ErrorCode.INCONSISTENT_GROUP_PROTOCOL)
        group.deadlines.cancel(Wait.SYNC, member.id)
        holding = member.holding
        if holding.epoch < group.target_epoch and holding.progress is not Progress.UNREVOKED:
            raise self._ask_to_join(member)
        return SyncGroupResponse(
            protocol_type=request.protocol_type,
            protocol_name=request.protocol_name,
            assignment=convert.embedded_assignment(holding.assigned, metadata, self._context.image),
        )

    def heartbeat(self, request: HeartbeatRequest) -> None:
        group = self._group
        member, _ = self._current_guest(request)
        group.keep_alive(member, self._context)
        holding = member.holding
        has_all_it_waited_for = holding.progress is Progress.UNRELEASED and all(
            group.is_free_for(member, partition) for partition in group.targets.get(member.id, ())
        )
        if (
            holding.epoch < group.epoch
            or holding.progress is Progress.UNREVOKED
            or has_all_it_waited_for
        ):
            raise self._ask_to_join(member)

    def _require_shared_protocol(self, request: JoinGroupRequest) -> None:
        """The guests must be able to form a classic group again."""
        shared = {protocol.name for protocol in request.protocols}
        for member in self._group.members.values():
            if metadata := member.profile.classic_member_metadata:
                shared &= {protocol.name for protocol in metadata.supported_protocols}
        if request.protocol_type != CONSUMER_PROTOCOL_TYPE or not shared:
            raise KafkaError(ErrorCode.INCONSISTENT_GROUP_PROTOCOL)

    def _current_guest(
        self, request: SyncGroupRequest | HeartbeatRequest
    ) -> tuple[Member, ClassicMemberMetadata]:
        member = self._group.identify(request.member_id, request.group_instance_id)
        metadata = member.profile.classic_member_metadata
        if metadata is None:
            raise KafkaError(ErrorCode.UNKNOWN_MEMBER_ID)
        if request.generation_id != member.holding.epoch:
            raise KafkaError(ErrorCode.ILLEGAL_GENERATION)
        return member, metadata

    def _ask_to_join(self, member: Member) -> KafkaError:
        self._group.await_member(Wait.JOIN, member, self._context.now_ms)
        return KafkaError(ErrorCode.REBALANCE_IN_PROGRESS)
