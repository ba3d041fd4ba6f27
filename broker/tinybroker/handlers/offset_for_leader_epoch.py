"""OffsetForLeaderEpoch, versions 2 to 4: consumers use it to notice truncation."""

from collections.abc import Callable

from tinybroker.handlers.call import Call
from tinybroker_protocol.errors import KafkaError
from tinybroker_protocol.messages.offset_for_leader_epoch_request import (
    OffsetForLeaderEpochRequest,
    OffsetForLeaderPartition,
)
from tinybroker_protocol.messages.offset_for_leader_epoch_response import (
    EpochEndOffset,
    OffsetForLeaderEpochResponse,
    OffsetForLeaderTopicResult,
)


def handle(call: Call, request: OffsetForLeaderEpochRequest) -> OffsetForLeaderEpochResponse:
    def look_up(topic: str, asked: OffsetForLeaderPartition) -> EpochEndOffset:
        try:
            replicas = call.services.replicas
            log = replicas.leader(topic, asked.partition, asked.current_leader_epoch).log
            epoch, end_offset = log.end_offset_for_epoch(asked.leader_epoch)
        except KafkaError as error:
            return EpochEndOffset(partition=asked.partition, error_code=error.code)
        return EpochEndOffset(partition=asked.partition, leader_epoch=epoch, end_offset=end_offset)

    return _answer_each(request, look_up)


def refuse(
    request: OffsetForLeaderEpochRequest, version: int, error: KafkaError
) -> OffsetForLeaderEpochResponse:
    return _answer_each(
        request, lambda _, asked: EpochEndOffset(partition=asked.partition, error_code=error.code)
    )


def _answer_each(
    request: OffsetForLeaderEpochRequest,
    answer: Callable[[str, OffsetForLeaderPartition], EpochEndOffset],
) -> OffsetForLeaderEpochResponse:
    return OffsetForLeaderEpochResponse(
        topics=[
            OffsetForLeaderTopicResult(
                topic=topic.topic, partitions=[answer(topic.topic, p) for p in topic.partitions]
            )
            for topic in request.topics
        ]
    )
