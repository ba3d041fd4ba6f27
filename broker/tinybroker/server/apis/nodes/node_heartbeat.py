"""Between nodes: a broker's heartbeat to the active controller."""

from tinybroker.server.apis.nodes import NodeParts
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.messages import NodeHeartbeatRequest, NodeHeartbeatResponse


def handle(
    parts: NodeParts, context: RequestContext, request: NodeHeartbeatRequest
) -> NodeHeartbeatResponse:
    parts.active_controller.heartbeat(request.broker_id, request.broker_epoch, context.connection)
    return NodeHeartbeatResponse()
