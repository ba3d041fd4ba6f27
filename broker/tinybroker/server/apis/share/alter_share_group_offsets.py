"""AlterShareGroupOffsets, version 0: an empty group starts anew at these offsets."""

from functools import partial

from tinybroker.coordinators.groups.share import progress
from tinybroker.metadata.image import TopicImage
from tinybroker.ports.slices import Paced
from tinybroker.server.apis.groups.group_requests import require_group_id
from tinybroker.server.apis.share import ShareParts
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.codec import ZERO_UUID
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages import AlterShareGroupOffsetsRequest
from tinybroker_protocol.messages.alter_share_group_offsets_response import (
    AlterShareGroupOffsetsResponse,
    AlterShareGroupOffsetsResponsePartition,
    AlterShareGroupOffsetsResponseTopic,
)


async def handle(
    parts: ShareParts, context: RequestContext, request: AlterShareGroupOffsetsRequest
) -> AlterShareGroupOffsetsResponse:
    require_group_id(request.group_id)
    await parts.require_upgraded_nodes(request.group_id)
    response = AlterShareGroupOffsetsResponse()
    starts: dict[TopicImage, dict[int, int]] = {}
    for asked in request.topics:
        topic = parts.metadata.image.topics.get(asked.topic_name)
        answer = AlterShareGroupOffsetsResponseTopic(
            topic_name=asked.topic_name, topic_id=topic.id if topic else ZERO_UUID
        )
        response.responses.append(answer)
        async for each in Paced(asked.partitions):
            result = AlterShareGroupOffsetsResponsePartition(partition_index=each.partition_index)
            answer.partitions.append(result)
            if topic and 0 <= each.partition_index < len(topic.partitions):
                starts.setdefault(topic, {})[each.partition_index] = each.start_offset
            else:
                result.error_code = ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
                result.error_message = "There is no such topic or partition."
    await parts.groups.change(request.group_id, partial(progress.alter, request.group_id, starts))
    return response
