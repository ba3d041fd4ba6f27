"""ElectLeaders, on a cluster whose one node leads everything."""

from tests.compat.differential.harness import scenario
from tests.compat.differential.partitions import absent_topic
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.elect_leaders_request import ElectLeadersRequest, TopicPartitions

PREFERRED, UNCLEAN = 0, 1


def elect(topic, partitions, election_type=PREFERRED):
    wanted = [TopicPartitions(topic=topic.name, partitions=partitions)]
    return ElectLeadersRequest(election_type=election_type, topic_partitions=wanted)


@scenario(ElectLeadersRequest)
def test_no_election_is_needed_and_unknown_partitions_are_named(peer):
    topic, unknown = peer.topic(partitions=2), ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
    for election_type in (PREFERRED, UNCLEAN):
        peer.check(elect(topic, [0, 1, 2], election_type), ErrorCode.ELECTION_NOT_NEEDED, unknown)
    peer.check(elect(absent_topic(peer), [0]), unknown)
    peer.check(elect(topic, []))
    peer.check(ElectLeadersRequest(topic_partitions=[]))


@scenario(ElectLeadersRequest)
def test_an_election_for_all_partitions_leaves_out_those_that_need_none(peer):
    topic = peer.topic()
    peer.check(
        ElectLeadersRequest(topic_partitions=None),
        view=lambda response: [
            result for result in response.replica_election_results if result.topic == topic.name
        ],
    )


@scenario(ElectLeadersRequest, since=1)
def test_an_unknown_type_of_election_is_refused(peer):
    peer.check(elect(peer.topic(), [0], election_type=7), ErrorCode.INVALID_REQUEST)
