"""Between nodes: how far this node's metadata and logs reach."""

from tinybroker.handlers.call import Call
from tinybroker_protocol.errors import KafkaError
from tinybroker_protocol.messages.node_state_request import NodeStateRequest
from tinybroker_protocol.messages.node_state_response import EpochStart, LogEnd, NodeStateResponse


async def handle(call: Call, request: NodeStateRequest) -> NodeStateResponse:
    services = call.services
    reached = await services.metadata.reached(request.offset, request.max_wait_ms)
    response = NodeStateResponse(
        node_id=services.node_id,
        broker_epoch=services.replicas.broker_epoch,
        offset=services.metadata.image.offset,
    )
    for log in request.logs if reached else ():
        position = services.replicas.log_position(log.topic_id, log.index)
        if position is not None:
            last_epoch, end_offset = position
            stored = services.store.get(log.topic_id, log.index)
            history = [] if stored is None else stored.epochs.history()
            response.logs.append(
                LogEnd(
                    topic_id=log.topic_id,
                    index=log.index,
                    last_epoch=last_epoch,
                    end_offset=end_offset,
                    epochs=[EpochStart(epoch=epoch, start_offset=at) for epoch, at in history],
                )
            )
    return response


def refuse(request: NodeStateRequest, version: int, error: KafkaError) -> NodeStateResponse:
    return NodeStateResponse(error_code=error.code, node_id=-1)
