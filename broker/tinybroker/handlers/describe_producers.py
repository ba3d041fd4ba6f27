"""DescribeProducers, version 0: the producers that a partition's replica here remembers."""

from tinybroker.config.topic_names import name_problem
from tinybroker.handlers.call import Call
from tinybroker.storage.log import Log
from tinybroker.transactions.peers import find_partition
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.describe_producers_request import DescribeProducersRequest
from tinybroker_protocol.messages.describe_producers_response import (
    DescribeProducersResponse,
    PartitionResponse,
    ProducerState,
    TopicResponse,
)


def handle(call: Call, request: DescribeProducersRequest) -> DescribeProducersResponse:
    return DescribeProducersResponse(
        topics=[
            TopicResponse(
                name=topic.name,
                partitions=[_describe(call, topic.name, n) for n in topic.partition_indexes],
            )
            for topic in request.topics
        ]
    )


def refuse(
    request: DescribeProducersRequest, version: int, error: KafkaError
) -> DescribeProducersResponse:
    return DescribeProducersResponse(
        topics=[
            TopicResponse(
                name=topic.name, partitions=[_failed(n, error) for n in topic.partition_indexes]
            )
            for topic in request.topics
        ]
    )


def _describe(call: Call, topic: str, index: int) -> PartitionResponse:
    try:
        log = _replica(call, topic, index)
    except KafkaError as error:
        return _failed(index, error)
    return PartitionResponse(
        partition_index=index,
        active_producers=[
            ProducerState(
                producer_id=each.producer_id,
                producer_epoch=each.epoch,
                last_sequence=each.last_sequence,
                last_timestamp=each.last_timestamp,
                coordinator_epoch=each.coordinator_epoch,
                current_txn_start_offset=each.transaction_start,
            )
            for each in log.producers.active()
        ],
    )


def _replica(call: Call, topic: str, index: int) -> Log:
    if problem := name_problem(topic):
        raise KafkaError(ErrorCode.INVALID_TOPIC_EXCEPTION, problem)
    image = call.services.metadata.image
    if find_partition(image, (topic, index)) is None:
        raise KafkaError(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION)
    log = call.services.store.get(image.topics[topic].id, index)
    if log is None:
        return call.services.replicas.leader(topic, index).log  # which may be not yet opened
    if log.error is not None:
        raise KafkaError(ErrorCode.KAFKA_STORAGE_ERROR, log.error)
    return log


def _failed(index: int, error: KafkaError) -> PartitionResponse:
    return PartitionResponse(
        partition_index=index, error_code=error.code, error_message=error.message
    )
