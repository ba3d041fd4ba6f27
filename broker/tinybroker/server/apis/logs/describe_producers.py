"""DescribeProducers, version 0: the producers that a partition's replica here remembers."""

from tinybroker.config.topic_names import name_problem
from tinybroker.controller.admin.topics import unknown_topic
from tinybroker.log.storage.unified_log import UnifiedLog
from tinybroker.ports.slices import Paced
from tinybroker.server.apis.logs import LogParts
from tinybroker.server.apis.refusal import refusal
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.errors import ErrorCode, KafkaError, reported_in
from tinybroker_protocol.messages import DescribeProducersRequest
from tinybroker_protocol.messages.describe_producers_response import (
    DescribeProducersResponse,
    PartitionResponse,
    ProducerState,
    TopicResponse,
)


async def handle(
    parts: LogParts, context: RequestContext, request: DescribeProducersRequest
) -> DescribeProducersResponse:
    return DescribeProducersResponse(
        topics=[
            TopicResponse(
                name=topic.name,
                partitions=[
                    await _describe(parts, topic.name, n)
                    async for n in Paced(topic.partition_indexes)
                ],
            )
            for topic in request.topics
        ]
    )


refuse = refusal(topics="topics", partition_indexes="partitions")


async def _describe(parts: LogParts, topic: str, index: int) -> PartitionResponse:
    result = PartitionResponse(partition_index=index)
    with reported_in(result):
        result.active_producers = [
            ProducerState(
                producer_id=each.producer_id,
                producer_epoch=each.epoch,
                last_sequence=each.last_sequence,
                last_timestamp=each.last_timestamp,
                coordinator_epoch=each.coordinator_epoch,
                current_txn_start_offset=each.transaction_start,
            )
            async for each in Paced(_replica(parts, topic, index).producer_state.active())
        ]
    return result


def _replica(parts: LogParts, topic: str, index: int) -> UnifiedLog:
    if problem := name_problem(topic):
        raise KafkaError(ErrorCode.INVALID_TOPIC_EXCEPTION, problem)
    image = parts.metadata.image
    if topic not in image.topics:
        raise unknown_topic(topic)
    if image.find_partition(topic, index) is None:
        raise KafkaError(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION)
    log = parts.store.get(image.topics[topic].id, index)
    if log is None:
        return parts.replicas.leader(topic, index).log  # which may be not yet opened
    if log.error is not None:
        raise KafkaError(ErrorCode.KAFKA_STORAGE_ERROR, log.error)
    return log
