"""OffsetForLeaderEpoch."""

from tests.compat.differential.harness import scenario
from tests.compat.differential.partitions import absent_topic, append, delete_records_request
from tests.support.batches import batch
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.offset_for_leader_epoch_request import (
    OffsetForLeaderEpochRequest,
    OffsetForLeaderPartition,
    OffsetForLeaderTopic,
)


def end_of_epoch(topic, epoch, *, index=0, current=-1):
    partition = OffsetForLeaderPartition(
        partition=index, leader_epoch=epoch, current_leader_epoch=current
    )
    topics = [OffsetForLeaderTopic(topic=topic.name, partitions=[partition])]
    return OffsetForLeaderEpochRequest(replica_id=-1, topics=topics)


@scenario(OffsetForLeaderEpochRequest)
def test_the_current_epoch_ends_with_the_log_and_others_have_no_end(peer):
    topic = peer.topic()

    def check_epochs():
        for epoch in (-1, 0, 1):
            peer.check(end_of_epoch(topic, epoch))

    check_epochs()
    append(peer, topic, batch(b"a", b"b", b"c"))
    check_epochs()
    peer.call(delete_records_request(topic, {0: 2}))
    check_epochs()


@scenario(OffsetForLeaderEpochRequest)
def test_an_unknown_partition_or_a_wrong_current_epoch_is_refused(peer):
    topic = peer.topic()
    peer.check(end_of_epoch(topic, 0, current=0))
    peer.check(end_of_epoch(topic, 0, current=1), ErrorCode.UNKNOWN_LEADER_EPOCH)
    peer.check(end_of_epoch(topic, 0, index=1), ErrorCode.UNKNOWN_TOPIC_OR_PARTITION)
    peer.check(end_of_epoch(absent_topic(peer), 0), ErrorCode.UNKNOWN_TOPIC_OR_PARTITION)
    peer.check(OffsetForLeaderEpochRequest())
