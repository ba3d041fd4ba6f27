"""ConsumerGroupHeartbeat: a member joins, leaves, changes its subscription or reports progress."""

from collections.abc import Collection, Mapping, Sequence

from tinybroker.config.broker import BrokerConfig
from tinybroker.coordinators.groups.consumer import current_assignment, records
from tinybroker.coordinators.groups.consumer.group import ConsumerGroup, ConsumerGroupMember
from tinybroker.coordinators.groups.consumer.reconcile import GroupReconciler
from tinybroker.coordinators.groups.deadlines import Timeout
from tinybroker.coordinators.groups.group import Caller, GroupContext, TopicIdPartition
from tinybroker.coordinators.runtime.records import Steps
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import ConsumerGroupHeartbeatRequest
from tinybroker_protocol.messages.consumer_group_heartbeat_response import (
    Assignment,
    ConsumerGroupHeartbeatResponse,
    TopicPartitions,
)

_UNCHANGED_TIMEOUT = -1
SHORTEST_INTERVAL_MS = 250
_INTERVAL_PER_MEMBER_MS = 2


def validate(request: ConsumerGroupHeartbeatRequest, version: int, config: BrokerConfig) -> None:
    if problem := _problem(request, version):
        raise KafkaError(ErrorCode.INVALID_REQUEST, problem)
    offered = config.group_consumer_assignors
    if request.server_assignor is not None and request.server_assignor not in offered:
        message = f"There is no assignor {request.server_assignor!r}, only {', '.join(offered)}."
        raise KafkaError(ErrorCode.UNSUPPORTED_ASSIGNOR, message)


def heartbeat(
    group: ConsumerGroup,
    context: GroupContext,
    request: ConsumerGroupHeartbeatRequest,
    caller: Caller,
    matches: Mapping[str, Sequence[str]],
) -> Steps[ConsumerGroupHeartbeatResponse]:
    """Serve a request that joins or stays."""
    reconciler = GroupReconciler(group, context)
    member_id = request.member_id or context.new_member_id(caller.client_id)
    owned = None
    if request.topic_partitions is not None:
        owned = {(t.topic_id, index) for t in request.topic_partitions for index in t.partitions}
    if request.member_epoch == 0:
        yield from _make_place(group, reconciler, member_id, request.instance_id)
    else:
        _check_epoch(
            group.members.identify(member_id, request.instance_id), request.member_epoch, owned
        )
    known = group.members.get(member_id)
    metadata = _updated(known.metadata if known else records.BLANK_METADATA, request, caller)
    member = yield from reconciler.update_member(member_id, metadata, matches)
    before = member.current
    yield from reconciler.advance(member, owned)
    if member.current != before:
        group.deadlines.cancel(Timeout.REVOCATION, member_id)
    if member.current.state is current_assignment.MemberState.UNREVOKED:
        group.await_member(Timeout.REVOCATION, member, context.now_ms)

    response = ConsumerGroupHeartbeatResponse(
        member_id=member_id,
        member_epoch=member.current.epoch,
        heartbeat_interval_ms=_interval_ms(group, context),
    )
    if _is_full(request) or member.current.assigned.keys() != before.assigned.keys():
        response.assignment = Assignment(
            topic_partitions=[
                TopicPartitions(topic_id=topic_id, partitions=indexes)
                for topic_id, indexes in current_assignment.by_topic(
                    member.current.assigned
                ).items()
            ]
        )
    return response


def leave_temporarily(group: ConsumerGroup, member: ConsumerGroupMember) -> Steps[None]:
    """Keep a static member's partitions for it, until it returns or its session ends."""
    current = member.current._replace(epoch=current_assignment.STATIC_LEAVE_EPOCH, revoking={})
    yield [records.assignment(group.id, member.id, current)]
    group.deadlines.cancel(Timeout.REVOCATION, member.id)


