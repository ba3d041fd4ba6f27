"""DeleteRecords, versions 0 to 2."""

from functools import partial

from tinybroker.coordinators.registry import is_internal
from tinybroker.ports.slices import Paced
from tinybroker.server.apis.records import RecordParts
from tinybroker.server.network.request_context import RequestContext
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


async def handle(
    parts: RecordParts, context: RequestContext, request: DeleteRecordsRequest
) -> DeleteRecordsResponse:
    spawn = partial(parts.tasks.spawn_sliced, account=context.connection.account)
    deletions = [
        [
            spawn(_delete(parts, topic.name, each, request.timeout_ms))
            async for each in Paced(topic.partitions)
        ]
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
    parts: RecordParts, topic: str, asked: DeleteRecordsPartition, timeout_ms: int
) -> DeleteRecordsPartitionResult:
    try:
        leader = parts.replicas.leader(topic, asked.partition_index)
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
