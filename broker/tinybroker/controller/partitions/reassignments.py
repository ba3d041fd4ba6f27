"""Moves of replicas that a user asks for (KIP-455). They complete in `reconcile`."""

from tinybroker.controller.operation import ControllerContext, ControllerResult
from tinybroker.controller.partitions.placement import check_assignment
from tinybroker.controller.partitions.transitions import change_record, retargeted, without
from tinybroker.metadata.image import MetadataImage, PartitionKey, PartitionState, TopicImage
from tinybroker.metadata.records import Record
from tinybroker_protocol import messages
from tinybroker_protocol.errors import ErrorCode, KafkaError, reported_in
from tinybroker_protocol.messages.alter_partition_reassignments_response import (
    AlterPartitionReassignmentsResponse,
    ReassignablePartitionResponse,
    ReassignableTopicResponse,
)
from tinybroker_protocol.messages.list_partition_reassignments_response import (
    ListPartitionReassignmentsResponse,
    OngoingPartitionReassignment,
    OngoingTopicReassignment,
)


def named_partition(
    image: MetadataImage, name: str, index: int
) -> tuple[TopicImage, PartitionState]:
    topic = image.topics.get(name)
    if topic is None:
        raise KafkaError(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, f"There is no topic {name!r}.")
    if not 0 <= index < len(topic.partitions):
        raise KafkaError(
            ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, f"The topic {name!r} has no partition {index}."
        )
    return topic, topic.partitions[index]


def alter_reassignments(
    context: ControllerContext, request: messages.AlterPartitionReassignmentsRequest
) -> ControllerResult[AlterPartitionReassignmentsResponse]:
    image, may_resize = context.image, request.allow_replication_factor_change
    records: dict[PartitionKey, Record] = {}  # of two entries for a partition, the last counts
    response = AlterPartitionReassignmentsResponse(
        allow_replication_factor_change=may_resize, error_message=None
    )
    for asked in request.topics:
        results = []
        for move in asked.partitions:
            index = move.partition_index
            result = ReassignablePartitionResponse(partition_index=index, error_message=None)
            results.append(result)
            with reported_in(result):
                topic, old = named_partition(image, asked.name, index)
                if move.replicas is None:
                    new = _cancelled(old)
                else:
                    new = _moved(image, old, move.replicas, may_resize)
                records[topic.id, index] = change_record(topic.id, index, old, new)
        response.responses.append(ReassignableTopicResponse(name=asked.name, partitions=results))
    return ControllerResult(list(records.values()), response)


def _moved(
    image: MetadataImage, state: PartitionState, target: list[int], may_resize: bool
) -> PartitionState:
    check_assignment(image, target)
    if not may_resize and len(target) != len(state.target):
        raise KafkaError(
            ErrorCode.INVALID_REPLICATION_FACTOR,
            f"The replication factor would change from {len(state.target)} to {len(target)}.",
        )
    return retargeted(state, tuple(target))._replace(pinned=True, wanted_replicas=len(target))


def _cancelled(state: PartitionState) -> PartitionState:
    """Pinned, or the controller would start a move of its own all over again."""
    if not state.reassigning:
        raise KafkaError(ErrorCode.NO_REASSIGNMENT_IN_PROGRESS, "No reassignment is under way.")
    original = state.original
    return retargeted(state, original)._replace(pinned=True, wanted_replicas=len(original))


def list_reassignments(
    context: ControllerContext, request: messages.ListPartitionReassignmentsRequest
) -> ControllerResult[ListPartitionReassignmentsResponse]:
    topics = context.image.topics
    if request.topics is None:
        asked = [(topic, list(range(len(topic.partitions)))) for topic in topics.values()]
    else:
        asked = [(topics[t.name], t.partition_indexes) for t in request.topics if t.name in topics]
    response = ListPartitionReassignmentsResponse(error_message=None)
    for topic, indexes in asked:
        moves = [
            OngoingPartitionReassignment(
                partition_index=index,
                replicas=list(state.replicas),
                adding_replicas=list(without(state.adding, state.removing)),
                removing_replicas=list(state.removing),
            )
            for index in dict.fromkeys(indexes)
            if (state := context.image.partition(topic.id, index)) and state.reassigning
        ]
        if moves:
            response.topics.append(OngoingTopicReassignment(name=topic.name, partitions=moves))
    return ControllerResult([], response)
