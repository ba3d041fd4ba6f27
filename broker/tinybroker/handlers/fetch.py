"""Fetch, versions 4 to 18, for consumers and followers."""

import asyncio
from functools import partial

from tinybroker.handlers.call import Call
from tinybroker.handlers.leader_hints import leader_hint
from tinybroker.replication.long_poll import LongPoll, serve_fetch
from tinybroker.replication.reading import failed_partition
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.fetch_request import FetchRequest
from tinybroker_protocol.messages.fetch_response import (
    FetchableTopicResponse,
    FetchResponse,
    LeaderIdAndEpoch,
    NodeEndpoint,
    PartitionData,
)

_FIRST_WITH_STORAGE_ERROR = 6
_FIRST_WITH_HINTS = 16
_WRONG_LEADER = (ErrorCode.NOT_LEADER_OR_FOLLOWER, ErrorCode.FENCED_LEADER_EPOCH)


def handle(call: Call, request: FetchRequest) -> "FetchResponse | asyncio.Future[FetchResponse]":
    services = call.services
    owner = (
        None if services.security is None else services.security.fetcher(call.connection.session)
    )
    try:
        session = services.replicas.sessions.open(request, call.version, owner)
    except KafkaError as error:
        return FetchResponse(error_code=error.code)
    answer = serve_fetch(
        session, request, call.connection, services.tasks, partial(_explain_errors, call)
    )
    if not isinstance(answer, LongPoll):
        return answer
    call.hurry = answer.hurry
    return answer.response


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


def _explain_errors(call: Call, response: FetchResponse) -> FetchResponse:
    for topic in response.responses:
        for partition in topic.partitions:
            code = partition.error_code
            if not code:
                continue
            if code == ErrorCode.KAFKA_STORAGE_ERROR and call.version < _FIRST_WITH_STORAGE_ERROR:
                partition.error_code = ErrorCode.NOT_LEADER_OR_FOLLOWER
            elif code in _WRONG_LEADER and call.version >= _FIRST_WITH_HINTS:
                _hint(call, topic.topic_id, partition, response)
    return response


def _hint(call: Call, topic: bytes, partition: PartitionData, response: FetchResponse) -> None:
    hint = leader_hint(call, topic, partition.partition_index)
    if hint is None:
        return
    partition.current_leader = LeaderIdAndEpoch(
        leader_id=hint.node_id, leader_epoch=hint.leader_epoch
    )
    host, port = hint.address
    endpoint = NodeEndpoint(node_id=hint.node_id, host=host, port=port, rack=hint.rack)
    if endpoint not in response.node_endpoints:
        response.node_endpoints.append(endpoint)
