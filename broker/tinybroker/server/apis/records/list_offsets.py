"""ListOffsets, versions 1 to 11."""

from collections import Counter

from tinybroker.log.replication.leader_partition import LeaderPartition
from tinybroker.ports.slices import Paced
from tinybroker.server.apis.records import RecordParts
from tinybroker.server.apis.refusal import refusal
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import ListOffsetsRequest
from tinybroker_protocol.messages.list_offsets_response import (
    ListOffsetsPartitionResponse,
    ListOffsetsResponse,
    ListOffsetsTopicResponse,
)

_LATEST, _EARLIEST, _MAX_TIMESTAMP, _EARLIEST_LOCAL, _LATEST_TIERED, _EARLIEST_PENDING = range(
    -1, -7, -1
)
_FIRST_VERSION = {
    _LATEST: 1,
    _EARLIEST: 1,
    _MAX_TIMESTAMP: 7,
    _EARLIEST_LOCAL: 8,
    _LATEST_TIERED: 9,
    _EARLIEST_PENDING: 11,
}
_FIRST_WITH_OFFSET_NOT_AVAILABLE = 5
_CONSUMER = -1
_NOTHING = (-1, -1, -1)


async def handle(
    parts: RecordParts, context: RequestContext, request: ListOffsetsRequest
) -> ListOffsetsResponse:
    asked = Counter((t.name, p.partition_index) for t in request.topics for p in t.partitions)
    answers: dict[str, dict[int, ListOffsetsPartitionResponse]] = {}
    for topic in request.topics:
        async for partition in Paced(topic.partitions):
            index, timestamp = partition.partition_index, partition.timestamp
            answer = ListOffsetsPartitionResponse(partition_index=index)
            answers.setdefault(topic.name, {})[index] = answer
            try:
                if asked[topic.name, index] > 1:
                    raise KafkaError(ErrorCode.INVALID_REQUEST)
                if timestamp < 0 and context.version < _FIRST_VERSION.get(
                    timestamp, context.version + 1
                ):
                    raise KafkaError(ErrorCode.UNSUPPORTED_VERSION)
                leader = parts.replicas.leader(topic.name, index, partition.current_leader_epoch)
                found = await _find(leader, timestamp, request)
                answer.timestamp, answer.offset, answer.leader_epoch = found
            except KafkaError as error:
                answer.error_code = _code(error, context.version)
    return ListOffsetsResponse(
        topics=[
            ListOffsetsTopicResponse(name=name, partitions=list(partitions.values()))
            for name, partitions in answers.items()
        ]
    )


refuse = refusal(topics="topics", partitions="partitions")


async def _find(
    leader: LeaderPartition, timestamp: int, request: ListOffsetsRequest
) -> tuple[int, int, int]:
    """A timestamp, an offset and a leader epoch."""
    log = leader.log
    if timestamp in (_EARLIEST, _EARLIEST_LOCAL):
        if request.replica_id == _CONSUMER and not leader.knows_start_offset():
            raise KafkaError(ErrorCode.OFFSET_NOT_AVAILABLE)
        return -1, log.log_start_offset, log.epoch_cache.epoch_at(log.log_start_offset)
    if timestamp in (_LATEST_TIERED, _EARLIEST_PENDING):
        return _NOTHING
    if request.replica_id != _CONSUMER:
        end_offset = log.log_end_offset
    else:
        end_offset = log.last_stable_offset if request.isolation_level else log.high_watermark
    if timestamp != _LATEST:
        found = await (log.max_timestamp() if timestamp < 0 else log.offset_for_time(timestamp))
        leader.check_active()
        if found is not None and found.offset < end_offset:
            return found
    if request.replica_id == _CONSUMER and not leader.knows_latest_offset():
        raise KafkaError(ErrorCode.OFFSET_NOT_AVAILABLE)
    return (-1, end_offset, leader.leader_epoch) if timestamp == _LATEST else _NOTHING


def _code(error: KafkaError, version: int) -> ErrorCode:
    if error.code == ErrorCode.OFFSET_NOT_AVAILABLE and version < _FIRST_WITH_OFFSET_NOT_AVAILABLE:
        return ErrorCode.LEADER_NOT_AVAILABLE
    return error.code
