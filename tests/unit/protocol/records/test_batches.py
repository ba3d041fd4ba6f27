"""Reading and building batches, with kafka-python's reader and writer as the oracles."""

from random import Random

import pytest
from kafka.partitioner.default import murmur2 as their_murmur2
from kafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder

from tests.support import batches
from tinybroker_protocol import records
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.end_txn_marker import EndTxnMarker
from tinybroker_protocol.records import Compression, Marker, Record

every_codec = pytest.mark.parametrize("codec", Compression, ids=lambda codec: codec.name)


def random_records(count):
    random = Random(count)

    def data():
        return random.choice([None, b"", b"x" * random.choice([1, 63, 64, 300, 8192])])

    def headers():
        return tuple((random.choice(["", "hé"]), data()) for _ in range(random.choice([0, 0, 2])))

    times = [0, 1, 2**40, 2**40 + 64, 2**62]
    return [Record(data(), data(), random.choice(times), headers(), n) for n in range(count)]


def as_kafka_python_reads(batch):
    reader = DefaultRecordBatch(batch)
    assert reader.validate_crc()
    return [Record(r.key, r.value, r.timestamp, tuple(r.headers), r.offset) for r in reader]


def timed(*timestamps, **options):
    return records.build_batch([Record(b"k", b"v", each) for each in timestamps], **options)


@every_codec
@pytest.mark.parametrize("count", [1, 2, 70, 1100])
def test_kafka_python_and_we_read_what_we_build(codec, count):
    written = random_records(count)
    batch = records.build_batch(written, compression=codec)
    assert records.read_header(batch).compression is codec
    assert as_kafka_python_reads(batch) == written
    assert records.read_records(batch) == written


@every_codec
def test_we_read_and_accept_what_kafka_python_builds(codec):
    written = random_records(200)
    builder = DefaultRecordBatchBuilder(2, codec, False, -1, -1, -1, batch_size=1 << 30)
    for key, value, timestamp, headers, offset in written:
        builder.append(offset, timestamp, key, value, list(headers))
    batch = builder.build()
    assert records.read_records(batch) == written
    assert records.validate_batch(batch, records.Rules(), 0).header == records.read_header(batch)


def test_timestamps_at_both_ends_of_the_range_survive():
    timestamps = [2**63 - 1, -(2**63), -1, 0]
    assert [each.timestamp for each in records.read_records(timed(*timestamps))] == timestamps


def test_the_header_tells_a_batchs_extent_and_its_producer():
    producer = {"producer_id": 7, "producer_epoch": 1, "base_sequence": 2**31 - 2}
    batch = timed(5, 9, 6, base_offset=10, leader_epoch=3, transactional=True, **producer)
    header = records.read_header(b"pad" + batch[: records.HEADER_SIZE], 3)
    assert (header.size, header.last_offset, header.next_offset) == (len(batch), 12, 13)
    assert (header.leader_epoch, header.max_timestamp, header.record_count) == (3, 9, 3)
    assert (header.producer_id, header.producer_epoch, header.last_sequence) == (7, 1, 0)
    assert (header.is_transactional, header.is_control) == (True, False)
    assert records.EXTENT.unpack_from(batch) == (10, header.length, 2)
    assert records.read_header(timed(1, 2)).last_sequence == records.NO_SEQUENCE


@pytest.mark.parametrize(
    "data", [timed(1)[:60], batches.batch(b"v", magic=1), timed(1)[:8] + bytes(4) + timed(1)[12:]]
)
def test_a_short_or_foreign_header_is_corrupt(data):
    with pytest.raises(KafkaError) as raised:
        records.read_header(data)
    assert raised.value.code == ErrorCode.CORRUPT_MESSAGE


def test_a_walk_over_batches_leaves_out_a_partial_last_one():
    first, second = timed(1, 2), timed(3, base_offset=2)
    for size in range(len(second)):
        assert [batch for _, batch in records.iter_batches(first + second[:size])] == [first]
    assert [position for position, _ in records.iter_headers(first + second)] == [0, len(first)]


def test_the_crc_covers_all_but_the_fields_that_a_leader_assigns():
    placed = records.place_batch(timed(1), 40, 2)
    assert placed == timed(1, base_offset=40, leader_epoch=2)
    assert records.crc_matches(placed)
    assert not records.crc_matches(placed[:20])
    for index in range(17, len(placed)):
        damaged = bytearray(placed)
        damaged[index] ^= 1
        assert not records.crc_matches(damaged)
    assert records.crc32c(b"123456789") == 0xE3069283


