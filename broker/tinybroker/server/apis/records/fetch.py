"""Fetch, versions 4 to 18, for consumers and followers."""

import asyncio
from functools import partial

from tinybroker.log.fetch.delayed_fetch import DelayedFetch, serve_fetch
from tinybroker.log.fetch.fetch_session import failed_partition
from tinybroker.log.fetch.replica_selector import replica_in_rack
from tinybroker.server.apis.records import RecordParts
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import FetchRequest
from tinybroker_protocol.messages.fetch_response import (
    FetchableTopicResponse,
    FetchResponse,
    LeaderIdAndEpoch,
    NodeEndpoint,
    PartitionData,
)

_FIRST_WITH_STORAGE_ERROR = 6
_FIRST_WITH_HINTS = 16
_WAIT_FOR_ROOM_MS = 50
_WRONG_LEADER = (ErrorCode.NOT_LEADER_OR_FOLLOWER, ErrorCode.FENCED_LEADER_EPOCH)


def handle(
    parts: RecordParts, context: RequestContext, request: FetchRequest
) -> "FetchResponse | asyncio.Future[FetchResponse]":
    authorizer = parts.fetch_authorizer
    owner = None if authorizer is None else authorizer(context.connection.session)
    try:
        session = parts.fetch_sessions.open(request, context.version, owner)
    except KafkaError as error:
        return FetchResponse(error_code=error.code)
    if request.rack_id and parts.metadata.broker_config().replica_selector_class:
        session.select_replica = partial(
            replica_in_rack, parts.metadata, request.rack_id, context.listener
        )
    answer = serve_fetch(
        session, request, context.connection, parts.tasks, partial(_explain_errors, parts, context)
    )
    if isinstance(answer, DelayedFetch):
        context.force_complete = answer.force_complete
        return answer.response
    if session.largest_batch is None or any(
        partition.records for topic in answer.responses for partition in topic.partitions
    ):
        return answer
    # Its batch may have to wait for room, and the client would ask again at once.
    return _after(parts, answer, max(0, min(request.max_wait_ms, _WAIT_FOR_ROOM_MS)))


def _after(
    parts: RecordParts, answer: FetchResponse, wait_ms: int
) -> "asyncio.Future[FetchResponse]":
    later: asyncio.Future[FetchResponse] = asyncio.get_running_loop().create_future()
    parts.tasks.later(wait_ms, lambda: None if later.done() else later.set_result(answer))
    return later


def refuse(request: FetchRequest, version: int, error: KafkaError) -> FetchResponse:
    """The error is in each partition, where clients act on it, and at the top if there is none."""
    topics = [
        FetchableTopicResponse(
            topic=topic.topic,
            topic_id=topic.topic_id,
            partitions=[failed_partition(each.partition, error.code) for each in topic.partitions],
        )
        for topic in request.topics
    ]
    # An incremental fetch does not name all its partitions, so it fails as a whole.
    whole = request.session_epoch > 0 or not topics
    return FetchResponse(error_code=error.code if whole else ErrorCode.NONE, responses=topics)


def _explain_errors(
    parts: RecordParts, context: RequestContext, response: FetchResponse
) -> FetchResponse:
    for topic in response.responses:
        for partition in topic.partitions:
            code = partition.error_code
            if not code:
                continue
            if (
                code == ErrorCode.KAFKA_STORAGE_ERROR
                and context.version < _FIRST_WITH_STORAGE_ERROR
            ):
                partition.error_code = ErrorCode.NOT_LEADER_OR_FOLLOWER
            elif code in _WRONG_LEADER and context.version >= _FIRST_WITH_HINTS:
                _hint(parts, context, topic.topic_id, partition, response)
    return response


def _hint(
    parts: RecordParts,
    context: RequestContext,
    topic: bytes,
    partition: PartitionData,
    response: FetchResponse,
) -> None:
    hint = parts.addresses.leader_hint(context, topic, partition.partition_index)
    if hint is None:
        return
    partition.current_leader = LeaderIdAndEpoch(
        leader_id=hint.node_id, leader_epoch=hint.leader_epoch
    )
    host, port = hint.address
    endpoint = NodeEndpoint(node_id=hint.node_id, host=host, port=port, rack=hint.rack)
    if endpoint not in response.node_endpoints:
        response.node_endpoints.append(endpoint)
