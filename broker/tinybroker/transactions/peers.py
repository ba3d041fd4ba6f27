"""Requests to the leaders of partitions."""

from typing import TypeVar

from tinybroker.client.channel import Channel, Dialer, Unreachable
from tinybroker.metadata.delta import Delta
from tinybroker.metadata.image import Image, PartitionState
from tinybroker.metadata.view import MetadataView
from tinybroker.transactions.state import Partition
from tinybroker_protocol.codec import Message, Request

ResponseT = TypeVar("ResponseT", bound=Message)

_CHANNELS_PER_NODE = 8
_TIMEOUT_MS = 10_000


def find_partition(image: Image, partition: Partition) -> PartitionState | None:
    name, index = partition
    topic = image.topics.get(name)
    return topic.partitions[index] if topic and 0 <= index < len(topic.partitions) else None


class Peers:
    """A few connections to each live broker: answers come in order, and one may be slow."""

    def __init__(self, dialer: Dialer, metadata: MetadataView) -> None:
        self._dialer = dialer
        self._metadata = metadata
        self._pools: dict[int, dict[Channel, int]] = {}  # with the calls in flight on each
        metadata.subscribe(self._hang_up_on_the_dead)

    async def call(self, node_id: int, request: Request[ResponseT]) -> ResponseT:
        """Raises `Unreachable`, at the latest when the node is fenced."""
        image = self._metadata.image
        if not image.is_live(node_id):
            raise Unreachable(f"node {node_id} is not live")
        pool = self._pools.setdefault(node_id, {})
        if all(pool.values()) and len(pool) < _CHANNELS_PER_NODE:
            pool[self._dialer.channel(image.brokers[node_id].address)] = 0
        channel = min(pool, key=pool.__getitem__)
        pool[channel] += 1
        try:
            return await channel.call(request, _TIMEOUT_MS)
        finally:
            pool[channel] -= 1

    def _hang_up_on_the_dead(self, delta: Delta) -> None:
        if not delta.brokers:
            return
        image = self._metadata.image
        for node_id, pool in list(self._pools.items()):
            address = next(iter(pool)).address
            if not image.is_live(node_id) or image.brokers[node_id].address != address:
                for channel in self._pools.pop(node_id):
                    channel.close()
