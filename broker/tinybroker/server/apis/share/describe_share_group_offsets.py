"""DescribeShareGroupOffsets, versions 0 and 1: each partition's start offset, and its lag."""

from tinybroker.coordinators.groups.group import TopicIdPartition
from tinybroker.coordinators.groups.share import records
from tinybroker.coordinators.groups.share.group import ShareGroup
from tinybroker.metadata.image import MetadataImage
from tinybroker.ports.slices import Paced
from tinybroker.server.apis.share import ShareParts
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.codec import ZERO_UUID
from tinybroker_protocol.errors import KafkaError, reported_in
from tinybroker_protocol.messages.describe_share_group_offsets_request import (
    DescribeShareGroupOffsetsRequest,
    DescribeShareGroupOffsetsRequestGroup,
)
from tinybroker_protocol.messages.describe_share_group_offsets_response import (
    DescribeShareGroupOffsetsResponse,
    DescribeShareGroupOffsetsResponseGroup,
    DescribeShareGroupOffsetsResponsePartition,
    DescribeShareGroupOffsetsResponseTopic,
)

_FIRST_WITH_LAG = 1
_UNSTARTED = records.Progress()


async def handle(
    parts: ShareParts, context: RequestContext, request: DescribeShareGroupOffsetsRequest
) -> DescribeShareGroupOffsetsResponse:
    response = DescribeShareGroupOffsetsResponse()
    async for asked in Paced(request.groups):
        response.groups.append(
            answer := DescribeShareGroupOffsetsResponseGroup(group_id=asked.group_id)
        )
        with reported_in(answer):
            answer.topics = await _describe(parts, asked, context.version >= _FIRST_WITH_LAG)
    return response


def refuse(
    request: DescribeShareGroupOffsetsRequest, version: int, error: KafkaError
) -> DescribeShareGroupOffsetsResponse:
    groups = [
        DescribeShareGroupOffsetsResponseGroup(
            group_id=each.group_id, error_code=error.code, error_message=error.message
        )
        for each in request.groups
    ]
    return DescribeShareGroupOffsetsResponse(groups=groups)


async def _describe(
    parts: ShareParts, asked: DescribeShareGroupOffsetsRequestGroup, with_lag: bool
) -> list[DescribeShareGroupOffsetsResponseTopic]:
    shard = await parts.groups.runtime.shard_for(asked.group_id)
    async with shard.after_commit():
        group = shard.state.get_as(ShareGroup, asked.group_id) or ShareGroup(asked.group_id)
        wanted, stored = _wanted(asked, group, parts.metadata.image), dict(group.progress)
    started = [
        (name, index)
        for name, topic_id, indexes in (wanted if with_lag else ())
        for index in indexes
        if stored.get((topic_id, index), _UNSTARTED).start_offset >= 0
    ]
    ends = await parts.peers.end_offsets(started)
    return [
        DescribeShareGroupOffsetsResponseTopic(
            topic_name=name,
            topic_id=topic_id,
            partitions=[
                _partition((topic_id, index), stored, ends.get((name, index)))
                async for index in Paced(indexes)
            ],
        )
        for name, topic_id, indexes in wanted
    ]


def _wanted(
    asked: DescribeShareGroupOffsetsRequestGroup, group: ShareGroup, image: MetadataImage
) -> list[tuple[str, bytes, list[int]]]:
    if asked.topics is None:
        known = [each for each in group.initialized.values() if each.topic_id in image.topics_by_id]
        return [(each.topic_name, each.topic_id, each.partitions) for each in known]
    return [
        (name, image.topics[name].id if name in image.topics else ZERO_UUID, indexes)
        for name, indexes in ((each.topic_name, each.partitions) for each in asked.topics)
    ]


def _partition(
    key: TopicIdPartition, stored: dict[TopicIdPartition, records.Progress], end_offset: int | None
) -> DescribeShareGroupOffsetsResponsePartition:
    progress = stored.get(key, _UNSTARTED)
    answer = DescribeShareGroupOffsetsResponsePartition(
        partition_index=key[1],
        start_offset=progress.start_offset,
        leader_epoch=progress.leader_epoch,
    )
    if end_offset is not None:
        done = progress.deliveries.count(records.DONE)
        answer.lag = max(0, end_offset - progress.start_offset - done)
    return answer
