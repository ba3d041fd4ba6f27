import gzip
from random import Random

import pytest

from tests.support.batches import (
    CODECS,
    CONTROL,
    LOG_APPEND_TIME,
    Record,
    batch,
    read_batches,
    varint,
)
from tinybroker_protocol import records
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.records import Compression, RecordsError, Rules, validate_batch
from tinybroker_protocol.records.rules import MAX_RECORD_ERRORS

NOW = 1_000_000
GOOD = batch(b"one", b"two")
ANY_TOPIC = Rules()
WINDOW = Rules(timestamp_before_max_ms=100, timestamp_after_max_ms=10)

every_codec = pytest.mark.parametrize("codec", CODECS)


def at(*timestamps, key=b"k"):
    return [Record(b"v", key, timestamp) for timestamp in timestamps]


def raw(*fields):
    """A batch of one record, made of these bytes after its attributes."""
    record = b"\0" + b"".join(fields)
    return batch(b"v", payload=lambda _: varint(len(record)) + record)


def placed(valid, base_offset, leader_epoch):
    data = records.HEADER.pack(*valid.header) + valid.body
    return records.place_batch(data, base_offset, leader_epoch)


def stored(valid):
    """What a consumer finds, once the batch is in a log."""
    (result,) = read_batches(placed(valid, 50, 4))
    assert (result.base_offset, result.leader_epoch) == (50, 4)
    return result


def refusal(data, rules=ANY_TOPIC, **options):
    with pytest.raises(KafkaError) as raised:
        validate_batch(data, rules, NOW, **options)
    return raised.value


def faulty_records(data, rules):
    error = refusal(data, rules)
    assert isinstance(error, RecordsError)
    return error.code, [index for index, _ in error.record_errors]


ZERO, NULL = varint(0), varint(-1)
REFUSED = {
    "null": (None, "INVALID_RECORD.*no whole batch"),
    "empty": (b"", "INVALID_RECORD.*no whole batch"),
    "cut": (GOOD[:-1], "INVALID_RECORD.*no whole batch"),
    "two batches": (GOOD + GOOD, "INVALID_RECORD.*more than one"),
    "old magic": (batch(b"v", magic=1), "INVALID_RECORD.*old format 1"),
    "future magic": (batch(b"v", magic=3), "CORRUPT_MESSAGE.*magic is 3"),
    "negative length": (GOOD[:8] + b"\xff" * 4 + GOOD[12:], "CORRUPT_MESSAGE.*length is -1"),
    "short length": (GOOD[:8] + b"\0\0\0\x14" + GOOD[12:32], "CORRUPT_MESSAGE.*cut short"),
    "wrong crc": (GOOD[:-2] + b"?\0", "CORRUPT_MESSAGE.*CRC"),
    "base offset": (batch(b"v", base_offset=1), "INVALID_RECORD.*base offset is 1"),
    "no records": (batch(), "INVALID_RECORD.*0 records"),
    "offset range": (batch(b"v", last_offset_delta=1), "INVALID_RECORD.*1 records on 2 offsets"),
    "fewer records": (batch(b"v", count=2, last_offset_delta=1), "INVALID_RECORD.*ends inside"),
    "more records": (batch(b"a", b"b", count=1, last_offset_delta=0), "INVALID_RECORD.*8 bytes"),
    "control": (batch(b"v", flags=CONTROL), "INVALID_RECORD.*control batch"),
    "no sequence": (batch(b"v", producer=(1, 0, -1)), "INVALID_RECORD.*sequence -1"),
    "unknown codec": (batch(b"v", flags=5), "INVALID_RECORD.*compression type 5"),
    "not gzip": (batch(b"v", codec="gzip", payload=bytes), "INVALID_RECORD.*not valid gzip"),
    "spare byte": (raw(ZERO, ZERO, NULL, NULL, ZERO, b"?"), "INVALID_RECORD.*do not add up"),
    "huge key": (raw(ZERO, ZERO, varint(2**31 - 1), NULL, ZERO), "INVALID_RECORD.*ends inside"),
    "header count": (raw(ZERO, ZERO, NULL, NULL, NULL), "INVALID_RECORD.*negative number"),
    "header name": (raw(ZERO, ZERO, NULL, NULL, varint(1), NULL, NULL), "INVALID_RECORD.*no name"),
    "long varint": (raw(ZERO, b"\x80" * 5, ZERO, NULL, NULL, ZERO), "INVALID_RECORD.*too long"),
    "wide varint": (raw(ZERO, ZERO, varint(-(2**32)), NULL, ZERO), "INVALID_RECORD.*too long"),
    "long varlong": (raw(b"\xff" * 9, b"\x02", ZERO, NULL, NULL, ZERO), "INVALID_RECORD.*too long"),
    "timestamp": (raw(varint(2**63 - 1), ZERO, NULL, NULL, ZERO), "INVALID_TIMESTAMP.*64 bits"),
}


