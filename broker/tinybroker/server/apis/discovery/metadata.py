"""Metadata, versions 0 to 13: the nodes, and who leads each partition."""

from collections.abc import Collection, Container, Sequence

from tinybroker.config.topic_names import METADATA_TOPIC, name_problem
from tinybroker.coordinators.registry import INTERNAL_TOPICS, is_internal
from tinybroker.metadata.image import NO_LEADER, MetadataImage, PartitionState, TopicImage
from tinybroker.ports.slices import Paced, in_slices
from tinybroker.server.apis.discovery import DiscoveryParts
from tinybroker.server.apis.permissions import CLUSTER_OPERATIONS, TOPIC_OPERATIONS
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.codec import ZERO_UUID
from tinybroker_protocol.codec.writer import encode_list
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import MetadataRequest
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


async def handle(
    parts: DiscoveryParts, context: RequestContext, request: MetadataRequest
) -> MetadataResponse:
    image = parts.metadata.image
    if request.topics is None or (context.version == 0 and not request.topics):
        return await _answer(parts, context, request, None)
    ids = list(dict.fromkeys(t.topic_id for t in request.topics if t.topic_id != ZERO_UUID))
    names = [topic.name for topic in request.topics if topic.name is not None]
    nameless = len(names) < len(request.topics)
    if (ids or nameless) and context.version < _FIRST_WITH_IDS:
        raise KafkaError(ErrorCode.INVALID_REQUEST, "Topic ids need version 12.")
    if ids:  # as in Kafka, one id makes every name count for nothing
        return await _answer(parts, context, request, ids)
    if nameless:
        raise KafkaError(ErrorCode.INVALID_REQUEST, "A topic has neither a name nor an id.")
    names = list(dict.fromkeys(names))
    if (
        request.allow_auto_topic_creation
        and parts.metadata.broker_config().auto_create_topics_enable
    ):
        missing = [n async for n in Paced(names) if n not in image.topics and _is_creatable(n)]
        if missing:
            await parts.topic_creator.attempt(missing, CREATION_WAIT_MS)
    return await _answer(parts, context, request, names)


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


def _is_creatable(name: str) -> bool:
    """A topic that older nodes cannot read is left to its coordinator's first use."""
    return _can_exist(name) and not (is_internal(name) and INTERNAL_TOPICS[name].format_level)


def _can_exist(name: str) -> bool:
    return name != METADATA_TOPIC and name_problem(name) is None


async def _answer(
    parts: DiscoveryParts,
    context: RequestContext,
    request: MetadataRequest,
    wanted: Sequence[str | bytes] | None,
) -> MetadataResponse:
    """`wanted` holds names or ids. None is every topic."""
    image, version = parts.metadata.image, context.version
    nodes = parts.addresses.reachable(context)
    response = MetadataResponse(
        brokers=[
            MetadataResponseBroker(
                node_id=node, host=host, port=port, rack=image.brokers[node].rack
            )
            for node, (host, port) in nodes.items()
        ],
        cluster_id=parts.cluster_id,
        controller_id=parts.addresses.controller_among(nodes),
    )
    if wanted is None and not request.include_topic_authorized_operations:
        response.topics = await parts.all_topics.get(
            (image.offset, version, *nodes),
            lambda: _encoded(_TopicDescriber(image, nodes, version, list(image.topics))),
        )
    else:
        wanted = list(image.topics) if wanted is None else wanted
        response.topics = await _TopicDescriber(image, nodes, version, wanted).describe()
    if request.include_topic_authorized_operations:
        for topic in response.topics:
            if topic.name is not None:
                topic.topic_authorized_operations = TOPIC_OPERATIONS
    if request.include_cluster_authorized_operations:
        response.cluster_authorized_operations = CLUSTER_OPERATIONS
    return response


class _TopicDescriber:
    """Describes topics in slices, as they were when it was made."""

    def __init__(
        self,
        image: MetadataImage,
        nodes: Collection[int],
        version: int,
        wanted: Sequence[str | bytes],
    ) -> None:
        self.version = version
        self._nodes = nodes
        self._live = {broker.id for broker in image.live_brokers()}
        self._wanted = wanted
        by_name, by_id = image.topics.get, image.topics_by_id.get
        self._topics = [by_name(key) if isinstance(key, str) else by_id(key) for key in wanted]
        self._states = [topic.partitions.copy() if topic else [] for topic in self._topics]

    async def describe(self) -> list[MetadataResponseTopic]:
        return [
            _unknown(key) if topic is None else await self._topic(topic, states)
            async for key, topic, states in Paced(
                zip(self._wanted, self._topics, self._states, strict=True)
            )
        ]

    async def _topic(
        self, topic: TopicImage, states: list[PartitionState]
    ) -> MetadataResponseTopic:
        return MetadataResponseTopic(
            name=topic.name,
            topic_id=topic.id,
            is_internal=is_internal(topic.name),
            partitions=[
                _partition(index, state, self._nodes, self._live, self.version)
                async for index, state in Paced(enumerate(states))
            ],
        )


async def _encoded(describer: _TopicDescriber) -> list[MetadataResponseTopic]:
    flexible = describer.version >= MetadataResponse.FIRST_FLEXIBLE_VERSION
    return await in_slices(encode_list(await describer.describe(), describer.version, flexible))


def _unknown(key: str | bytes) -> MetadataResponseTopic:
    if isinstance(key, bytes):
        return MetadataResponseTopic(error_code=ErrorCode.UNKNOWN_TOPIC_ID, name=None, topic_id=key)
    code = unknown_topic_code(key)
    return MetadataResponseTopic(error_code=code, name=key, is_internal=is_internal(key))


def _partition(
    index: int, state: PartitionState, nodes: Container[int], live: Container[int], version: int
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
        lacks_listener = version >= _FIRST_WITH_LISTENER_ERROR and state.leader in live
        partition.leader_id = NO_LEADER
        partition.error_code = (
            ErrorCode.LISTENER_NOT_FOUND if lacks_listener else ErrorCode.LEADER_NOT_AVAILABLE
        )
    return partition
