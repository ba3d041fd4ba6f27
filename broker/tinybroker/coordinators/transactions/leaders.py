"""Connections to partitions' leaders."""

from tinybroker.metadata.cache import MetadataCache
from tinybroker.rpc.channel import Dialer
from tinybroker.rpc.pool import ConnectionPool

_CHANNELS_PER_NODE = 8
CALL_TIMEOUT_MS = 10_000


def broker_pool(dialer: Dialer, metadata: MetadataCache) -> ConnectionPool[int]:
    """A few connections to each live broker. A call ends, at the latest, when it is fenced."""
    pool = ConnectionPool[int](
        dialer, lambda node: metadata.image.live_address(node), per_node=_CHANNELS_PER_NODE
    )
    metadata.subscribe(lambda delta: pool.prune() if delta.brokers else None)
    return pool
