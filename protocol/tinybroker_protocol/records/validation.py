"""Checks a produced batch as Kafka does, in Kafka's order, and makes it fit to store."""

import struct
from typing import NamedTuple

from tinybroker_protocol.codec import Buffer
from tinybroker_protocol.compiled import COMPILED
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.records import walk
from tinybroker_protocol.records.building import encode_records
from tinybroker_protocol.records.checksum import crc32c
from tinybroker_protocol.records.compression import MAX_DECOMPRESSED_BYTES, compress, decompress
from tinybroker_protocol.records.header import (
    COMPRESSION_MASK,
    CONTROL,
    CRC_START,
    HEADER,
    HEADER_SIZE,
    LOG_APPEND_TIME,
    LOG_OVERHEAD,
    MAGIC,
    NO_TIMESTAMP,
    BatchHeader,
    Compression,
    read_header,
    seal,
)
from tinybroker_protocol.records.reading import check_consumed, malformed, parse_records
from tinybroker_protocol.records.rules import Rules, check_each_record

_LENGTH_AND_MAGIC = struct.Struct(">8xi4xb")  # Where every message format has them.
_ATTRIBUTES_AND_COUNT = struct.Struct(">21xh34xi")
_new_tuple = tuple.__new__  # Far cheaper than the constructor of a NamedTuple.
_CODEC_AT = 22  # The low byte of the attributes.
_MIN_LENGTH = 14  # That of an empty message in the oldest format.
_RECORDS_PER_SLICE = 65_536
_MIN_TIMESTAMP, _MAX_TIMESTAMP = -(2**63), 2**63 - 1

# Rough costs in nanoseconds, which serve only to tell cheap batches from costly ones.
_WALK_NS_PER_RECORD = 20 if COMPILED else 1500
_DECOMPRESS_NS_PER_BYTE = 10
_COMPRESS_NS_PER_BYTE = 50


class ValidBatch(NamedTuple):
    """A batch as it will be stored, but for its base offset and leader epoch."""

    header: BatchHeader
    body: memoryview
    log_append_time: int


def validate_batch(
    buffer: Buffer | None,
    rules: Rules,
    now_ms: int,
    *,
    from_client: bool = True,
    allow_zstd: bool = True,
    max_decompressed_bytes: int = MAX_DECOMPRESSED_BYTES,
) -> ValidBatch:
    """Check the one batch in `buffer`, which is left unchanged. Raise `KafkaError` to refuse it.

    A wrong maximum timestamp and wrong offset deltas are repaired, since old clients send them.
    The result's body is a view of `buffer` unless the records had to be written again.
    """
    header, batch = _only_batch(buffer if type(buffer) is memoryview else memoryview(buffer or b""))
    attributes = header.attributes
    codec = attributes & COMPRESSION_MASK
    if not allow_zstd and codec == Compression.ZSTD:
        problem = "zstd needs version 7 or later of the Produce request"
        raise KafkaError(ErrorCode.UNSUPPORTED_COMPRESSION_TYPE, problem)
    _check_header(header, batch, rules, from_client)

    body = batch[HEADER_SIZE:]
    plain = decompress(header.compression, body, max_decompressed_bytes) if codec else body
    oldest, newest, keyed, numbered = _scan(header, plain)
    if codec and len(plain) > rules.max_record_bytes:
        _check_record_sizes(plain, rules.max_record_bytes)
    if (
        (rules.compacted and not keyed)
        or attributes & LOG_APPEND_TIME
        or now_ms - oldest > rules.timestamp_before_max_ms
        or newest - now_ms > rules.timestamp_after_max_ms
    ):
        check_each_record(header, plain, rules, now_ms)

    log_append_time = NO_TIMESTAMP
    if rules.log_append_time:
        attributes |= LOG_APPEND_TIME
        newest = log_append_time = now_ms
    else:
        attributes &= ~LOG_APPEND_TIME
    target = codec if rules.compression is None or attributes & CONTROL else rules.compression
    rewrite = target != codec or not numbered
    if rewrite:
        if not numbered:
            plain = encode_records(enumerate(parse_records(header, plain)), header.base_timestamp)
        body = memoryview(compress(Compression(target), plain, rules.compression_level))
        attributes = attributes & ~COMPRESSION_MASK | target
        if HEADER_SIZE + len(body) > rules.max_batch_bytes:
            raise _too_large(HEADER_SIZE + len(body), rules)
    if rewrite or attributes != header.attributes or newest != header.max_timestamp:
        header = seal(header._replace(attributes=attributes, max_timestamp=newest), body)
    return _new_tuple(ValidBatch, (header, body, log_append_time))


def is_compressed(buffer: Buffer | None) -> bool:
    """Whether the batch in `buffer` says so. If not, its size bounds the cost of validating it."""
    return (
        buffer is not None and len(buffer) > _CODEC_AT and buffer[_CODEC_AT] & COMPRESSION_MASK > 0
    )


