"""DescribeQuorum."""

from tests.compat.differential.harness import Difference, scenario
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.describe_quorum_request import (
    DescribeQuorumRequest,
    PartitionData,
    TopicData,
)

METADATA_TOPIC = "__cluster_metadata"


def describe(name, *indexes):
    partitions = [PartitionData(partition_index=index) for index in indexes]
    return DescribeQuorumRequest(topics=[TopicData(topic_name=name, partitions=partitions)])


@scenario(DescribeQuorumRequest, nodes=3)
def test_three_nodes_vote_and_one_of_them_leads(peer):
    def view(response):
        (log,) = response.topics[0].partitions
        voters = sorted(voter.replica_id for voter in log.current_voters)
        return voters, log.leader_id in voters, log.observers

    peer.check(describe(METADATA_TOPIC, 0), view=view, until=lambda got: len(view(got)[0]) == 3)


@scenario(DescribeQuorumRequest, nodes=1)
def test_the_one_node_is_leader_and_sole_voter(peer):
    def view(response):
        """Each metadata log has a length and an epoch of its own."""
        (log,) = response.topics[0].partitions
        (voter,) = log.current_voters
        peer.note((log.leader_epoch > 0, 0 < log.high_watermark <= voter.log_end_offset))
        log.leader_epoch = log.high_watermark = voter.log_end_offset = None
        return response

    identity = Difference("voter-identity", "replica_directory_id", "name")
    peer.check(describe(METADATA_TOPIC, 0), view=view, differs=identity)


@scenario(DescribeQuorumRequest)
def test_only_the_metadata_log_has_a_quorum(peer):
    for request in (
        describe("other", 0),
        describe(METADATA_TOPIC, 1),
        describe(METADATA_TOPIC, 0, 1),
    ):
        peer.check(request, ErrorCode.UNKNOWN_TOPIC_OR_PARTITION)
    peer.check(DescribeQuorumRequest())
