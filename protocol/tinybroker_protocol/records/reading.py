"""Reads the records of batches."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tinybroker_protocol.codec import Buffer
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.records import walk
from tinybroker_protocol.records.compression import decompress
from tinybroker_protocol.records.header import (
    HEADER_SIZE,
    NO_TIMESTAMP,
    BatchHeader,
    iter_batches,
    read_header,
)

Header = tuple[str, bytes | None]

_RECORDS_PER_SLICE = 1024


class Record(NamedTuple):
    key: bytes | None
    value: bytes | None
    timestamp: int = NO_TIMESTAMP
    headers: Sequence[Header] = ()
    offset: int = -1


def read_records(batch: Buffer) -> list[Record]:
    """The records of one batch, as a consumer sees them. The CRC is not checked."""
    return list(_records_of(read_header(batch), batch))


def iter_records(buffer: Buffer) -> Iterator[Record]:
    """The records of all the whole batches in a buffer, but for control batches."""
    for header, batch in iter_batches(buffer):
        if not header.is_control:
            yield from _records_of(header, batch)


def find_timestamp(batch: Buffer, timestamp: int, min_offset: int = 0) -> tuple[int, int] | None:
    """The offset and timestamp of the first record from `min_offset` on that is not older."""
    header = read_header(batch)
    if header.max_timestamp >= timestamp and header.last_offset >= min_offset:
        for record in _records_of(header, batch):
            if record.timestamp >= timestamp and record.offset >= min_offset:
                return record.offset, record.timestamp
    return None


def parse_records(header: BatchHeader, plain: Buffer) -> Iterator[Record]:
    """The records in a batch's decompressed body, with the timestamps that are written there."""
    data = bytes(plain)
    position = 0
    for first in range(0, header.record_count, _RECORDS_PER_SLICE):
        count = min(_RECORDS_PER_SLICE, header.record_count - first)
        try:
            position, rows = walk.parse(
                data, position, count, header.base_offset, header.base_timestamp
            )
        except (IndexError, ValueError) as error:
            raise malformed(error) from None
        yield from [tuple.__new__(Record, row) for row in rows]
    check_consumed(position, len(data))


def malformed(error: IndexError | ValueError) -> KafkaError:
    """What an error from the walk means to a client."""
    problem = str(error) if isinstance(error, ValueError) else "the batch ends inside a record"
    return KafkaError(ErrorCode.INVALID_RECORD, problem)


def check_consumed(position: int, size: int) -> None:
    """Fail unless the last record ended where the body does."""
    if position > size:
        raise malformed(IndexError())
    if position < size:
        problem = f"the batch has {size - position} bytes after the records that it declares"
        raise KafkaError(ErrorCode.INVALID_RECORD, problem)


def _records_of(header: BatchHeader, batch: Buffer) -> Iterator[Record]:
    if header.record_count == 0:
        return iter(())
    body = memoryview(batch)[HEADER_SIZE : header.size]
    records = parse_records(header, decompress(header.compression, body))
    if header.has_log_append_time:
        return (record._replace(timestamp=header.max_timestamp) for record in records)
    return records
