"""Walking over the batches of a segment file, trusting none of its bytes."""

from collections.abc import Callable, Iterator

from tinybroker.ports.disk import Buffer
from tinybroker_protocol import records
from tinybroker_protocol.errors import KafkaError

Reader = Callable[[int, int], Buffer]
"""Takes a position and a size, as `File.read` does."""

_FIRST_CHUNK_BYTES = 8 * 1024
_MAX_CHUNK_BYTES = 1024 * 1024


class Damage(Exception):
    """The bytes at `position` are not the batch that should follow `offset`."""

    def __init__(self, path: str, position: int, offset: int, reason: str) -> None:
        super().__init__(f"{path!r} is damaged at offset {offset} (byte {position}): {reason}")
        self.position = position
        self.offset = offset
        self.reason = reason


def scan_batches(
    path: str, read: Reader, position: int, end: int, offset: int
) -> Iterator[tuple[int, records.BatchHeader, memoryview]]:
    """Each batch up to byte `end`, checked, with its position. None may start below `offset`."""
    chunk, at, chunk_bytes = memoryview(b""), 0, _FIRST_CHUNK_BYTES

    def take(size: int) -> memoryview:
        nonlocal chunk, at, chunk_bytes
        if at + size > len(chunk):
            if position + size <= end:
                wanted = min(max(size + records.HEADER_SIZE, chunk_bytes), end - position)
                chunk, at = memoryview(read(position, wanted)), 0
                chunk_bytes = min(chunk_bytes * 4, _MAX_CHUNK_BYTES)
            if at + size > len(chunk):
                raise Damage(path, position, offset, "the batch is cut short")
        return chunk[at : at + size]

    while position < end:
        try:
            header = records.read_header(take(records.HEADER_SIZE))
        except KafkaError:
            raise Damage(path, position, offset, "there is no batch header") from None
        size = header.size
        batch = take(size)
        if not records.crc_matches(batch):
            raise Damage(path, position, offset, "the batch fails its CRC")
        if header.base_offset < offset:
            raise Damage(path, position, offset, "the batch's offset goes back")
        if header.base_offset > offset and _is_overtaken(read, position + size, header):
            raise Damage(path, position, offset, "the batch's offset is too high")
        yield position, header, batch
        position += size
        at += size
        offset = header.next_offset


def _is_overtaken(read: Reader, next_position: int, header: records.BatchHeader) -> bool:
    """The CRC leaves the base offset out. The next batch tells a gap from a changed offset."""
    try:
        return (
            records.read_header(read(next_position, records.HEADER_SIZE)).base_offset
            < header.next_offset
        )
    except KafkaError:
        return False


def scan_extents(
    path: str, read: Reader, position: int, end: int, offset: int
) -> Iterator[tuple[int, int]]:
    """The position and the offset after each batch. Only the headers are looked at."""
    chunk: Buffer = b""
    at = 0
    while position < end:
        if at + records.EXTENT.size > len(chunk):
            chunk, at = read(position, _FIRST_CHUNK_BYTES), 0
            if len(chunk) < records.EXTENT.size:
                raise Damage(path, position, offset, "the batch is cut short")
        base_offset, length, last_offset_delta = records.EXTENT.unpack_from(chunk, at)
        size = length + records.LOG_OVERHEAD
        if (
            not records.HEADER_SIZE <= size <= end - position
            or base_offset < offset
            or last_offset_delta < 0
        ):
            raise Damage(path, position, offset, "there is no batch header")
        position += size
        at += size
        offset = base_offset + last_offset_delta + 1
        yield position, offset
