"""ShareAcknowledge, versions 1 and 2."""

from tinybroker.coordinators.share.delayed_share_fetch import DelayedShareFetch
from tinybroker.coordinators.share.sessions import FINAL_EPOCH
from tinybroker.ports.slices import Paced
from tinybroker.server.apis.share import ShareParts
from tinybroker.server.apis.share.share_requests import PartitionAnswers, require_ids
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.messages import ShareAcknowledgeRequest
from tinybroker_protocol.messages.share_acknowledge_response import (
    NodeEndpoint,
    PartitionData,
    ShareAcknowledgeResponse,
    ShareAcknowledgeTopicResponse,
)


async def handle(
    parts: ShareParts, context: RequestContext, request: ShareAcknowledgeRequest
) -> ShareAcknowledgeResponse:
    group_id, member_id = require_ids(request.group_id, request.member_id)
    manager = parts.manager
    session = manager.sessions.resume(group_id, member_id, request.share_session_epoch)
    work = DelayedShareFetch(session, manager.group(group_id), parts.readable_leaders(context))
    for topic in request.topics:
        async for each in Paced(topic.partitions):
            key = topic.topic_id, each.partition_index
            work.acknowledge(key, each.acknowledgement_batches, may_renew=request.is_renew_ack)
    if request.share_session_epoch == FINAL_EPOCH:
        manager.sessions.end(session)
    await work.complete(parts.metadata.broker_config().offsets_commit_timeout_ms)

    answers = PartitionAnswers(parts, context)
    async for key, error in Paced(work.acknowledged.items()):
        answer = PartitionData(partition_index=key[1])
        if error is not None:
            answer.error_code, answer.error_message = error.code, error.message
        answers.add(key, answer)
    return ShareAcknowledgeResponse(
        acquisition_lock_timeout_ms=work.config.share_record_lock_duration_ms,
        responses=answers.topics(ShareAcknowledgeTopicResponse),
        node_endpoints=answers.endpoints(NodeEndpoint),
    )
