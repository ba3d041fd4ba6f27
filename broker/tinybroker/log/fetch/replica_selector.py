"""Which replica a consumer should read from (KIP-392); Kafka's `RackAwareReplicaSelector`."""

from tinybroker.log.replication.leader_partition import LeaderPartition
from tinybroker.metadata.cache import MetadataCache

NO_PREFERENCE = -1


def replica_in_rack(
    metadata: MetadataCache, rack: str, listener: str, leader: LeaderPartition, offset: int
) -> int:
    """The in-sync follower in the consumer's rack that has most, unless the leader is there too.

    It must be known to hold `offset`, and have the listener that the consumer came in on.
    """
    brokers, isr = metadata.image.brokers, leader.isr
    in_rack = [
        node
        for node in isr.state.isr
        if (broker := brokers.get(node)) and broker.rack == rack and listener in broker.endpoints
    ]
    if isr.leader_id in in_rack:
        return NO_PREFERENCE
    ranked = [
        (follower.end_offset, follower.caught_up_ms, node)
        for node in in_rack
        if (follower := isr.followers[node]).start_offset <= offset <= follower.end_offset
    ]
    return max(ranked)[-1] if ranked else NO_PREFERENCE
