"""Between nodes: how far this node's metadata and logs reach."""

from tinybroker.metadata.image import FORMAT_LEVEL
from tinybroker.server.apis.nodes import NodeParts
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.errors import KafkaError
from tinybroker_protocol.messages import NodeStateRequest
from tinybroker_protocol.messages.node_state_response import EpochStart, LogEnd, NodeStateResponse


async def handle(
    parts: NodeParts, context: RequestContext, request: NodeStateRequest
) -> NodeStateResponse:
    reached = await parts.metadata.reached(request.offset, request.max_wait_ms)
    response = NodeStateResponse(
        node_id=parts.metadata.node_id,
        broker_epoch=parts.replicas.broker_epoch,
        offset=parts.metadata.image.offset,
        format_level=FORMAT_LEVEL,
    )
    for log in request.logs if reached else ():
        stored = parts.store.get(log.topic_id, log.index)
        if stored is not None and stored.cuts_pending:
            await stored.changes.emptied()
        position = parts.replicas.log_position(log.topic_id, log.index)
        if position is not None:
            last_epoch, end_offset = position
            history = [] if stored is None else stored.epoch_cache.history()
            response.logs.append(
                LogEnd(
                    topic_id=log.topic_id,
                    index=log.index,
                    last_epoch=last_epoch,
                    end_offset=end_offset,
                    epochs=[EpochStart(epoch=epoch, start_offset=at) for epoch, at in history],
                    high_watermark=0 if stored is None else stored.high_watermark,
                )
            )
    return response


def refuse(request: NodeStateRequest, version: int, error: KafkaError) -> NodeStateResponse:
    return NodeStateResponse(error_code=error.code, node_id=-1)
