"""The fixed header of a record batch, in the only format that Kafka still accepts (magic 2)."""

import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from tinybroker_protocol.codec import Buffer
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.records.checksum import crc32c

MAGIC = 2

HEADER = struct.Struct(">qiibIhiqqqhii")
HEADER_SIZE = HEADER.size
EXTENT = struct.Struct(">qi11xi")  # base offset, length, last offset delta
LOG_OVERHEAD = 12  # The base offset and the length, which the length does not count.

NO_TIMESTAMP = NO_PRODUCER_ID = NO_PRODUCER_EPOCH = NO_SEQUENCE = NO_LEADER_EPOCH = -1

# The bits of `attributes`.
COMPRESSION_MASK = 0x07
LOG_APPEND_TIME = 0x08
TRANSACTIONAL = 0x10
CONTROL = 0x20
DELETE_HORIZON = 0x40

CRC_START = 21  # The CRC covers the batch from its attributes on.

_PLACEMENT = struct.Struct(">qii")  # base offset, length, leader epoch
_CRC = struct.Struct(">17xI")


class Compression(IntEnum):
    NONE = 0
    GZIP = 1
    SNAPPY = 2
    LZ4 = 3
    ZSTD = 4


_CODECS = tuple(Compression)


class BatchHeader(NamedTuple):
    base_offset: int
    length: int
    leader_epoch: int
    magic: int
    crc: int
    attributes: int
    last_offset_delta: int
    base_timestamp: int
    max_timestamp: int
    producer_id: int
    producer_epoch: int
    base_sequence: int
    record_count: int

    @property
    def size(self) -> int:
        return self.length + LOG_OVERHEAD

    @property
    def last_offset(self) -> int:
        return self.base_offset + self.last_offset_delta

    @property
    def next_offset(self) -> int:
        return self.base_offset + self.last_offset_delta + 1

    @property
    def last_sequence(self) -> int:
        if self.base_sequence == NO_SEQUENCE:
            return NO_SEQUENCE
        return (self.base_sequence + self.last_offset_delta) & 0x7FFF_FFFF

    @property
    def compression(self) -> Compression:
        number = self.attributes & COMPRESSION_MASK
        if number >= len(_CODECS):
            raise KafkaError(ErrorCode.INVALID_RECORD, f"unknown compression type {number}")
        return _CODECS[number]

    @property
    def is_transactional(self) -> bool:
        return self.attributes & TRANSACTIONAL != 0

    @property
    def is_control(self) -> bool:
        return self.attributes & CONTROL != 0

    @property
    def has_log_append_time(self) -> bool:
        return self.attributes & LOG_APPEND_TIME != 0

    @property
    def delete_horizon(self) -> int | None:
        """When compaction may drop this batch's tombstones and markers, once it has said so."""
        return self.base_timestamp if self.attributes & DELETE_HORIZON else None


def read_header(buffer: Buffer, position: int = 0) -> BatchHeader:
    """The header at `position`. The rest of the batch need not be there, and is not checked."""
    try:
        header = tuple.__new__(BatchHeader, HEADER.unpack_from(buffer, position))
    except struct.error:
        raise KafkaError(ErrorCode.CORRUPT_MESSAGE, "a batch's header is cut short") from None
    if header.magic != MAGIC:
        raise KafkaError(ErrorCode.CORRUPT_MESSAGE, f"a batch has magic {header.magic}")
    if header.length < HEADER_SIZE - LOG_OVERHEAD:
        raise KafkaError(ErrorCode.CORRUPT_MESSAGE, f"a batch has length {header.length}")
    return header


def iter_headers(buffer: Buffer) -> Iterator[tuple[int, BatchHeader]]:
    """The position and header of each whole batch. A partial one at the end is left out."""
    position, size = 0, len(buffer)
    while position + HEADER_SIZE <= size:
        header = read_header(buffer, position)
        end = position + LOG_OVERHEAD + header.length
        if end > size:
            return
        yield position, header
        position = end


def iter_batches(buffer: Buffer) -> Iterator[tuple[BatchHeader, memoryview]]:
    """The header and all the bytes of each whole batch."""
    view = memoryview(buffer)
    for position, header in iter_headers(view):
        yield header, view[position : position + header.size]


def crc_matches(batch: Buffer) -> bool:
    if len(batch) < HEADER_SIZE:
        return False
    stated: int = _CRC.unpack_from(batch)[0]
    return stated == crc32c(memoryview(batch)[CRC_START:])


def place_batch(batch: Buffer, base_offset: int, leader_epoch: int) -> bytes:
    """A copy of a batch, with the two fields that a leader assigns. The CRC covers neither."""
    placement = _PLACEMENT.pack(base_offset, len(batch) - LOG_OVERHEAD, leader_epoch)
    return placement + memoryview(batch)[_PLACEMENT.size :]


def seal(header: BatchHeader, body: Buffer) -> BatchHeader:
    """The header with the length and the CRC that it needs in front of `body`."""
    crc = crc32c(body, crc32c(HEADER.pack(*header)[CRC_START:]))
    length = HEADER_SIZE - LOG_OVERHEAD + len(body)
    return BatchHeader._make((header.base_offset, length, *header[2:4], crc, *header[5:]))
