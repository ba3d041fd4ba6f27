"""DeleteRecords, versions 0 to 2."""

from tinybroker.config.topic_names import is_internal
from tinybroker.handlers.call import Call
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.delete_records_request import (
    DeleteRecordsPartition,
    DeleteRecordsRequest,
)
from tinybroker_protocol.messages.delete_records_response import (
    DeleteRecordsPartitionResult,
    DeleteRecordsResponse,
    DeleteRecordsTopicResult,
)

_HIGH_WATERMARK = -1


async def handle(call: Call, request: DeleteRecordsRequest) -> DeleteRecordsResponse:
    spawn = call.services.tasks.spawn
    deletions = [
        [spawn(_delete(call, topic.name, each, request.timeout_ms)) for each in topic.partitions]
        for topic in request.topics
    ]
    response = DeleteRecordsResponse()
    for topic, tasks in zip(request.topics, deletions, strict=True):
        if results := [await task for task in tasks]:
            response.topics.append(DeleteRecordsTopicResult(name=topic.name, partitions=results))
    return response


def refuse(request: DeleteRecordsRequest, version: int, error: KafkaError) -> DeleteRecordsResponse:
    return DeleteRecordsResponse(
        topics=[
            DeleteRecordsTopicResult(
                name=topic.name, partitions=[_failed(each, error) for each in topic.partitions]
            )
            for topic in request.topics
        ]
    )


async def _delete(
    call: Call, topic: str, asked: DeleteRecordsPartition, timeout_ms: int
) -> DeleteRecordsPartitionResult:
    try:
        leader = call.services.replicas.leader(topic, asked.partition_index)
        if is_internal(topic):
            raise KafkaError(ErrorCode.INVALID_TOPIC_EXCEPTION)
        if leader.log.config.compact and not leader.log.config.delete:
            raise KafkaError(ErrorCode.POLICY_VIOLATION)
        offset = leader.high_watermark if asked.offset == _HIGH_WATERMARK else asked.offset
        if not 0 <= offset <= leader.high_watermark:
            raise KafkaError(ErrorCode.OFFSET_OUT_OF_RANGE)
        low_watermark = await leader.delete_before(offset, timeout_ms)
    except KafkaError as error:
        return _failed(asked, error)
    return DeleteRecordsPartitionResult(
        partition_index=asked.partition_index, low_watermark=low_watermark
    )


def _failed(asked: DeleteRecordsPartition, error: KafkaError) -> DeleteRecordsPartitionResult:
    return DeleteRecordsPartitionResult(
        partition_index=asked.partition_index, low_watermark=-1, error_code=error.code
    )
