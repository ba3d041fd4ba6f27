"""What a broker reports of its replicas: a new ISR (KIP-497, KIP-903), or a failed directory."""

from tinybroker.controller.operation import ControllerContext, ControllerResult, current_broker
from tinybroker.controller.partitions.transitions import change_record, distrusting, with_isr
from tinybroker.metadata.image import MetadataImage, PartitionKey, PartitionState
from tinybroker.metadata.records import Record
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages import OfflineReplicasRequest, OfflineReplicasResponse
from tinybroker_protocol.messages import alter_partition_request as asked
from tinybroker_protocol.messages import alter_partition_response as answered


def alter_partition(
    context: ControllerContext, request: asked.AlterPartitionRequest
) -> ControllerResult[answered.AlterPartitionResponse]:
    """An accepted request raises the partition epoch even if it changes nothing.

    That is how a leader makes sure that a delayed copy of an earlier request can never land.
    """
    image = context.image
    current_broker(image, request.broker_id, request.broker_epoch)
    records: dict[PartitionKey, Record] = {}
    response = answered.AlterPartitionResponse()
    for topic in request.topics:
        results = []
        for change in topic.partitions:
            key = topic.topic_id, change.partition_index
            result = answered.PartitionData(partition_index=change.partition_index)
            results.append(result)
            state = image.partition(*key)
            if state is None:
                known = topic.topic_id in image.topics_by_id
                result.error_code = (
                    ErrorCode.UNKNOWN_TOPIC_OR_PARTITION if known else ErrorCode.UNKNOWN_TOPIC_ID
                )
            elif key in records:
                result.error_code = ErrorCode.INVALID_UPDATE_VERSION
            elif error := _objection(image, state, request.broker_id, change):
                result.error_code = error
            else:
                result.isr = [member.broker_id for member in change.new_isr_with_epochs]
                result.leader_id = state.leader
                result.leader_epoch = state.leader_epoch
                result.partition_epoch = state.partition_epoch + 1
                records[key] = change_record(*key, state, with_isr(state, tuple(result.isr)))
        response.topics.append(answered.TopicData(topic_id=topic.topic_id, partitions=results))
    return ControllerResult(list(records.values()), response)


def _objection(
    image: MetadataImage, state: PartitionState, sender: int, change: asked.PartitionData
) -> ErrorCode:
    if change.leader_epoch > state.leader_epoch or change.partition_epoch > state.partition_epoch:
        return ErrorCode.NOT_CONTROLLER  # the leader has heard from a later controller
    if change.leader_epoch < state.leader_epoch:
        return ErrorCode.FENCED_LEADER_EPOCH
    if sender != state.leader:
        return ErrorCode.INVALID_REQUEST
    if change.partition_epoch < state.partition_epoch:
        return ErrorCode.INVALID_UPDATE_VERSION
    isr = {member.broker_id for member in change.new_isr_with_epochs}
    repeats = len(isr) < len(change.new_isr_with_epochs)
    hands_over = sender not in isr  # which is allowed if the rest can take writes
    if repeats or not isr.issubset(state.replicas) or (hands_over and len(isr) < state.min_isr):
        return ErrorCode.INVALID_REQUEST
    if not all(_may_be_in_sync(image, state, member) for member in change.new_isr_with_epochs):
        return ErrorCode.INELIGIBLE_REPLICA
    return ErrorCode.NONE


def _may_be_in_sync(image: MetadataImage, state: PartitionState, member: asked.BrokerState) -> bool:
    """The epoch proves that the process which caught up is the one that is registered."""
    node = member.broker_id
    if not image.is_live(node) or node in state.offline:
        return False
    if member.broker_epoch == -1:
        return node in state.isr  # a restart would have taken it out
    return member.broker_epoch == image.brokers[node].epoch


def take_offline(
    context: ControllerContext, request: OfflineReplicasRequest
) -> ControllerResult[OfflineReplicasResponse]:
    """The replicas stay offline until their node restarts."""
    node = current_broker(context.image, request.broker_id, request.broker_epoch).id
    records = []
    for topic_id, index in dict.fromkeys((r.topic_id, r.index) for r in request.replicas):
        old = context.image.partition(topic_id, index)
        if old is not None and node in old.replicas and node not in old.offline:
            new = distrusting(old, node, intact=False)._replace(offline=(*old.offline, node))
            records.append(change_record(topic_id, index, old, new))
    return ControllerResult(records, OfflineReplicasResponse())
