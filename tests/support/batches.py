"""Record batches, valid or not, built and read without the broker's own code."""

import struct
import time
from typing import NamedTuple

import crc32c
from kafka import codec as compression
from kafka.record.default_records import DefaultRecordBatch

# Recent enough to outlive retention, and old enough not to pass for a broker's clock.
YESTERDAY_MS = int(time.time() * 1000) - 86_400_000

CODECS = {
    "none": bytes,
    "gzip": compression.gzip_encode,
    "snappy": compression.snappy_encode,
    "lz4": compression.lz4_encode,
    "zstd": compression.zstd_encode,
}
LOG_APPEND_TIME, TRANSACTIONAL, CONTROL, DELETE_HORIZON = 0x08, 0x10, 0x20, 0x40

_FRAME = struct.Struct(">qi")
_UNCHECKED = struct.Struct(">ibI")
_CHECKED = struct.Struct(">hiqqqhii")


class Record(NamedTuple):
    value: bytes | None
    key: bytes | None = None
    timestamp: int = YESTERDAY_MS
    headers: tuple = ()
    offset: int | None = None


class Batch(NamedTuple):
    base_offset: int
    leader_epoch: int
    codec: str
    flags: int
    last_offset_delta: int
    max_timestamp: int
    producer_id: int
    producer_epoch: int
    base_sequence: int
    records: tuple


def batch(
    *records,
    codec="none",
    producer=(-1, -1, -1),
    transactional=False,
    flags=0,
    base_offset=0,
    leader_epoch=-1,
    magic=2,
    count=None,
    last_offset_delta=None,
    max_timestamp=None,
    payload=None,
):
    """A batch of `Record`s or bare values, whose checksum is right whatever else is wrong.

    `producer` is (id, epoch, first sequence). `payload` turns the encoded records into what
    follows the header, in place of the codec.
    """
    records = [each if isinstance(each, Record) else Record(each) for each in records]
    timestamps = [record.timestamp for record in records] or [YESTERDAY_MS]
    encoded = b"".join(_record(each, n, timestamps[0]) for n, each in enumerate(records))
    checked = _CHECKED.pack(
        list(CODECS).index(codec) | flags | (TRANSACTIONAL if transactional else 0),
        len(records) - 1 if last_offset_delta is None else last_offset_delta,
        timestamps[0],
        max(timestamps) if max_timestamp is None else max_timestamp,
        *producer,
        len(records) if count is None else count,
    ) + bytes((payload or CODECS[codec])(encoded))
    body = _UNCHECKED.pack(leader_epoch, magic, crc32c.crc32c(checked)) + checked
    return _FRAME.pack(base_offset, len(body)) + body


def read_batches(buffer):
    """The whole batches in a buffer. As in a client, a cut one at the end is left out."""
    batches, rest = [], memoryview(buffer)
    while len(rest) >= _FRAME.size:
        size = _FRAME.size + _FRAME.unpack_from(rest)[1]
        if size > len(rest):
            break
        batches.append(_read_batch(bytes(rest[:size])))
        rest = rest[size:]
    return batches


def varint(number):
    rest, encoded = (number << 1) ^ (number >> 63), bytearray()
    while rest > 0x7F:
        encoded.append(rest & 0x7F | 0x80)
        rest >>= 7
    return bytes([*encoded, rest])


def _sized(data):
    return varint(-1) if data is None else varint(len(data)) + data


def _record(record, index, base_timestamp):
    fields = [
        b"\0",
        varint(record.timestamp - base_timestamp),
        varint(index if record.offset is None else record.offset),
        _sized(record.key),
        _sized(record.value),
        varint(len(record.headers)),
        *(_sized(key) + _sized(value) for key, value in record.headers),
    ]
    return _sized(b"".join(fields))


def _read_batch(data):
    reader = DefaultRecordBatch(data)
    assert reader.validate_crc(), "a batch with a wrong checksum"
    attributes, last_offset_delta, _, max_timestamp, *producer, _ = _CHECKED.unpack_from(
        data, _FRAME.size + _UNCHECKED.size
    )
    records = tuple(
        Record(
            each.value,
            each.key,
            each.timestamp,
            tuple((key.encode(), value) for key, value in getattr(each, "headers", ())),
            each.offset,
        )
        for each in reader
    )
    return Batch(
        _FRAME.unpack_from(data)[0],
        _UNCHECKED.unpack_from(data, _FRAME.size)[0],
        list(CODECS)[attributes & 7],
        attributes & ~7,
        last_offset_delta,
        max_timestamp,
        *producer,
        records,
    )
