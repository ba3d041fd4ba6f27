"""OffsetFetch, versions 1 to 10. Before version 8 a request names one group, in other fields."""

from tinybroker.coordinators.groups.offset_manager import Fetched, fetch
from tinybroker.ports.slices import Paced
from tinybroker.server.apis.groups import GroupParts
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import OffsetCommitValue
from tinybroker_protocol.messages.offset_fetch_request import (
    OffsetFetchRequest,
    OffsetFetchRequestGroup,
    OffsetFetchRequestTopics,
)
from tinybroker_protocol.messages.offset_fetch_response import (
    OffsetFetchResponse,
    OffsetFetchResponseGroup,
    OffsetFetchResponsePartition,
    OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic,
    OffsetFetchResponseTopics,
)

_FIRST_WITH_GROUP_ERROR = 2
_FIRST_BATCHED = 8
_FIRST_WITH_IDS = 10


async def handle(
    parts: GroupParts, context: RequestContext, request: OffsetFetchRequest
) -> OffsetFetchResponse:
    answers = []
    async for group in Paced(_groups(request, context.version)):
        try:
            answers.append(await _fetch(parts, context, group, request.require_stable))
        except KafkaError as error:
            answers.append(_refusal(group, context.version, error))
    return _response(answers, context.version)


def refuse(request: OffsetFetchRequest, version: int, error: KafkaError) -> OffsetFetchResponse:
    return _response(
        [_refusal(each, version, error) for each in _groups(request, version)], version
    )


def _groups(request: OffsetFetchRequest, version: int) -> list[OffsetFetchRequestGroup]:
    if version >= _FIRST_BATCHED:
        return request.groups
    group = OffsetFetchRequestGroup(group_id=request.group_id, topics=None)
    if request.topics is not None:
        group.topics = [
            OffsetFetchRequestTopics(name=topic.name, partition_indexes=topic.partition_indexes)
            for topic in request.topics
        ]
    return [group]


async def _fetch(
    parts: GroupParts, context: RequestContext, group: OffsetFetchRequestGroup, require_stable: bool
) -> OffsetFetchResponseGroup:
    by_id, topics = context.version >= _FIRST_WITH_IDS, group.topics
    if by_id:
        known = parts.metadata.image.topics_by_id
        for topic in topics or ():
            topic.name = known[topic.topic_id].name if topic.topic_id in known else ""
    wanted = None if topics is None else [(t.name, n) for t in topics for n in t.partition_indexes]
    fetched = await parts.groups.read(
        group.group_id,
        lambda state: fetch(state, parts.metadata.image, group, wanted, require_stable),
    )
    return OffsetFetchResponseGroup(
        group_id=group.group_id,
        topics=[
            _topic(
                t, fetched, ErrorCode.UNKNOWN_TOPIC_ID if by_id and not t.name else ErrorCode.NONE
            )
            async for t in Paced(_all_topics(parts, fetched) if topics is None else topics)
        ],
    )


def _all_topics(parts: GroupParts, fetched: Fetched) -> list[OffsetFetchRequestTopics]:
    existing = parts.metadata.image.topics
    topics: dict[str, OffsetFetchRequestTopics] = {}
    for name, index in sorted(fetched):
        if name in existing:
            if name not in topics:
                topics[name] = OffsetFetchRequestTopics(name=name, topic_id=existing[name].id)
            topics[name].partition_indexes.append(index)
    return list(topics.values())


def _topic(
    topic: OffsetFetchRequestTopics, fetched: Fetched, otherwise: ErrorCode
) -> OffsetFetchResponseTopics:
    return OffsetFetchResponseTopics(
        name=topic.name,
        topic_id=topic.topic_id,
        partitions=[
            _partition(index, fetched.get((topic.name, index), otherwise))
            for index in topic.partition_indexes
        ],
    )


def _partition(index: int, found: OffsetCommitValue | ErrorCode) -> OffsetFetchResponsePartitions:
    if isinstance(found, ErrorCode):
        return OffsetFetchResponsePartitions(
            partition_index=index, committed_offset=-1, error_code=found
        )
    return OffsetFetchResponsePartitions(
        partition_index=index,
        committed_offset=found.offset,
        committed_leader_epoch=found.leader_epoch,
        metadata=found.metadata,
    )


def _refusal(
    group: OffsetFetchRequestGroup, version: int, error: KafkaError
) -> OffsetFetchResponseGroup:
    if version >= _FIRST_WITH_GROUP_ERROR:
        return OffsetFetchResponseGroup(group_id=group.group_id, error_code=error.code)
    return OffsetFetchResponseGroup(topics=[_topic(t, {}, error.code) for t in group.topics or ()])


def _response(groups: list[OffsetFetchResponseGroup], version: int) -> OffsetFetchResponse:
    if version >= _FIRST_BATCHED:
        return OffsetFetchResponse(groups=groups)
    (group,) = groups
    return OffsetFetchResponse(
        error_code=group.error_code,
        topics=[
            OffsetFetchResponseTopic(
                name=topic.name,
                partitions=[
                    OffsetFetchResponsePartition(
                        partition_index=each.partition_index,
                        committed_offset=each.committed_offset,
                        committed_leader_epoch=each.committed_leader_epoch,
                        metadata=each.metadata,
                        error_code=each.error_code,
                    )
                    for each in topic.partitions
                ],
            )
            for topic in group.topics
        ],
    )
