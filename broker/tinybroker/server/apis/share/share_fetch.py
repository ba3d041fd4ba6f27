"""ShareFetch, versions 1 and 2: acknowledge records, and acquire more."""

from collections.abc import Awaitable

from tinybroker.coordinators.groups.group import TopicIdPartition
from tinybroker.coordinators.share.delayed_share_fetch import RECORD_LIMIT, DelayedShareFetch
from tinybroker.coordinators.share.sessions import FINAL_EPOCH, INITIAL_EPOCH, ShareSession
from tinybroker.ports.slices import Paced
from tinybroker.server.apis.share import ShareParts
from tinybroker.server.apis.share.share_requests import PartitionAnswers, require_ids
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import ShareFetchRequest
from tinybroker_protocol.messages.share_fetch_response import (
    NodeEndpoint,
    PartitionData,
    ShareFetchableTopicResponse,
    ShareFetchResponse,
)


def handle(
    parts: ShareParts, context: RequestContext, request: ShareFetchRequest
) -> Awaitable[ShareFetchResponse]:
    group_id, member_id = require_ids(request.group_id, request.member_id)
    _validate(request)
    sessions, epoch = parts.manager.sessions, request.share_session_epoch
    if epoch == INITIAL_EPOCH:
        session = sessions.open(group_id, member_id, context.connection)
    else:
        session = sessions.resume(group_id, member_id, epoch)
    added = sessions.update(
        session,
        ((t.topic_id, each.partition_index) for t in request.topics for each in t.partitions),
        ((t.topic_id, index) for t in request.forgotten_topics_data for index in t.partitions),
    )
    group = parts.manager.group(group_id)
    fetch = DelayedShareFetch(session, group, parts.readable_leaders(context))
    context.force_complete = fetch.force_complete
    return _serve(parts, context, request, session, fetch, added)


def _validate(request: ShareFetchRequest) -> None:
    sizes = request.max_bytes, request.min_bytes, request.max_records, request.max_wait_ms
    if request.is_renew_ack and any(sizes):
        problem = "With IsRenewAck, MaxBytes, MinBytes, MaxRecords and MaxWaitMs must be 0."
    elif not 0 <= request.share_acquire_mode <= RECORD_LIMIT:
        problem = f"There is no ShareAcquireMode {request.share_acquire_mode}."
    elif request.share_session_epoch == INITIAL_EPOCH and any(
        each.acknowledgement_batches for topic in request.topics for each in topic.partitions
    ):
        problem = "The first request of a session cannot acknowledge records."
    else:
        return
    raise KafkaError(ErrorCode.INVALID_REQUEST, problem)


async def _serve(
    parts: ShareParts,
    context: RequestContext,
    request: ShareFetchRequest,
    session: ShareSession,
    fetch: DelayedShareFetch,
    added: list[TopicIdPartition],
) -> ShareFetchResponse:
    config, is_final = parts.metadata.broker_config(), request.share_session_epoch == FINAL_EPOCH
    for topic in request.topics:
        async for each in Paced(topic.partitions):
            if batches := each.acknowledgement_batches:
                key = topic.topic_id, each.partition_index
                fetch.acknowledge(key, batches, may_renew=request.is_renew_ack)
    if is_final:
        parts.manager.sessions.end(session)
    elif not request.is_renew_ack:
        request.max_bytes = min(request.max_bytes, config.fetch_max_bytes)
        await fetch.fetch(request, added, context.connection)
    await fetch.complete(config.offsets_commit_timeout_ms)

    answers = PartitionAnswers(parts, context)
    async for key in Paced(
        dict.fromkeys([*added, *fetch.acknowledged, *fetch.errors, *fetch.deliveries])
    ):
        answers.add(key, _answer(key, fetch))
    return ShareFetchResponse(
        acquisition_lock_timeout_ms=fetch.config.share_record_lock_duration_ms,
        responses=answers.topics(ShareFetchableTopicResponse),
        node_endpoints=answers.endpoints(NodeEndpoint),
    )


def _answer(key: TopicIdPartition, fetch: DelayedShareFetch) -> PartitionData:
    answer = PartitionData(partition_index=key[1], records=b"")
    if error := fetch.acknowledged.get(key):
        answer.acknowledge_error_code, answer.acknowledge_error_message = error.code, error.message
    if error := fetch.errors.get(key):
        answer.error_code, answer.error_message = error.code, error.message
    if delivery := fetch.deliveries.get(key):
        answer.records = b"".join(delivery.batches)
        answer.acquired_records = delivery.acquisition.ranges
    return answer