def _interval_ms(group: ConsumerGroup, context: GroupContext) -> int:
    """While its target is being worked out, a member comes back sooner."""
    usual_ms = context.group_config(group.id).consumer_heartbeat_interval_ms
    if group.epoch == group.target_epoch:
        return usual_ms
    return min(usual_ms, max(SHORTEST_INTERVAL_MS, _INTERVAL_PER_MEMBER_MS * len(group.members)))


def _problem(request: ConsumerGroupHeartbeatRequest, version: int) -> str | None:
    epoch = request.member_epoch
    names = {
        "MemberId": request.member_id if version >= 1 or epoch > 0 or epoch == -1 else None,
        "GroupId": request.group_id,
        "InstanceId": request.instance_id,
        "RackId": request.rack_id,
    }
    for field, name in names.items():
        if name is not None and not name.strip():
            return f"{field} must not be empty."
    if epoch < current_assignment.STATIC_LEAVE_EPOCH:
        return f"MemberEpoch must be at least {current_assignment.STATIC_LEAVE_EPOCH}."
    if epoch == current_assignment.STATIC_LEAVE_EPOCH and request.instance_id is None:
        return "Only a member with an InstanceId can leave for a while."
    if epoch == 0 and (request.topic_partitions or not _is_full(request)):
        return (
            "A member joins with RebalanceTimeoutMs, empty TopicPartitions, "
            "and SubscribedTopicNames or SubscribedTopicRegex."
        )
    return None


def _is_full(request: ConsumerGroupHeartbeatRequest) -> bool:
    """A client sends all fields when it joins, and when it may have missed an answer."""
    return (
        request.rebalance_timeout_ms != _UNCHANGED_TIMEOUT
        and request.topic_partitions is not None
        and (request.subscribed_topic_names, request.subscribed_topic_regex) != (None, None)
    )


def _make_place(
    group: ConsumerGroup, reconciler: GroupReconciler, member_id: str, instance_id: str | None
) -> Steps[None]:
    former = group.members.static.get(instance_id)
    if former is None:
        if member_id not in group.members:
            reconciler.require_room()
    elif former.current.epoch == current_assignment.STATIC_LEAVE_EPOCH or former.is_classic:
        yield from reconciler.replace_static_member(former, member_id)
    elif former.id != member_id:
        message = f"The instance id {instance_id!r} belongs to a member that has not left."
        raise KafkaError(ErrorCode.UNRELEASED_INSTANCE_ID, message)


def _check_epoch(
    member: ConsumerGroupMember, epoch: int, owned: Collection[TopicIdPartition] | None
) -> None:
    current = member.current
    missed_an_answer = (
        epoch == current.previous_epoch < current.epoch
        and owned is not None
        and all(partition in current.assigned for partition in owned)
    )
    if epoch != current.epoch and not missed_an_answer:
        raise KafkaError(
            ErrorCode.FENCED_MEMBER_EPOCH,
            f"The member's epoch is {current.epoch}, not {epoch}. "
            "It must give up its partitions and join again.",
        )


def _updated(
    old: records.Metadata, request: ConsumerGroupHeartbeatRequest, caller: Caller
) -> records.Metadata:
    names, pattern = request.subscribed_topic_names, request.subscribed_topic_regex
    timeout_ms = request.rebalance_timeout_ms
    return records.Metadata(
        instance_id=request.instance_id or old.instance_id,
        rack_id=request.rack_id or old.rack_id,
        client_id=caller.client_id,
        client_host=caller.client_host,
        subscribed_topic_names=old.subscribed_topic_names if names is None else sorted(set(names)),
        subscribed_topic_regex=(old.subscribed_topic_regex or "") if pattern is None else pattern,
        rebalance_timeout_ms=(
            old.rebalance_timeout_ms if timeout_ms == _UNCHANGED_TIMEOUT else timeout_ms
        ),
        server_assignor=request.server_assignor or old.server_assignor,
        classic_member_metadata=None,
    )