def test_the_size_bound_holds_for_the_widest_timestamp_delta():
    one, two = timed(0), timed(0, 2**63 - 1)
    assert len(two) - len(one) <= records.record_size_bound(b"k", b"v")


def test_a_batch_of_no_records_cannot_be_built():
    with pytest.raises(ValueError, match="at least one record"):
        records.build_batch([])


@every_codec
def test_a_search_by_time_finds_the_first_record_that_is_not_older(codec):
    batch = timed(10, 30, 20, 30, base_offset=100, compression=codec)
    found = [records.find_timestamp(batch, time) for time in (0, 10, 11, 30, 31)]
    assert found == [(100, 10), (100, 10), (101, 30), (101, 30), None]
    assert records.find_timestamp(batch, 11, min_offset=102) == (102, 20)
    assert records.find_timestamp(batch, 11, min_offset=104) is None


@pytest.mark.parametrize("committed", [True, False])
def test_a_marker_is_a_transactional_control_batch_that_consumers_skip(committed):
    marker = records.build_marker(
        producer_id=4, producer_epoch=2, committed=committed, coordinator_epoch=9, timestamp=1
    )
    reader = DefaultRecordBatch(marker)
    assert (reader.is_control_batch, reader.is_transactional, reader.producer_id) == (True, True, 4)
    (record,) = reader
    assert (record.commit, record.abort) == (committed, not committed)
    assert record.value == b"\0\0" + EndTxnMarker(coordinator_epoch=9).encode(0)
    assert records.read_marker(marker) == Marker(committed, 9)
    assert [each.timestamp for each in records.iter_records(timed(5) + marker + timed(6))] == [5, 6]
    assert records.read_marker(records.rebuild_batch(marker, [])) is None


def test_another_control_record_is_no_marker_and_a_short_one_is_corrupt():
    def control(key):
        return records.build_batch([Record(key, b"")], control=True)

    assert (
        records.read_marker(control(records.control_key(records.ControlType.KRAFT_VOTERS))) is None
    )
    for key in (None, b"\0", records.control_key(records.ControlType.COMMIT)):
        with pytest.raises(KafkaError, match="CORRUPT_MESSAGE"):
            records.read_marker(control(key))


@every_codec
@pytest.mark.parametrize("indexes", [[1, 2], [0], []])
def test_a_compacted_batch_keeps_its_offsets_and_its_producer(codec, indexes):
    producer = {"producer_id": 7, "producer_epoch": 1, "base_sequence": 5, "transactional": True}
    batch = timed(10, 30, 20, 40, base_offset=100, leader_epoch=3, compression=codec, **producer)
    keep = [records.read_records(batch)[index] for index in indexes]
    rebuilt = records.rebuild_batch(batch, keep)
    assert as_kafka_python_reads(rebuilt) == records.read_records(rebuilt) == keep
    header = records.read_header(rebuilt)
    assert (header.base_offset, header.last_offset, header.leader_epoch) == (100, 103, 3)
    assert (header.producer_id, header.last_sequence, header.is_transactional) == (7, 8, True)
    assert header.max_timestamp == max((each.timestamp for each in keep), default=40)
    assert header.compression == (codec if keep else Compression.NONE)


def test_a_delete_horizon_is_set_once_and_leaves_the_timestamps_alone():
    batch = timed(10, 20)
    keep = records.read_records(batch)
    assert records.read_header(batch).delete_horizon is None
    for horizon in (5000, 9000, None):
        batch = records.rebuild_batch(batch, keep, delete_horizon=horizon)
        assert records.read_header(batch).delete_horizon == 5000
        assert as_kafka_python_reads(batch) == keep


def test_log_append_time_holds_for_every_record_and_outlasts_compaction():
    batch = batches.batch(b"a", b"b", flags=batches.LOG_APPEND_TIME, max_timestamp=77)
    keep = records.read_records(batch)
    assert [each.timestamp for each in keep] == [77, 77]
    assert records.find_timestamp(batch, 77) == (0, 77)
    rebuilt = records.rebuild_batch(batch, keep[1:])
    assert records.read_header(rebuilt).has_log_append_time
    assert as_kafka_python_reads(rebuilt) == keep[1:]


def test_a_key_goes_to_the_partition_that_other_clients_choose():
    random = Random(1)
    for size in range(200):
        key = random.randbytes(size % 20)
        assert -(2**31) <= records.murmur2(key) < 2**31
        assert records.murmur2(key) % 2**32 == their_murmur2(key)
        assert records.partition_for_key(key, 12) == (their_murmur2(key) & 0x7FFFFFFF) % 12
