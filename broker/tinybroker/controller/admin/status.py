"""The cluster's health, and the failures that it would survive."""

from collections.abc import Mapping

from tinybroker.controller.partitions.recovery import awaited
from tinybroker.controller.partitions.transitions import among, without
from tinybroker.controller.raft.member_set import MemberSet
from tinybroker.metadata.image import NO_LEADER, MetadataImage
from tinybroker_protocol.messages.cluster_status_response import (
    ClusterStatusResponse,
    NodeStatus,
    PartitionStatus,
)


def cluster_status(
    image: MetadataImage, member_set: MemberSet, offsets: Mapping[int, int]
) -> ClusterStatusResponse:
    """`offsets` has the metadata offset of each node that answered just now.

    Without a quorum the image stands still, so only what answers is counted as alive.
    """
    voters = [member for member in member_set.members if member_set.is_voter(member)]
    spare_voters = sum(v.node_id in offsets for v in voters) - (len(member_set.voters) // 2 + 1)
    nodes = {}
    for member in sorted(member_set.members):
        node, broker = member.node_id, image.brokers.get(member.node_id)
        nodes[node] = NodeStatus(
            node_id=node,
            address=str(member.address if broker is None else broker.address),
            rack=None if broker is None else broker.rack,
            voter=member_set.is_voter(member),
            broker=broker is not None,
            reachable=node in offsets,
            fenced=broker is not None and broker.fenced,
            leaving=node in image.leaving,
            metadata_offset=offsets.get(node, -1),
            loss_halts_quorum=member_set.is_voter(member) and node in offsets and spare_voters == 0,
        )
    status = ClusterStatusResponse(
        topics=len(image.topics),
        partitions=image.partition_count,
        spare_nodes=spare_voters,
        nodes=list(nodes.values()),
    )
    for topic, index, state in image.partitions():
        isr = among(state.isr, offsets)
        leader = state.leader if state.leader in offsets else NO_LEADER
        status.spare_nodes = min(status.spare_nodes, len(isr) - state.min_isr)
        for node in among(state.replicas, nodes):
            nodes[node].replicas += 1
            nodes[node].leaders += node == leader
            if isr == (node,):
                nodes[node].loss_takes_offline += 1
            elif node in isr and len(isr) == state.min_isr:
                nodes[node].loss_stops_writes += 1
        if len(isr) < len(state.replicas) or state.reassigning:
            present = without(offsets, state.offline)
            waiting = without(awaited(image, state), present) if leader == NO_LEADER else ()
            status.unsettled.append(
                PartitionStatus(
                    topic=topic.name,
                    index=index,
                    leader=leader,
                    min_isr=state.min_isr,
                    replicas=list(state.replicas),
                    isr=list(isr),
                    awaited=list(waiting),
                    adding=list(without(state.adding, state.removing)),
                    removing=list(state.removing),
                )
            )
    return status