@pytest.mark.parametrize(("data", "expected"), REFUSED.values(), ids=REFUSED)
def test_a_bad_batch_is_refused_with_kafkas_code_and_the_cause(data, expected):
    with pytest.raises(KafkaError, match=expected):
        validate_batch(data, ANY_TOPIC, NOW)
    assert records.validation_cost(data, ANY_TOPIC) < 1000


@every_codec
def test_a_good_batch_keeps_its_bytes_where_they_are(codec):
    data = batch(*at(5, 9, 7, 9), codec=codec, producer=(3, 1, 20), leader_epoch=99)
    valid = validate_batch(memoryview(data), ANY_TOPIC, NOW)
    assert valid.body.obj is data
    assert placed(valid, 0, 99) == data
    assert valid.header.max_timestamp == 9
    assert (valid.header.last_sequence, valid.log_append_time) == (23, -1)


def test_part_of_a_second_batch_is_dropped():
    for size in range(len(GOOD)):
        assert validate_batch(GOOD + GOOD[:size], ANY_TOPIC, NOW).body == GOOD[61:]


def test_zstd_is_refused_where_the_request_is_too_old_for_it():
    error = refusal(batch(b"v", codec="zstd"), allow_zstd=False)
    assert error.code == ErrorCode.UNSUPPORTED_COMPRESSION_TYPE
    assert validate_batch(batch(b"v", codec="lz4"), ANY_TOPIC, NOW, allow_zstd=False).body


def test_the_size_limit_holds_as_a_batch_comes_and_as_it_is_stored():
    data = batch(bytes(5000), codec="gzip")
    assert validate_batch(data, Rules(max_batch_bytes=len(data)), NOW).header.size == len(data)
    for rules in (Rules(len(data) - 1), Rules(len(data), compression=Compression.NONE)):
        assert refusal(data, rules).code == ErrorCode.MESSAGE_TOO_LARGE


