"""OffsetDelete, version 0."""

from tinybroker.groups import offset_requests
from tinybroker.groups.offsets import Partition
from tinybroker.handlers.call import Call
from tinybroker.handlers.group_requests import require_group_id
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.offset_delete_request import OffsetDeleteRequest
from tinybroker_protocol.messages.offset_delete_response import (
    OffsetDeleteResponse,
    OffsetDeleteResponsePartition,
    OffsetDeleteResponseTopic,
)


async def handle(call: Call, request: OffsetDeleteRequest) -> OffsetDeleteResponse:
    require_group_id(request.group_id)
    topics = call.services.metadata.image.topics
    codes: dict[Partition, ErrorCode] = {
        (topic.name, each.partition_index): ErrorCode.NONE
        for topic in request.topics
        for each in topic.partitions
        if topic.name in topics and 0 <= each.partition_index < len(topics[topic.name].partitions)
    }
    codes |= await call.services.groups.runtime.run(
        request.group_id, lambda state: offset_requests.delete(state, request.group_id, codes)
    )
    unknown = ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
    return OffsetDeleteResponse(
        topics=[
            OffsetDeleteResponseTopic(
                name=topic.name,
                partitions=[
                    OffsetDeleteResponsePartition(
                        partition_index=each.partition_index,
                        error_code=codes.get((topic.name, each.partition_index), unknown),
                    )
                    for each in topic.partitions
                ],
            )
            for topic in request.topics
        ]
    )


def refuse(request: OffsetDeleteRequest, version: int, error: KafkaError) -> OffsetDeleteResponse:
    return OffsetDeleteResponse(error_code=error.code)
