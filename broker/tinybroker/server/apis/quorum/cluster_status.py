"""For `cluster status`. Any node answers, also when the quorum is lost."""

from tinybroker.controller.admin.status import cluster_status
from tinybroker.controller.raft.member_set import QuorumMember
from tinybroker.rpc.channel import Unreachable
from tinybroker.server.apis.quorum import QuorumParts
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol import messages


async def handle(
    parts: QuorumParts, context: RequestContext, request: messages.ClusterStatusRequest
) -> messages.ClusterStatusResponse:
    quorum = parts.quorum
    asking = {m.node_id: parts.tasks.spawn(_offset(parts, m)) for m in quorum.member_set.members}
    offsets = {node: offset for node, task in asking.items() if (offset := await task) is not None}
    status = cluster_status(parts.metadata.image, quorum.member_set, offsets)
    status.cluster_id = parts.cluster_id
    status.quorum_epoch = quorum.epoch
    if quorum.leader is not None:
        status.controller_id = quorum.leader.node_id
    return status


async def _offset(parts: QuorumParts, member: QuorumMember) -> int | None:
    if member.node_id == parts.metadata.node_id:
        return parts.metadata.image.offset
    timeout_ms = parts.metadata.broker_config().broker_session_timeout_ms
    try:
        state = await parts.dialer.call_once(
            member.address, messages.NodeStateRequest(), timeout_ms
        )
    except Unreachable:
        return None
    return state.offset if state.node_id == member.node_id else None
