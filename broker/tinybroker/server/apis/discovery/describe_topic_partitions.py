"""DescribeTopicPartitions, version 0: topics in order of name, a page of partitions at a time."""

from collections.abc import Container

from tinybroker.coordinators.registry import is_internal
from tinybroker.metadata.image import NO_LEADER, PartitionState
from tinybroker.server.apis.discovery import DiscoveryParts
from tinybroker.server.apis.discovery.metadata import offline_replicas, unknown_topic_code
from tinybroker.server.apis.permissions import TOPIC_OPERATIONS
from tinybroker.server.apis.refusal import refusal
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import DescribeTopicPartitionsRequest
from tinybroker_protocol.messages.describe_topic_partitions_response import (
    Cursor,
    DescribeTopicPartitionsResponse,
    DescribeTopicPartitionsResponsePartition,
    DescribeTopicPartitionsResponseTopic,
)


def handle(
    parts: DiscoveryParts, context: RequestContext, request: DescribeTopicPartitionsRequest
) -> DescribeTopicPartitionsResponse:
    image = parts.metadata.image
    names = sorted({topic.name for topic in request.topics} or image.topics)
    first_name, first_index = "", 0
    if request.cursor is not None:
        first_name, first_index = request.cursor.topic_name, request.cursor.partition_index
        if first_index < 0 or (request.topics and first_name not in names):
            raise KafkaError(ErrorCode.INVALID_REQUEST, "The cursor is outside the request.")
    limit = parts.metadata.broker_config().max_request_partition_size_limit
    room = max(1, min(request.response_partition_limit, limit))
    nodes = parts.addresses.reachable(context)
    response = DescribeTopicPartitionsResponse()
    for name in names:
        if name < first_name:
            continue
        if room == 0:
            response.next_cursor = Cursor(topic_name=name, partition_index=0)
            break
        answer = DescribeTopicPartitionsResponseTopic(
            name=name, is_internal=is_internal(name), topic_authorized_operations=TOPIC_OPERATIONS
        )
        response.topics.append(answer)
        topic = image.topics.get(name)
        if topic is None:
            answer.error_code = unknown_topic_code(name)
            continue
        rest = range(first_index if name == first_name else 0, len(topic.partitions))
        answer.topic_id = topic.id
        answer.partitions = [_partition(n, topic.partitions[n], nodes) for n in rest[:room]]
        if len(rest) > room:
            response.next_cursor = Cursor(topic_name=name, partition_index=rest[room])
            break
        room -= len(rest)
    return response


refuse = refusal(topics="topics")


def _partition(
    index: int, state: PartitionState, nodes: Container[int]
) -> DescribeTopicPartitionsResponsePartition:
    return DescribeTopicPartitionsResponsePartition(
        partition_index=index,
        leader_id=state.leader if state.leader in nodes else NO_LEADER,
        leader_epoch=state.leader_epoch,
        replica_nodes=list(state.replicas),
        isr_nodes=list(state.isr),
        eligible_leader_replicas=list(state.elr),  # never null, which crashes Spark's driver
        last_known_elr=list(state.last_known_elr),
        offline_replicas=offline_replicas(state, nodes),
    )
