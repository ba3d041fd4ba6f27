"""AlterPartitionReassignments and ListPartitionReassignments, on a cluster of one node."""

from tests.compat.differential.harness import NODE_ID, scenario
from tests.compat.differential.partitions import absent_topic
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.alter_partition_reassignments_request import (
    AlterPartitionReassignmentsRequest,
    ReassignablePartition,
    ReassignableTopic,
)
from tinybroker_protocol.messages.list_partition_reassignments_request import (
    ListPartitionReassignmentsRequest,
    ListPartitionReassignmentsTopics,
)


def reassign(topic, targets, **fields):
    partitions = [ReassignablePartition(partition_index=n, replicas=r) for n, r in targets.items()]
    topics = [ReassignableTopic(name=topic.name, partitions=partitions)]
    return AlterPartitionReassignmentsRequest(topics=topics, **fields)


@scenario(AlterPartitionReassignmentsRequest)
def test_a_move_to_the_present_replicas_succeeds_and_cannot_be_cancelled(peer):
    topic = peer.topic()
    peer.check(reassign(topic, {0: [NODE_ID]}))
    peer.check(reassign(topic, {0: None}), ErrorCode.NO_REASSIGNMENT_IN_PROGRESS)
    peer.check(reassign(topic, {}))


@scenario(AlterPartitionReassignmentsRequest)
def test_an_impossible_target_or_an_unknown_partition_fails_alone(peer):
    topic, unknown = peer.topic(partitions=5), ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
    targets = {0: [], 1: [99], 2: [NODE_ID, NODE_ID], 3: [-1], 4: [NODE_ID], 5: [NODE_ID], 6: None}
    peer.check(reassign(topic, targets), ErrorCode.INVALID_REPLICA_ASSIGNMENT, unknown)
    peer.check(reassign(absent_topic(peer), {0: [NODE_ID]}), unknown)


@scenario(AlterPartitionReassignmentsRequest, since=1)
def test_a_change_of_the_replication_factor_can_be_forbidden(peer):
    topic = peer.topic(partitions=2)
    targets = {0: [*peer.replicas], 1: [*peer.replicas, 99]}
    request = reassign(topic, targets, allow_replication_factor_change=False)
    peer.check(request, ErrorCode.INVALID_REPLICA_ASSIGNMENT)


@scenario(ListPartitionReassignmentsRequest)
def test_nothing_is_listed_while_nothing_moves(peer):
    topics = [
        ListPartitionReassignmentsTopics(name=topic.name, partition_indexes=[0, 1])
        for topic in (peer.topic(), absent_topic(peer))
    ]
    for wanted in (topics, [], None):
        peer.check(ListPartitionReassignmentsRequest(topics=wanted))
