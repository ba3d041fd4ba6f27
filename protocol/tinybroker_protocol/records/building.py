"""Builds batches."""

from collections.abc import Iterable, Sequence

from tinybroker_protocol.codec import Buffer
from tinybroker_protocol.codec.primitives import varint
from tinybroker_protocol.records.compression import compress
from tinybroker_protocol.records.header import (
    COMPRESSION_MASK,
    CONTROL,
    DELETE_HORIZON,
    HEADER,
    MAGIC,
    NO_LEADER_EPOCH,
    NO_PRODUCER_EPOCH,
    NO_PRODUCER_ID,
    NO_SEQUENCE,
    NO_TIMESTAMP,
    TRANSACTIONAL,
    BatchHeader,
    Compression,
    read_header,
    seal,
)
from tinybroker_protocol.records.reading import Record

# The length, attributes, timestamp delta, offset delta, two more lengths and the header count.
_MAX_RECORD_OVERHEAD = 5 + 1 + 10 + 5 + 5 + 5 + 1

_NULL = b"\x01"
_SHORT_VARINTS = [varint(value << 1) for value in range(256)]


def build_batch(
    records: Sequence[Record],
    *,
    base_offset: int = 0,
    leader_epoch: int = NO_LEADER_EPOCH,
    compression: Compression = Compression.NONE,
    producer_id: int = NO_PRODUCER_ID,
    producer_epoch: int = NO_PRODUCER_EPOCH,
    base_sequence: int = NO_SEQUENCE,
    transactional: bool = False,
    control: bool = False,
) -> bytes:
    """A batch of at least one record, with consecutive offsets whatever the records say."""
    if not records:
        raise ValueError("a new batch needs at least one record")
    header = BatchHeader(
        base_offset=base_offset,
        length=0,
        leader_epoch=leader_epoch,
        magic=MAGIC,
        crc=0,
        attributes=compression | TRANSACTIONAL * transactional | CONTROL * control,
        last_offset_delta=len(records) - 1,
        base_timestamp=records[0].timestamp,
        max_timestamp=max(record.timestamp for record in records),
        producer_id=producer_id,
        producer_epoch=producer_epoch,
        base_sequence=base_sequence,
        record_count=len(records),
    )
    return _assemble(header, encode_records(enumerate(records), header.base_timestamp))


def rebuild_batch(
    batch: Buffer, keep: Sequence[Record], *, delete_horizon: int | None = None
) -> bytes:
    """The batch with only some of its records, or none, as compaction leaves it.

    Its range of offsets and sequences stays, since a producer's state is rebuilt from those.
    """
    header = read_header(batch)
    attributes = header.attributes
    if header.delete_horizon is not None:
        base_timestamp = header.delete_horizon
    elif delete_horizon is not None:
        attributes |= DELETE_HORIZON
        base_timestamp = delete_horizon
    else:
        base_timestamp = keep[0].timestamp if keep else NO_TIMESTAMP
    header = header._replace(
        attributes=attributes if keep else attributes & ~COMPRESSION_MASK,
        base_timestamp=base_timestamp,
        max_timestamp=max((record.timestamp for record in keep), default=header.max_timestamp),
        record_count=len(keep),
    )
    placed = ((record.offset - header.base_offset, record) for record in keep)
    return _assemble(header, encode_records(placed, base_timestamp))


def record_size_bound(key: bytes | None, value: bytes | None) -> int:
    """The most bytes that a record without headers takes in an uncompressed batch."""
    return _MAX_RECORD_OVERHEAD + len(key or b"") + len(value or b"")


def encode_records(records: Iterable[tuple[int, Record]], base_timestamp: int) -> bytearray:
    """The uncompressed body of a batch, from each record's offset delta and the record."""
    body = bytearray()
    for offset_delta, (key, value, timestamp, headers, _) in records:
        parts = [b"\0", _zigzag(timestamp - base_timestamp), _zigzag(offset_delta)]
        parts += _sized(key)
        parts += _sized(value)
        parts.append(_zigzag(len(headers)))
        for name, header_value in headers:
            parts += _sized(name.encode())
            parts += _sized(header_value)
        record = b"".join(parts)
        body += _zigzag(len(record))
        body += record
    return body


def _assemble(header: BatchHeader, plain: Buffer) -> bytes:
    body = compress(header.compression, plain)
    return HEADER.pack(*seal(header, body)) + body


def _sized(data: bytes | None) -> tuple[bytes, ...]:
    return (_NULL,) if data is None else (_zigzag(len(data)), data)


def _zigzag(value: int) -> bytes:
    if 0 <= value < len(_SHORT_VARINTS):
        return _SHORT_VARINTS[value]
    # The difference of two timestamps may need 65 bits. It wraps, as it does in Java.
    return varint((value << 1 ^ -(value >> 63 & 1)) & 0xFFFF_FFFF_FFFF_FFFF)
