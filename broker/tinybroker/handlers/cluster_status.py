"""For `cluster status`. Any node answers, also when the quorum is lost."""

from tinybroker.client.channel import Unreachable
from tinybroker.controller.peers import ask_once
from tinybroker.controller.status import cluster_status
from tinybroker.handlers.call import Call
from tinybroker.handlers.services import Services
from tinybroker.quorum.roster import Member
from tinybroker_protocol.errors import KafkaError
from tinybroker_protocol.messages.cluster_status_request import ClusterStatusRequest
from tinybroker_protocol.messages.cluster_status_response import ClusterStatusResponse
from tinybroker_protocol.messages.node_state_request import NodeStateRequest


async def handle(call: Call, request: ClusterStatusRequest) -> ClusterStatusResponse:
    services = call.services
    quorum = services.quorum
    asking = {m.node_id: services.tasks.spawn(_offset(services, m)) for m in quorum.roster.members}
    offsets = {node: offset for node, task in asking.items() if (offset := await task) is not None}
    status = cluster_status(services.metadata.image, quorum.roster, offsets)
    status.cluster_id = services.cluster_id
    status.quorum_epoch = quorum.epoch
    if quorum.leader is not None:
        status.controller_id = quorum.leader.node_id
    return status


async def _offset(services: Services, member: Member) -> int | None:
    if member.node_id == services.node_id:
        return services.metadata.image.offset
    timeout_ms = services.config().broker_session_timeout_ms
    try:
        state = await ask_once(services.dialer, member.address, NodeStateRequest(), timeout_ms)
    except Unreachable:
        return None
    return state.offset if state.node_id == member.node_id else None


def refuse(request: ClusterStatusRequest, version: int, error: KafkaError) -> ClusterStatusResponse:
    return ClusterStatusResponse(error_code=error.code, error_message=error.message)
