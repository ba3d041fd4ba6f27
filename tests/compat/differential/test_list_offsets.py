"""ListOffsets: the special timestamps, and look-up by time."""

import pytest

from tests.compat.differential.harness import Difference, scenario
from tests.compat.differential.partitions import (
    absent_topic,
    append,
    delete_records_request,
    timed_batch,
)
from tests.support.batches import CODECS, YESTERDAY_MS, Record, batch
from tests.support.topics import list_offsets_request
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.list_offsets_request import ListOffsetsRequest

# Latest, earliest, max timestamp, earliest local, latest tiered and earliest pending upload.
FIRST_VERSION_BY_SPECIAL_TIMESTAMP = {-1: 1, -2: 1, -3: 7, -4: 8, -5: 9, -6: 11}


def check_special_timestamps(peer, topic):
    for timestamp, first_version in FIRST_VERSION_BY_SPECIAL_TIMESTAMP.items():
        errors = [ErrorCode.UNSUPPORTED_VERSION] * (peer.version < first_version)
        for level in (0, 1):
            peer.check(list_offsets_request(topic, {0: timestamp}, isolation_level=level), *errors)


def check_times(peer, topic, *delays_ms):
    for delay_ms in delays_ms:
        peer.check(list_offsets_request(topic, {0: YESTERDAY_MS + delay_ms}))


@scenario(ListOffsetsRequest)
def test_an_empty_log_starts_and_ends_at_0(peer):
    topic = peer.topic()
    check_special_timestamps(peer, topic)
    peer.check(list_offsets_request(topic, {0: 0}))
    peer.check(list_offsets_request(topic, {0: -7}), ErrorCode.UNSUPPORTED_VERSION)


@scenario(ListOffsetsRequest)
def test_the_first_record_at_or_after_a_time_is_found(peer):
    topic = peer.topic()
    append(peer, topic, timed_batch(10, 30, 20), timed_batch(15, 50, 50), timed_batch(50, 40))
    check_times(peer, topic, -YESTERDAY_MS, 10, 11, 20, 30, 31, 50, 51)
    check_special_timestamps(peer, topic)


@pytest.mark.parametrize("codec", [codec for codec in CODECS if codec != "none"])
@scenario(ListOffsetsRequest, since=ListOffsetsRequest.MAX_VERSION)
def test_the_search_goes_inside_compressed_batches(peer, codec):
    topic = peer.topic()
    append(peer, topic, timed_batch(10, 20, codec=codec), timed_batch(30, 50, 40, codec=codec))
    check_times(peer, topic, 15, 25, 35, 55)
    peer.check(list_offsets_request(topic, {0: -3}))


@scenario(ListOffsetsRequest, since=ListOffsetsRequest.MAX_VERSION)
def test_the_search_crosses_segments(peer):
    topic = peer.topic(config={"segment.ms": "100", "index.interval.bytes": "1"})
    append(peer, topic, *(timed_batch(ms, ms + 5) for ms in (0, 50, 200, 10, 900, 400, 600)))
    check_times(peer, topic, 3, 12, 55, 56, 203, 500, 905, 906)
    peer.check(list_offsets_request(topic, {0: -3}))


@scenario(ListOffsetsRequest)
def test_deleted_records_are_not_found(peer):
    topic = peer.topic()
    append(peer, topic, timed_batch(10, 20), timed_batch(30, 40, 50))
    peer.call(delete_records_request(topic, {0: 3}))
    check_times(peer, topic, 0, 30, 45)
    check_special_timestamps(peer, topic)
    peer.call(delete_records_request(topic, {0: 5}))
    check_times(peer, topic, 0)
    for timestamp in (-1, -2):
        peer.check(list_offsets_request(topic, {0: timestamp}))


@scenario(ListOffsetsRequest)
def test_log_append_time_is_what_is_searched(peer):
    topic = peer.topic(config={"message.timestamp.type": "LogAppendTime"})
    append(peer, topic, timed_batch(10, 20))
    check_times(peer, topic, 15, 2 * 86_400_000)
    check_special_timestamps(peer, topic)


@scenario(ListOffsetsRequest)
def test_records_without_a_timestamp_are_never_found_by_time(peer):
    topic = peer.topic()
    append(peer, topic, batch(Record(b"a", timestamp=-1)))
    peer.check(list_offsets_request(topic, {0: 0}))
    if peer.version >= FIRST_VERSION_BY_SPECIAL_TIMESTAMP[-3]:
        (answer,) = peer.call(list_offsets_request(topic, {0: -3})).topics[0].partitions
        peer.expect(Difference("no-timestamps"), answer.offset, ours=-1, kafka=0)


@scenario(ListOffsetsRequest)
def test_an_unknown_or_repeated_partition_fails_alone(peer):
    topic = peer.topic(partitions=2)
    unknown = ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
    peer.check(list_offsets_request(topic, {-1: -1, 1: -1, 2: -1}), unknown)
    peer.check(list_offsets_request(absent_topic(peer), {0: -1}), unknown)
    peer.check(list_offsets_request(topic, {}))
    repeated = list_offsets_request(topic, {0: -1, 1: -1})
    repeated.topics += list_offsets_request(topic, {0: -2}).topics
    peer.check(repeated, ErrorCode.INVALID_REQUEST)


@scenario(ListOffsetsRequest, since=4)
def test_the_leader_epoch_must_be_the_current_one(peer):
    topic = peer.topic()

    def latest(epoch):
        return list_offsets_request(topic, {0: -1}, partition={"current_leader_epoch": epoch})

    peer.check(latest(0))
    peer.check(latest(1), ErrorCode.UNKNOWN_LEADER_EPOCH)
    code = peer.call(latest(-2)).topics[0].partitions[0].error_code
    fenced = ErrorCode.FENCED_LEADER_EPOCH
    peer.expect(Difference("negative-epochs"), code, ours=ErrorCode.NONE, kafka=fenced)
