"""DeleteRecords."""

from tests.compat.differential.harness import scenario
from tests.compat.differential.partitions import absent_topic, append, delete_records_request
from tests.support.batches import Record, batch
from tests.support.topics import list_offsets_request, produce_request
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.delete_records_request import DeleteRecordsRequest

HIGH_WATERMARK = -1
THREE_RECORDS = batch(*[Record(b"value", b"key")] * 3)


@scenario(DeleteRecordsRequest)
def test_the_log_start_offset_only_moves_forward(peer):
    topic = peer.topic()
    peer.check(delete_records_request(topic, {0: HIGH_WATERMARK}))
    append(peer, topic, THREE_RECORDS, THREE_RECORDS)
    for offset in (0, 4, 1, HIGH_WATERMARK):
        peer.check(delete_records_request(topic, {0: offset}))
        peer.check(list_offsets_request(topic, {0: -2}))
    peer.check(produce_request(topic, {0: THREE_RECORDS}))


@scenario(DeleteRecordsRequest)
def test_an_offset_outside_the_log_or_an_unknown_partition_fails_alone(peer):
    topic = peer.topic(partitions=3)
    for index in topic.partitions:
        append(peer, topic, THREE_RECORDS, index=index)
    unknown = ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
    request = delete_records_request(topic, {0: 4, 1: -2, 2: 3, 3: 0})
    peer.check(request, ErrorCode.OFFSET_OUT_OF_RANGE, unknown)
    peer.check(list_offsets_request(topic, dict.fromkeys(topic.partitions, -2)))
    peer.check(delete_records_request(absent_topic(peer), {0: 0}), unknown)
    peer.check(delete_records_request(topic, {}))


@scenario(DeleteRecordsRequest)
def test_a_topic_that_is_only_compacted_refuses(peer):
    for policy, errors in [("compact", [ErrorCode.POLICY_VIOLATION]), ("compact,delete", [])]:
        topic = peer.topic(config={"cleanup.policy": policy})
        append(peer, topic, THREE_RECORDS)
        peer.check(delete_records_request(topic, {0: 1}), *errors)
