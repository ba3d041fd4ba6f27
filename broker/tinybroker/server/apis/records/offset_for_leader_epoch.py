"""OffsetForLeaderEpoch, versions 2 to 4: consumers use it to notice truncation."""

from tinybroker.ports.slices import Paced
from tinybroker.server.apis.records import RecordParts
from tinybroker.server.apis.refusal import refusal
from tinybroker.server.network.request_context import RequestContext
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


async def handle(
    parts: RecordParts, context: RequestContext, request: OffsetForLeaderEpochRequest
) -> OffsetForLeaderEpochResponse:
    def look_up(topic: str, asked: OffsetForLeaderPartition) -> EpochEndOffset:
        try:
            log = parts.replicas.leader(topic, asked.partition, asked.current_leader_epoch).log
            epoch, end_offset = log.end_offset_for_epoch(asked.leader_epoch)
        except KafkaError as error:
            return EpochEndOffset(partition=asked.partition, error_code=error.code)
        return EpochEndOffset(partition=asked.partition, leader_epoch=epoch, end_offset=end_offset)

    topics = [
        OffsetForLeaderTopicResult(
            topic=topic.topic,
            partitions=[look_up(topic.topic, p) async for p in Paced(topic.partitions)],
        )
        for topic in request.topics
    ]
    return OffsetForLeaderEpochResponse(topics=topics)


refuse = refusal(topics="topics", partitions="partitions")
