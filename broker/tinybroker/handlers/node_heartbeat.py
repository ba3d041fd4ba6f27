"""Between nodes: a broker's heartbeat to the active controller."""

from tinybroker.handlers.call import Call
from tinybroker_protocol.errors import KafkaError
from tinybroker_protocol.messages.node_heartbeat_request import NodeHeartbeatRequest
from tinybroker_protocol.messages.node_heartbeat_response import NodeHeartbeatResponse


def handle(call: Call, request: NodeHeartbeatRequest) -> NodeHeartbeatResponse:
    controller = call.services.active_controller
    controller.heartbeat(request.broker_id, request.broker_epoch, call.connection)
    return NodeHeartbeatResponse()


def refuse(request: NodeHeartbeatRequest, version: int, error: KafkaError) -> NodeHeartbeatResponse:
    return NodeHeartbeatResponse(error_code=error.code)
