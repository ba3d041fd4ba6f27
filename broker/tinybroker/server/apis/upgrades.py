"""A new stored format is written only once every node can read it."""

from tinybroker.controller.raft.driver import Quorum
from tinybroker.metadata.cache import MetadataCache
from tinybroker.rpc.channel import Dialer, Unreachable
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import NodeStateRequest

_PROBE_TIMEOUT_MS = 2000


async def require_format_level(
    level: int, what: str, metadata: MetadataCache, quorum: Quorum, dialer: Dialer
) -> None:
    """Raise UNSUPPORTED_VERSION for a node that is older, or BROKER_NOT_AVAILABLE if one may be.

    A level that is too low may only have been dropped by an older controller, so that node is
    asked. So is each member that is no broker: it has no registration, and yet reads the metadata.
    """
    brokers = metadata.image.brokers
    doubtful = {m.node_id: m.address for m in quorum.member_set.members if m.node_id not in brokers}
    doubtful |= {b.id: b.address for b in brokers.values() if b.format_level < level}
    for node_id, address in doubtful.items():
        try:
            state = await dialer.call_once(address, NodeStateRequest(), _PROBE_TIMEOUT_MS)
        except Unreachable:
            message = f"Node {node_id} is down, and may need an upgrade to hold {what}."
            raise KafkaError(ErrorCode.BROKER_NOT_AVAILABLE, message) from None
        if state.format_level < level:
            message = f"The cluster can hold {what} once node {node_id} has been upgraded."
            raise KafkaError(ErrorCode.UNSUPPORTED_VERSION, message)
