"""Produce: acknowledgements, codecs, sizes and timestamps."""

import random
import time

import pytest

from tests.compat.differential.harness import CLOSED, Difference, scenario
from tests.compat.differential.partitions import absent_topic, timed_batch, unknown_topic_error
from tests.support.batches import CODECS, LOG_APPEND_TIME, YESTERDAY_MS, Record, batch
from tests.support.topics import Topic, fetch_request, produce_request, stored_batches
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.metadata_request import MetadataRequest, MetadataRequestTopic
from tinybroker_protocol.messages.produce_request import ProduceRequest

FIRST_VERSION_WITH_ZSTD = 7
HOUR_MS = 3_600_000
VARIED_RECORDS = (
    Record(b"value" * 100, key=b"key"),
    Record(None, key=b"tombstone"),
    Record(b"", key=b""),
    Record(b"headers", headers=((b"a", b"1"), (b"a", None), (b"", b""), ("é".encode(), b"\xff"))),
)


def check_log(peer, topic):
    peer.check(fetch_request(topic, dict.fromkeys(topic.partitions, 0)))


@scenario(ProduceRequest)
def test_each_partition_numbers_its_own_records(peer):
    one, other = peer.topic(partitions=2), peer.topic()
    peer.check(produce_request(one, {0: batch(b"a", b"b")}, acks=1))
    request = produce_request(one, {1: batch(b"c"), 0: batch(b"d")})
    request.topic_data += produce_request(other, {0: batch(b"e")}).topic_data
    peer.check(request)
    check_log(peer, one)


@scenario(ProduceRequest)
def test_acks_0_gets_no_answer_and_a_failure_closes_the_connection(peer):
    topic = peer.topic()
    connection = peer.connect()
    silent = produce_request(topic, {0: batch(b"a")}, acks=0)
    connection.send(silent, peer.version, expect_response=False)
    peer.note(connection.call(produce_request(topic, {0: batch(b"b")}), peer.version))
    peer.check(produce_request(topic, {0: batch(b"c"), 1: batch(b"d")}, acks=0), CLOSED)
    last = fetch_request(topic, {0: 2})
    peer.call(last, until=lambda response: response.responses[0].partitions[0].records)
    check_log(peer, topic)


@scenario(ProduceRequest, since=ProduceRequest.MAX_VERSION)
def test_what_was_sent_with_acks_0_is_stored_though_the_producer_has_hung_up(peer):
    topic, count = peer.topic(), 20
    packed = batch(b"x" * (4 << 20), codec="zstd")  # too costly to be validated at once
    with peer.connect() as connection:
        for records in [packed, *(batch(b"%d" % n) for n in range(1, count))]:
            connection.send(produce_request(topic, {0: records}, acks=0), expect_response=False)
    peer.check(
        fetch_request(topic, {0: 1}),
        until=lambda response: response.responses[0].partitions[0].high_watermark == count,
    )
    peer.check(produce_request(topic, {0: batch(b"next")}))


@scenario(ProduceRequest)
def test_a_request_that_cannot_be_placed_is_refused(peer):
    topic, records = peer.topic(), batch(b"a")
    for acks in (2, -2):
        peer.check(produce_request(topic, {0: records}, acks=acks), ErrorCode.INVALID_REQUIRED_ACKS)
    mixed = produce_request(topic, {-1: records, 0: records, 1: records})
    peer.check(mixed, ErrorCode.UNKNOWN_TOPIC_OR_PARTITION)
    absent = absent_topic(peer)
    peer.check(produce_request(absent, {0: records}), unknown_topic_error(peer))
    peer.check(produce_request(absent, {0: records}, acks=2), unknown_topic_error(peer))
    peer.check(produce_request(Topic("../up", absent.id), {0: records}), unknown_topic_error(peer))
    check_log(peer, topic)


@scenario(ProduceRequest)
def test_a_request_without_partitions_gets_an_empty_answer(peer):
    peer.check(ProduceRequest(acks=-1, timeout_ms=1000))
    peer.check(produce_request(peer.topic(), {}))


@scenario(ProduceRequest)
def test_both_entries_for_one_partition_are_appended(peer):
    topic = peer.topic()
    request = produce_request(topic, {0: batch(b"first")})
    request.topic_data[0].partition_data += (
        produce_request(topic, {0: batch(b"second")}).topic_data[0].partition_data
    )
    answers = peer.call(request).responses[0].partition_responses
    values = [each.records[0].value for each in stored_batches(peer.connect(), topic, 0)]
    peer.expect(
        Difference("repeated-partition"),
        list(zip([answer.base_offset for answer in answers], values, strict=True)),
        ours=[(0, b"first"), (1, b"second")],
        kafka=[(0, b"second")],
    )


@scenario(ProduceRequest)
def test_a_client_cannot_write_to_an_internal_topic(peer):
    wanted = [MetadataRequestTopic(name="__consumer_offsets")]
    (found,) = peer.call(
        MetadataRequest(topics=wanted, allow_auto_topic_creation=True),
        until=lambda response: response.topics[0].error_code == ErrorCode.NONE,
    ).topics
    request = produce_request(Topic(found.name, found.topic_id), {0: batch(Record(b"v", b"k"))})
    peer.check(request, ErrorCode.INVALID_TOPIC_EXCEPTION)


