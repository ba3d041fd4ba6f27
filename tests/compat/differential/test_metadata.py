from tests.compat.differential.harness import Difference, scenario
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.describe_cluster_request import DescribeClusterRequest
from tinybroker_protocol.messages.describe_topic_partitions_request import (
    Cursor,
    DescribeTopicPartitionsRequest,
    TopicRequest,
)
from tinybroker_protocol.messages.metadata_request import MetadataRequest, MetadataRequestTopic

UNKNOWN = ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
INVALID = ErrorCode.INVALID_TOPIC_EXCEPTION


def by_name(*names, **fields):
    return MetadataRequest(topics=[MetadataRequestTopic(name=name) for name in names], **fields)


def by_id(*ids):
    return MetadataRequest(topics=[MetadataRequestTopic(name=None, topic_id=each) for each in ids])


def pages(*names, **fields):
    return DescribeTopicPartitionsRequest(topics=[TopicRequest(name=n) for n in names], **fields)


@scenario(MetadataRequest)
def test_topics_are_described_by_name_or_all_at_once(peer):
    topic = peer.topic(partitions=3)
    peer.check(by_name(topic.name, topic.name, "no/good"), INVALID)
    peer.check(
        by_name(
            topic.name,
            include_topic_authorized_operations=True,
            include_cluster_authorized_operations=True,
        )
    )
    everything = peer.call(MetadataRequest(topics=[] if peer.version == 0 else None))
    peer.note([each for each in everything.topics if each.name == topic.name])
    if peer.version > 0:
        peer.check(by_name())


@scenario(MetadataRequest)
def test_a_topic_is_created_on_first_use(peer):
    request = by_name(peer.name("new"))
    (first,) = peer.call(request).topics
    peer.expect(Difference("created-at-once"), first.error_code, ours=ErrorCode.NONE, kafka=UNKNOWN)
    peer.check(request, until=lambda got: got.topics[0].partitions, differs=peer.placement)


@scenario(MetadataRequest, since=4)
def test_a_client_can_ask_without_creating(peer):
    request = by_name(peer.name("absent"), "", allow_auto_topic_creation=False)
    peer.check(request, UNKNOWN, INVALID)
    peer.check(request, UNKNOWN, INVALID)
    peer.check(by_name("__cluster_metadata"), UNKNOWN)


@scenario(MetadataRequest, since=10)
def test_topics_are_found_by_id_from_version_12(peer):
    request = by_id(peer.topic().id, b"sixteen bytes id")
    if peer.version < 12:
        peer.check(request, ErrorCode.INVALID_REQUEST)
        return
    peer.check(request, ErrorCode.UNKNOWN_TOPIC_ID)
    peer.expect(
        Difference("nameless-topic"),
        peer.call(by_id(bytes(16))).topics[0].error_code,
        ours=ErrorCode.INVALID_REQUEST,
        kafka=ErrorCode.UNKNOWN_SERVER_ERROR,
    )


@scenario(DescribeClusterRequest)
def test_the_cluster_is_described_to_those_who_ask_for_brokers(peer):
    peer.check(DescribeClusterRequest())
    peer.check(
        DescribeClusterRequest(
            include_cluster_authorized_operations=True, include_fenced_brokers=True
        )
    )
    if peer.version >= 1:
        peer.check(DescribeClusterRequest(endpoint_type=2), ErrorCode.MISMATCHED_ENDPOINT_TYPE)
        peer.check(DescribeClusterRequest(endpoint_type=9), ErrorCode.UNSUPPORTED_ENDPOINT_TYPE)


@scenario(DescribeTopicPartitionsRequest)
def test_partitions_come_a_page_at_a_time(peer):
    first, second = peer.topic(partitions=3).name, peer.topic(partitions=2).name
    peer.check(pages(second, first, first, peer.name("absent"), "no good"), UNKNOWN, INVALID)
    for limit in (0, 2, 3, 4, 5):
        peer.check(pages(second, first, response_partition_limit=limit), ordered=True)
    for name, index in ((first, 2), (first, 9), (second, 0)):
        cursor = Cursor(topic_name=name, partition_index=index)
        peer.check(pages(first, second, cursor=cursor), ordered=True)
    for name, index in ((second, 0), (first, -1)):
        cursor = Cursor(topic_name=name, partition_index=index)
        peer.check(pages(first, cursor=cursor), ErrorCode.INVALID_REQUEST)
    cursor = Cursor(topic_name=first, partition_index=1)
    peer.check(pages(cursor=cursor, response_partition_limit=1))