def validation_cost(buffer: Buffer | None, rules: Rules) -> int:
    """About how many microseconds `validate_batch` takes, if the batch compresses as usual."""
    if buffer is None or len(buffer) < HEADER_SIZE:
        return 0
    attributes, count = _ATTRIBUTES_AND_COUNT.unpack_from(buffer)
    codec = attributes & COMPRESSION_MASK
    ns_per_byte = _DECOMPRESS_NS_PER_BYTE if codec else 0
    if rules.compression and rules.compression != codec:
        ns_per_byte += _COMPRESS_NS_PER_BYTE
    nanoseconds: int = len(buffer) * ns_per_byte + len(buffer) // 4 + count * _WALK_NS_PER_RECORD
    return nanoseconds // 1000 if nanoseconds > 0 else 0


def _only_batch(view: memoryview) -> tuple[BatchHeader, memoryview]:
    """The batch that the view starts with. Kafka ignores part of another one after it."""
    if len(view) >= HEADER_SIZE:
        header = _new_tuple(BatchHeader, HEADER.unpack_from(view))
        if header.length + LOG_OVERHEAD == len(view) and header.magic == MAGIC:
            return header, view
    size, magic = _whole_batch(view)
    if size == 0:
        raise _invalid("the request holds no whole batch for the partition")
    if magic != MAGIC:
        raise _invalid(f"the batch has the old format {magic}, and only {MAGIC} is accepted")
    if _whole_batch(view[size:])[0]:
        raise _invalid("the request holds more than one batch for the partition")
    return read_header(view[:size]), view[:size]


def _whole_batch(view: memoryview) -> tuple[int, int]:
    """The size and magic of the first batch in any format, or zeros if it is not all there."""
    if len(view) < LOG_OVERHEAD:
        return 0, 0
    head = bytes(view[: _LENGTH_AND_MAGIC.size]).ljust(_LENGTH_AND_MAGIC.size, b"\0")
    length, magic = _LENGTH_AND_MAGIC.unpack(head)
    if length < _MIN_LENGTH or not 0 <= magic <= MAGIC:
        problem = f"these are not records: the length is {length} and the magic is {magic}"
        raise KafkaError(ErrorCode.CORRUPT_MESSAGE, problem)
    return (length + LOG_OVERHEAD, magic) if length + LOG_OVERHEAD <= len(view) else (0, 0)


def _check_header(header: BatchHeader, batch: memoryview, rules: Rules, from_client: bool) -> None:
    if from_client and header.base_offset != 0:
        raise _invalid(f"the batch's base offset is {header.base_offset}, and must be 0")
    # A marker is exempt, since no setting may keep a transaction open.
    if len(batch) > rules.max_batch_bytes and (from_client or not header.attributes & CONTROL):
        raise _too_large(len(batch), rules)
    if crc32c(batch[CRC_START:]) != header.crc:
        raise KafkaError(ErrorCode.CORRUPT_MESSAGE, "the batch's CRC does not match its contents")
    count = header.record_count
    if count <= 0 or count != header.last_offset_delta + 1:
        raise _invalid(f"the batch has {count} records on {header.last_offset_delta + 1} offsets")
    if from_client:
        if header.attributes & CONTROL:
            raise _invalid("a client may not write a control batch")
        if header.producer_id >= 0 and header.base_sequence < 0:
            raise _invalid(f"the batch has a producer id, but sequence {header.base_sequence}")


def _too_large(size: int, rules: Rules) -> KafkaError:
    problem = f"the batch takes {size} bytes, and max.message.bytes is {rules.max_batch_bytes}"
    return KafkaError(ErrorCode.MESSAGE_TOO_LARGE, problem)


def _check_record_sizes(plain: Buffer, limit: int) -> None:
    if (size := walk.longest(bytes(plain))) > limit:
        raise _invalid(f"a record has {size} bytes, and max.decompressed.message.bytes is {limit}")


def _scan(header: BatchHeader, plain: Buffer) -> tuple[int, int, bool, bool]:
    """The oldest and newest timestamps, then as `walk.scan`, for all the records."""
    # mypyc indexes `bytes` at machine speed, but not a view: a passing copy is the cheaper way.
    data = plain.tobytes() if type(plain) is memoryview else bytes(plain)
    count = header.record_count
    done = count if count < _RECORDS_PER_SLICE else _RECORDS_PER_SLICE
    try:
        position, least, greatest, keyed, numbered = walk.scan(data, 0, 0, done)
        while done < count:
            first, done = done, min(count, done + _RECORDS_PER_SLICE)
            position, low, high, keys, numbers = walk.scan(data, position, first, done)
            least, greatest = min(least, low), max(greatest, high)
            keyed, numbered = keyed and keys, numbered and numbers
    except (IndexError, ValueError) as error:
        raise malformed(error) from None
    if position != len(data):
        check_consumed(position, len(data))
    oldest, newest = header.base_timestamp + least, header.base_timestamp + greatest
    if oldest < _MIN_TIMESTAMP or newest > _MAX_TIMESTAMP:
        raise KafkaError(ErrorCode.INVALID_TIMESTAMP, "a record's timestamp is beyond 64 bits")
    return oldest, newest if newest > NO_TIMESTAMP else NO_TIMESTAMP, keyed, numbered


def _invalid(problem: str) -> KafkaError:
    return KafkaError(ErrorCode.INVALID_RECORD, problem)
