"""Metadata, versions 0 to 13: the nodes, and who leads each partition."""

from collections.abc import Awaitable, Container

from tinybroker.config.topic_names import METADATA_TOPIC, is_internal, name_problem
from tinybroker.handlers.addresses import controller_among, reachable
from tinybroker.handlers.call import Call
from tinybroker.handlers.permissions import CLUSTER_OPERATIONS, TOPIC_OPERATIONS
from tinybroker.metadata.image import NO_LEADER, Image, PartitionState, Topic
from tinybroker_protocol.codec import ZERO_UUID
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.metadata_request import MetadataRequest
from tinybroker_protocol.messages.metadata_response import (
    MetadataResponse,
    MetadataResponseBroker,
    MetadataResponsePartition,
    MetadataResponseTopic,
)

# A client that is told "unknown" backs off for far longer than a creation takes.
CREATION_WAIT_MS = 1_000

_FIRST_WITH_IDS = 12
_FIRST_WITH_LISTENER_ERROR = 6


def handle(call: Call, request: MetadataRequest) -> MetadataResponse | Awaitable[MetadataResponse]:
    image = call.services.metadata.image
    if request.topics is None or (call.version == 0 and not request.topics):
        return _answer(call, request, list(image.topics), [])
    ids = list(dict.fromkeys(t.topic_id for t in request.topics if t.topic_id != ZERO_UUID))
    names = [topic.name for topic in request.topics if topic.name is not None]
    nameless = len(names) < len(request.topics)
    if (ids or nameless) and call.version < _FIRST_WITH_IDS:
        raise KafkaError(ErrorCode.INVALID_REQUEST, "Topic ids need version 12.")
    if ids:  # as in Kafka, one id makes every name count for nothing
        return _answer(call, request, [], ids)
    if nameless:
        raise KafkaError(ErrorCode.INVALID_REQUEST, "A topic has neither a name nor an id.")
    names = list(dict.fromkeys(names))
    if request.allow_auto_topic_creation and call.services.config().auto_create_topics_enable:
        missing = [name for name in names if name not in image.topics and _can_exist(name)]
        if missing:
            return _create_and_answer(call, request, names, missing)
    return _answer(call, request, names, [])


def refuse(request: MetadataRequest, version: int, error: KafkaError) -> MetadataResponse:
    topics = [
        MetadataResponseTopic(error_code=error.code, name=topic.name or "", topic_id=topic.topic_id)
        for topic in request.topics or ()
    ]
    return MetadataResponse(topics=topics, error_code=error.code)


def unknown_topic_code(name: str) -> ErrorCode:
    if name_problem(name):
        return ErrorCode.INVALID_TOPIC_EXCEPTION
    return ErrorCode.UNKNOWN_TOPIC_OR_PARTITION


def offline_replicas(state: PartitionState, nodes: Container[int]) -> list[int]:
    return [node for node in state.replicas if node not in nodes or node in state.offline]


def _can_exist(name: str) -> bool:
    return name != METADATA_TOPIC and name_problem(name) is None


async def _create_and_answer(
    call: Call, request: MetadataRequest, names: list[str], missing: list[str]
) -> MetadataResponse:
    await call.services.topics.attempt(missing, CREATION_WAIT_MS)
    return _answer(call, request, names, [])


def _answer(
    call: Call, request: MetadataRequest, names: list[str], ids: list[bytes]
) -> MetadataResponse:
    image = call.services.metadata.image
    nodes = reachable(call)
    topics = [
        _topic(image, image.topics[name], nodes, call.version)
        if name in image.topics
        else MetadataResponseTopic(
            error_code=unknown_topic_code(name), name=name, is_internal=is_internal(name)
        )
        for name in names
    ]
    topics += [
        _topic(image, image.topics_by_id[topic_id], nodes, call.version)
        if topic_id in image.topics_by_id
        else MetadataResponseTopic(
            error_code=ErrorCode.UNKNOWN_TOPIC_ID, name=None, topic_id=topic_id
        )
        for topic_id in ids
    ]
    if request.include_topic_authorized_operations:
        for topic in topics:
            if topic.name is not None:
                topic.topic_authorized_operations = TOPIC_OPERATIONS
    response = MetadataResponse(
        brokers=[
            MetadataResponseBroker(
                node_id=node, host=host, port=port, rack=image.brokers[node].rack
            )
            for node, (host, port) in nodes.items()
        ],
        cluster_id=call.services.cluster_id,
        controller_id=controller_among(call, nodes),
        topics=topics,
    )
    if request.include_cluster_authorized_operations:
        response.cluster_authorized_operations = CLUSTER_OPERATIONS
    return response


def _topic(
    image: Image, topic: Topic, nodes: Container[int], version: int
) -> MetadataResponseTopic:
    return MetadataResponseTopic(
        name=topic.name,
        topic_id=topic.id,
        is_internal=is_internal(topic.name),
        partitions=[
            _partition(image, index, state, nodes, version)
            for index, state in enumerate(topic.partitions)
        ],
    )


def _partition(
    image: Image, index: int, state: PartitionState, nodes: Container[int], version: int
) -> MetadataResponsePartition:
    partition = MetadataResponsePartition(
        partition_index=index,
        leader_id=state.leader,
        leader_epoch=state.leader_epoch,
        replica_nodes=list(state.replicas),
        isr_nodes=list(state.isr),
        offline_replicas=offline_replicas(state, nodes),
    )
    if version == 0 and partition.offline_replicas:  # it has no field for them
        partition.replica_nodes = [node for node in state.replicas if node in nodes]
        partition.isr_nodes = [node for node in state.isr if node in nodes]
        partition.error_code = ErrorCode.REPLICA_NOT_AVAILABLE
    if state.leader not in nodes:
        lacks_listener = version >= _FIRST_WITH_LISTENER_ERROR and image.is_live(state.leader)
        partition.leader_id = NO_LEADER
        partition.error_code = (
            ErrorCode.LISTENER_NOT_FOUND if lacks_listener else ErrorCode.LEADER_NOT_AVAILABLE
        )
    return partition
