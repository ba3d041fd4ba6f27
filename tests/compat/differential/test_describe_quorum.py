import pytest

from tests.compat.differential.harness import NODE_ID, scenario
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.describe_quorum_request import (
    DescribeQuorumRequest,
    PartitionData,
    TopicData,
)


def request(topic, partition):
    partitions = [PartitionData(partition_index=partition)]
    return DescribeQuorumRequest(topics=[TopicData(topic_name=topic, partitions=partitions)])


@scenario(DescribeQuorumRequest)
def test_a_single_node_is_the_leader_and_only_voter(peer):
    def view(response):
        (topic,) = response.topics
        (quorum,) = topic.partitions
        voters = [voter.replica_id for voter in quorum.current_voters]
        nodes = [(node.node_id, len(node.listeners)) for node in response.nodes]
        return [topic.topic_name, quorum.leader_id, voters, quorum.observers, nodes]

    response = peer.check(request("__cluster_metadata", 0), view=view)
    assert response.topics[0].partitions[0].leader_id == NODE_ID


@pytest.mark.parametrize(("topic", "partition"), [("orders", 0), ("__cluster_metadata", 1)])
@scenario(DescribeQuorumRequest)
def test_no_other_partition_has_a_quorum(peer, topic, partition):
    peer.check(request(topic, partition), ErrorCode.UNKNOWN_TOPIC_OR_PARTITION)