def test_a_batch_may_expand_only_so_far():
    bomb = gzip.compress(bytes(1 << 20)) * (records.MAX_DECOMPRESSED_BYTES // (1 << 20) + 1)
    for error in (
        refusal(batch(b"v", codec="gzip", payload=lambda _: bomb)),
        refusal(batch(bytes(5000), codec="gzip"), max_decompressed_bytes=4000),
    ):
        assert isinstance(error, records.DecompressionLimitError)


def test_a_broker_may_write_a_marker_which_is_never_compressed():
    marker = records.build_marker(
        producer_id=1, producer_epoch=0, committed=True, coordinator_epoch=0, timestamp=NOW
    )
    rules = Rules(compacted=True, compression=Compression.GZIP)
    valid = validate_batch(marker, rules, NOW, from_client=False)
    assert placed(valid, 0, -1) == marker


@every_codec
@pytest.mark.parametrize("claimed", [-1, 5, 2**60])
def test_a_wrong_maximum_timestamp_is_repaired_without_a_copy(codec, claimed):
    data = batch(*at(5, 9), codec=codec, max_timestamp=claimed)
    valid = validate_batch(data, ANY_TOPIC, NOW)
    assert stored(valid).max_timestamp == 9
    assert valid.body.obj is data


@every_codec
def test_wrong_offset_deltas_are_renumbered(codec):
    data = batch(*(Record(bytes([n]), offset=n) for n in (0, 0, 7)), codec=codec)
    result = stored(validate_batch(data, ANY_TOPIC, NOW))
    assert [(r.offset, r.value) for r in result.records] == [(50, b"\0"), (51, b"\0"), (52, b"\7")]
    assert result.codec == codec


@every_codec
@pytest.mark.parametrize("target", Compression, ids=lambda target: target.name)
def test_a_topic_stores_its_own_codec(codec, target):
    data = batch(*at(1, 2), codec=codec, producer=(3, 1, 20), transactional=True)
    expected = stored(validate_batch(data, ANY_TOPIC, NOW))._replace(codec=target.name.lower())
    assert stored(validate_batch(data, Rules(compression=target), NOW)) == expected


@every_codec
def test_log_append_time_replaces_timestamps_that_would_be_out_of_range(codec):
    rules = WINDOW._replace(log_append_time=True)
    valid = validate_batch(batch(*at(1, 2 * NOW), codec=codec), rules, NOW)
    assert (valid.log_append_time, valid.header.max_timestamp) == (NOW, NOW)
    assert [record.timestamp for record in stored(valid).records] == [NOW, NOW]


def test_a_clients_claim_of_log_append_time_is_cleared_or_refused():
    data = batch(*at(1, 2), flags=LOG_APPEND_TIME)
    assert stored(validate_batch(data, ANY_TOPIC, NOW)).flags == 0
    assert faulty_records(data, Rules(log_append_time=True)) == (
        ErrorCode.INVALID_TIMESTAMP,
        [0, 1],
    )


@every_codec
def test_timestamps_outside_the_window_are_refused_by_record(codec):
    inside = at(NOW - 100, NOW + 10, -1)
    assert validate_batch(batch(*inside, codec=codec), WINDOW, NOW).header.max_timestamp == NOW + 10
    for outside in (NOW - 101, NOW + 11):
        data = batch(*inside[:2], *at(outside), codec=codec)
        assert faulty_records(data, WINDOW) == (ErrorCode.INVALID_TIMESTAMP, [2])


@every_codec
def test_a_compacted_topic_names_the_records_without_a_key(codec):
    mixed = [*at(NOW, key=b""), *at(NOW, key=None)]
    rules = WINDOW._replace(compacted=True)
    assert faulty_records(batch(*mixed, codec=codec), rules) == (ErrorCode.INVALID_RECORD, [1])
    data = batch(*mixed, *at(1), codec=codec)
    assert faulty_records(data, rules) == (ErrorCode.INVALID_TIMESTAMP, [1, 2])


def test_the_limit_on_inflated_size_is_for_each_compressed_record():
    rules = Rules(max_record_bytes=100)
    assert (
        validate_batch(batch(*[bytes(80)] * 3, codec="gzip"), rules, NOW).header.record_count == 3
    )
    assert validate_batch(batch(bytes(200)), rules, NOW).header.record_count == 1
    with pytest.raises(KafkaError, match="INVALID_RECORD: a record has 207 bytes"):
        validate_batch(batch(b"v", bytes(200), codec="gzip"), rules, NOW)


def test_the_list_of_faulty_records_is_bounded():
    data = batch(*[b""] * (MAX_RECORD_ERRORS + 1))
    assert len(faulty_records(data, Rules(compacted=True))[1]) == MAX_RECORD_ERRORS


def test_the_end_of_a_very_long_batch_counts_as_much_as_its_start():
    start = [records.Record(b"", None, NOW)] * 66_000
    data = records.build_batch([*start, records.Record(None, None, NOW + 5)])
    assert validate_batch(data, WINDOW, NOW).header.max_timestamp == NOW + 5
    assert faulty_records(data, Rules(compacted=True)) == (ErrorCode.INVALID_RECORD, [66_000])
    assert records.validation_cost(data, ANY_TOPIC) > 1000


def test_garbled_records_are_refused_or_stored_so_that_a_consumer_can_read_them():
    random = Random(1)
    originals = [
        Record(b"value", b"key", NOW, ((b"h", b"x"), (b"", None))),
        Record(None),
        b"v" * 70,
    ]

    def garble(data):
        position = random.randrange(len(data))
        patch = random.choice([b"", b"\0", b"\x01", b"\x7f", b"\x80", b"\xff" * 9, b"\xfe\x01"])
        return data[:position] + patch + data[position + random.randrange(3) :]

    accepted = 0
    for _ in range(5000):
        data = batch(*originals, payload=garble)
        try:
            valid = validate_batch(data, ANY_TOPIC, NOW)
        except KafkaError as error:
            assert error.code == ErrorCode.INVALID_RECORD
            with pytest.raises(KafkaError, match="INVALID_RECORD"):
                records.read_records(data)
            continue
        accepted += 1
        found = records.read_records(placed(valid, 50, 0))
        assert [record.offset for record in found] == [50, 51, 52]
        assert valid.header.max_timestamp == max(record.timestamp for record in found)
    assert 0 < accepted < 5000
