"""Produce: batches that are refused, and batches that are repaired."""

import struct
import zlib

import pytest
from kafka.codec import gzip_encode, snappy_encode

from tests.compat.differential.harness import Difference, scenario
from tests.compat.differential.partitions import append, timed_batch
from tests.support.batches import (
    CODECS,
    CONTROL,
    DELETE_HORIZON,
    YESTERDAY_MS,
    Record,
    batch,
    varint,
)
from tests.support.topics import fetch_request, produce_request, stored_batches
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.produce_request import ProduceRequest

GOOD = batch(b"a", b"b")
COMPRESSED = [codec for codec in CODECS if codec != "none"]


def with_length(length):
    return GOOD[:8] + struct.pack(">i", length) + GOOD[12:]


def legacy_message(magic):
    timestamp = struct.pack(">q", YESTERDAY_MS) if magic else b""
    checked = bytes([magic, 0]) + timestamp + struct.pack(">ii", -1, 60) + b"v" * 60
    return struct.pack(">qiI", 0, 4 + len(checked), zlib.crc32(checked)) + checked


def raw_record(fields):
    """A batch of one record, given all that follows its offset."""
    return batch(b"", payload=lambda _: varint(3 + len(fields)) + b"\0\0\0" + fields)


NULL, EMPTY = varint(-1), varint(0)
CORRUPT = {
    "wrong checksum": GOOD[:-2] + b"x" + GOOD[-1:],
    "negative length": with_length(-1),
    "length below a header": with_length(10),
    "unknown magic": batch(b"a", magic=3),
}
INVALID = {
    "no bytes": b"",
    "cut in the header": GOOD[:30],
    "cut in the records": GOOD[:-1],
    "two batches": GOOD + GOOD,
    "magic 0": legacy_message(0),
    "magic 1": legacy_message(1),
    "no records": batch(),
    "base offset not 0": batch(b"a", base_offset=5),
    "count too high": batch(b"a", count=2, last_offset_delta=1),
    "count too low": batch(b"a", b"b", count=1, last_offset_delta=0),
    "compressed count too high": batch(b"a", count=2, last_offset_delta=1, codec="gzip"),
    "compressed count too low": batch(b"a", b"b", count=1, last_offset_delta=0, codec="gzip"),
    "negative count": batch(b"a", count=-1),
    "offset range too wide": batch(b"a", last_offset_delta=1),
    "negative offset range": batch(b"a", last_offset_delta=-1),
    "control batch": batch(Record(b"\0" * 6, b"\0\0\0\1"), flags=CONTROL),
    "producer without a sequence": batch(b"a", producer=(7, 0, -1)),
    "bytes after the records": batch(b"a", payload=lambda records: records + b"\0"),
    "record past the batch": batch(b"a", payload=lambda records: records[:-1]),
    "key past the record": raw_record(varint(100) + NULL + EMPTY),
    "bytes after the headers": raw_record(NULL + NULL + EMPTY + b"\0"),
    "negative header count": raw_record(NULL + NULL + NULL),
    "huge header count": raw_record(NULL + NULL + varint(2**31 - 1)),
    "null header key": raw_record(NULL + NULL + varint(1) + NULL + NULL),
    "endless varint": raw_record(b"\xff" * 12),
}
UNREADABLE = {
    "unknown codec": batch(b"a", flags=7),
    **{f"not {codec}": batch(b"a" * 50, codec=codec, payload=bytes) for codec in COMPRESSED},
    "cut gzip": batch(b"a", codec="gzip", payload=lambda records: gzip_encode(records)[:-12]),
}
ACCEPTED = {
    "leader epoch set": batch(b"a", leader_epoch=99),
    "max timestamp too low": timed_batch(5, 9, max_timestamp=YESTERDAY_MS),
    "max timestamp too high": timed_batch(5, 9, max_timestamp=YESTERDAY_MS + 50),
    "compressed max timestamp too low": timed_batch(5, 9, max_timestamp=-1, codec="gzip"),
    "timestamps out of order": timed_batch(9, 0, 5),
    "a cut batch after a whole one": GOOD + GOOD[:20],
    "snappy without framing": batch(
        b"a",
        codec="snappy",
        payload=lambda records: snappy_encode(records, xerial_compatible=False),
    ),
    "unused attribute bits": batch(b"a", flags=0x100),
    "delete horizon": batch(b"a", flags=DELETE_HORIZON),
}


def cases(error, batches):
    return [pytest.param(records, [error] if error else [], id=n) for n, records in batches.items()]


@pytest.mark.parametrize(
    ("records", "errors"),
    cases(ErrorCode.CORRUPT_MESSAGE, CORRUPT)
    + cases(ErrorCode.INVALID_RECORD, INVALID)
    + cases(None, ACCEPTED),
)
@scenario(ProduceRequest, since=ProduceRequest.MAX_VERSION)
def test_an_odd_batch_is_refused_whole_or_repaired(peer, records, errors):
    topic = peer.topic()
    peer.check(produce_request(topic, {0: records}), *errors)
    append(peer, topic, GOOD)
    peer.check(fetch_request(topic, {0: 0}))


def error_of(peer, topic, records):
    (answer,) = peer.call(produce_request(topic, {0: records})).responses[0].partition_responses
    return answer.error_code


@scenario(ProduceRequest, since=ProduceRequest.MAX_VERSION)
def test_a_batch_that_cannot_be_decompressed_is_refused(peer):
    topic = peer.topic()
    peer.expect(
        Difference("unreadable-batch"),
        {name: error_of(peer, topic, records) for name, records in UNREADABLE.items()},
        ours=dict.fromkeys(UNREADABLE, ErrorCode.INVALID_RECORD),
        kafka=dict.fromkeys(UNREADABLE, ErrorCode.UNKNOWN_SERVER_ERROR),
    )
    if not peer.is_kafka:
        assert error_of(peer, topic, None) == ErrorCode.INVALID_RECORD
    peer.check(fetch_request(topic, {0: 0}))


@scenario(ProduceRequest, since=ProduceRequest.MAX_VERSION)
def test_records_with_a_gap_in_their_offsets_are_renumbered(peer):
    topic = peer.topic()
    for codec in ("none", "gzip"):
        error_of(peer, topic, batch(b"a", Record(b"b", offset=5), codec=codec))
    offsets = [r.offset for each in stored_batches(peer.connect(), topic, 0) for r in each.records]
    peer.expect(Difference("record-offsets"), offsets, ours=[0, 1, 2, 3], kafka=[0, 5])


@scenario(ProduceRequest)
def test_a_bad_batch_fails_only_its_own_partition(peer):
    topic = peer.topic(partitions=3)
    batches = {0: CORRUPT["wrong checksum"], 1: GOOD, 2: INVALID["two batches"]}
    peer.check(produce_request(topic, batches), ErrorCode.CORRUPT_MESSAGE, ErrorCode.INVALID_RECORD)
    peer.check(fetch_request(topic, dict.fromkeys(topic.partitions, 0)))