@scenario(ProduceRequest)
def test_a_minimum_isr_above_the_replica_count_does_not_stop_writes(peer):
    topic = peer.topic(config={"min.insync.replicas": "2"})
    peer.check(produce_request(topic, {0: batch(b"a")}))
    check_log(peer, topic)


@scenario(ProduceRequest)
def test_batches_are_stored_in_the_codec_that_they_came_in(peer):
    topic = peer.topic()
    for codec in CODECS:
        too_old = codec == "zstd" and peer.version < FIRST_VERSION_WITH_ZSTD
        errors = [ErrorCode.UNSUPPORTED_COMPRESSION_TYPE] if too_old else []
        peer.check(produce_request(topic, {0: batch(*VARIED_RECORDS, codec=codec)}), *errors)
    check_log(peer, topic)


@pytest.mark.parametrize("compression_type", ["uncompressed", "gzip", "snappy", "lz4", "zstd"])
@scenario(ProduceRequest, since=ProduceRequest.MAX_VERSION)
def test_a_topic_recompresses_to_its_own_codec(peer, compression_type):
    topic = peer.topic(config={"compression.type": compression_type})
    for codec in CODECS:
        peer.check(produce_request(topic, {0: batch(*VARIED_RECORDS, codec=codec)}))
    check_log(peer, topic)


@scenario(ProduceRequest)
def test_the_size_limit_counts_a_batch_as_it_comes_and_as_it_is_stored(peer):
    largest = batch(b"x" * 1000)
    limit = {"max.message.bytes": str(len(largest))}
    topic = peer.topic(config=limit)
    peer.check(produce_request(topic, {0: largest}))
    peer.check(produce_request(topic, {0: batch(b"x" * 1001)}), ErrorCode.MESSAGE_TOO_LARGE)
    packed = batch(b"x" * 2000, codec="gzip")
    peer.check(produce_request(topic, {0: packed}))
    check_log(peer, topic)
    unpacking = peer.topic(config={**limit, "compression.type": "uncompressed"})
    peer.check(produce_request(unpacking, {0: packed}), ErrorCode.MESSAGE_TOO_LARGE)


@scenario(ProduceRequest, since=ProduceRequest.MAX_VERSION)
def test_a_batch_must_fit_the_default_limit_and_one_segment(peer):
    large = batch(random.Random(0).randbytes(1 << 20))
    peer.check(produce_request(peer.topic(), {0: large}), ErrorCode.MESSAGE_TOO_LARGE)
    topic = peer.topic(config={"max.message.bytes": str(2 << 20), "segment.bytes": str(1 << 20)})
    peer.check(produce_request(topic, {0: large}), ErrorCode.RECORD_LIST_TOO_LARGE)


@scenario(ProduceRequest)
def test_log_append_time_replaces_the_producers_timestamps(peer):
    topic = peer.topic(config={"message.timestamp.type": "LogAppendTime"})
    for codec in ("none", "gzip"):
        peer.check(produce_request(topic, {0: timed_batch(0, 100 * HOUR_MS, codec=codec)}))
    check_log(peer, topic)


@scenario(ProduceRequest)
def test_timestamps_outside_the_topics_window_are_refused_by_record(peer):
    topic = peer.topic(config={"message.timestamp.before.max.ms": str(HOUR_MS)})
    now = int(time.time() * 1000)
    for codec in ("none", "lz4"):
        records = [Record(b"v", timestamp=t) for t in (now, YESTERDAY_MS, now + 2 * HOUR_MS, now)]
        request = produce_request(topic, {0: batch(*records, codec=codec)})
        peer.check(request, ErrorCode.INVALID_TIMESTAMP)
    peer.check(produce_request(topic, {0: batch(Record(b"v", timestamp=now))}))
    peer.check(produce_request(topic, {0: batch(Record(b"v", timestamp=-1))}))
    check_log(peer, topic)


@scenario(ProduceRequest)
def test_a_producers_claim_of_log_append_time_is_cleared(peer):
    topic = peer.topic()
    for codec in ("none", "gzip"):
        records = timed_batch(1, 2, codec=codec, flags=LOG_APPEND_TIME)
        peer.check(produce_request(topic, {0: records}))
    check_log(peer, topic)


@scenario(ProduceRequest)
def test_a_compacted_topic_names_the_records_without_a_key(peer):
    topic = peer.topic(config={"cleanup.policy": "compact"})
    keyed, future = Record(b"v", b"k"), Record(b"v", b"k", YESTERDAY_MS + 100 * HOUR_MS)
    for codec in ("none", "snappy"):
        request = produce_request(topic, {0: batch(keyed, b"v", keyed, b"v", codec=codec)})
        peer.check(request, ErrorCode.INVALID_RECORD)
    peer.check(produce_request(topic, {0: batch(b"v", future)}), ErrorCode.INVALID_TIMESTAMP)
    peer.check(produce_request(topic, {0: batch(keyed)}))
