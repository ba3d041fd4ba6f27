"""Elections that an operator asks for, and the return to preferred leaders."""

from tinybroker.controller.operation import ControllerContext, ControllerResult
from tinybroker.controller.partitions.reassignments import named_partition
from tinybroker.controller.partitions.recovery import elected_uncleanly, usable
from tinybroker.controller.partitions.transitions import change_record, with_leader
from tinybroker.metadata.image import NO_LEADER, MetadataImage, PartitionState, TopicImage
from tinybroker.metadata.records import Record
from tinybroker_protocol.errors import ErrorCode, KafkaError, reported_in
from tinybroker_protocol.messages import ElectLeadersRequest
from tinybroker_protocol.messages.elect_leaders_response import (
    ElectLeadersResponse,
    PartitionResult,
    ReplicaElectionResult,
)

PREFERRED = 0
UNCLEAN = 1


def preferred_leaders(image: MetadataImage) -> list[Record]:
    return [
        change_record(topic.id, index, state, with_leader(state, state.replicas[0]))
        for topic, index, state in image.partitions()
        if state.leader != state.replicas[0] and state.replicas[0] in state.isr
    ]


def elect_leaders(
    context: ControllerContext, request: ElectLeadersRequest
) -> ControllerResult[ElectLeadersResponse]:
    if request.election_type not in (PREFERRED, UNCLEAN):
        raise KafkaError(
            ErrorCode.INVALID_REQUEST, f"Unknown election type {request.election_type}."
        )
    elect = _preferred if request.election_type == PREFERRED else _unclean
    everything = request.topic_partitions is None
    records: list[Record] = []
    response = ElectLeadersResponse()
    for name, indexes in _asked(context.image, request).items():
        results = []
        for index in indexes:
            result = PartitionResult(partition_id=index, error_message=None)
            with reported_in(result):
                topic, state = named_partition(context.image, name, index)
                elected = elect(context, topic, index, state)
                records.append(change_record(topic.id, index, state, elected))
            if not (everything and result.error_code == ErrorCode.ELECTION_NOT_NEEDED):
                results.append(result)
        response.replica_election_results.append(
            ReplicaElectionResult(topic=name, partition_result=results)
        )
    return ControllerResult(records, response)


def _asked(image: MetadataImage, request: ElectLeadersRequest) -> dict[str, dict[int, None]]:
    if request.topic_partitions is None:
        return {name: dict.fromkeys(range(len(t.partitions))) for name, t in image.topics.items()}
    asked: dict[str, dict[int, None]] = {}
    for each in request.topic_partitions:
        asked.setdefault(each.topic, {}).update(dict.fromkeys(each.partitions))
    return asked


def _preferred(
    context: ControllerContext, topic: TopicImage, index: int, state: PartitionState
) -> PartitionState:
    node = state.replicas[0]
    if state.leader == node:
        raise KafkaError(ErrorCode.ELECTION_NOT_NEEDED, "The preferred replica already leads.")
    if node not in state.isr:
        raise KafkaError(
            ErrorCode.PREFERRED_LEADER_NOT_AVAILABLE,
            f"The preferred replica, on node {node}, is not in sync.",
        )
    return with_leader(state, node)


def _unclean(
    context: ControllerContext, topic: TopicImage, index: int, state: PartitionState
) -> PartitionState:
    if state.leader != NO_LEADER:
        raise KafkaError(ErrorCode.ELECTION_NOT_NEEDED, "The partition has a leader.")
    if not usable(context.image, state):
        raise KafkaError(ErrorCode.ELIGIBLE_LEADERS_NOT_AVAILABLE, "No replica is alive.")
    return elected_uncleanly(context, topic, index, state)
