"""A sorted file of fixed-size entries: a segment's offset, time or transaction index."""

from collections.abc import Iterator
from struct import Struct

from tinybroker.log.storage.directory_io import DirectoryIO
from tinybroker.log.storage.files import write_from
from tinybroker_protocol.records import crc32c

Entry = tuple[int, ...]

_BLOCK_ENTRIES = 256
_CHECKSUM_CHUNK_BYTES = 256 * 1024


class IndexFile:
    """The first `saved` entries are searched on disk, so memory holds only the newest."""

    __slots__ = ("_io", "_layout", "_pending", "count", "crc", "path", "saved")

    def __init__(self, io: DirectoryIO, path: str, layout: Struct) -> None:
        self._io = io
        self._layout = layout
        self.path = path
        self.adopt(0, 0)

    def adopt(self, count: int, crc: int) -> None:
        """Take the file to start with `count` entries, which have this checksum."""
        self.count = self.saved = count
        self.crc = crc
        self._pending = bytearray()

    def copy(self, io: DirectoryIO) -> "IndexFile":
        twin = IndexFile(io, self.path, self._layout)
        twin.count, twin.saved, twin.crc = self.count, self.saved, self.crc
        twin._pending += self._pending
        return twin

    def is_whole(self) -> bool:
        try:
            return self._checksum(self.saved) == self.crc
        except FileNotFoundError:
            return False

    def add(self, *entry: int) -> None:
        self._pending += self._layout.pack(*entry)
        self.count += 1

    def save(self) -> None:
        write_from(self._io.disk, self.path, self.saved * self._layout.size, [self._pending])
        self.adopt(self.count, crc32c(self._pending, self.crc))

    def keep(self, count: int) -> None:
        """Drop all but the first `count` entries. The file follows at the next `save`."""
        if count < self.saved:
            self.adopt(count, self._checksum(count))
        else:
            del self._pending[(count - self.saved) * self._layout.size :]
            self.count = count

    def entry(self, number: int) -> Entry:
        if number >= self.saved:
            return self._layout.unpack_from(
                self._pending, (number - self.saved) * self._layout.size
            )
        return self._layout.unpack(self._read(number, 1))

    def entries_from(self, number: int) -> Iterator[Entry]:
        while number < self.saved:
            count = min(_BLOCK_ENTRIES, self.saved - number)
            yield from self._layout.iter_unpack(self._read(number, count))
            number += count
        yield from self._layout.iter_unpack(
            self._pending[(number - self.saved) * self._layout.size :]
        )

    def count_below(self, column: int, value: int) -> int:
        """How many entries have less than `value` in that column."""
        if self._pending and self.entry(self.saved)[column] < value:
            return self.saved + self._search(self._pending, column, value)
        low, high = 0, self.saved
        while high - low > _BLOCK_ENTRIES:
            middle = (low + high) // 2
            if self.entry(middle)[column] < value:
                low = middle + 1
            else:
                high = middle
        if low == high:
            return low
        return low + self._search(self._read(low, high - low), column, value)

    def last_below(self, column: int, value: int) -> Entry | None:
        count = self.count_below(column, value)
        return self.entry(count - 1) if count else None

    def _search(self, block: bytes | bytearray, column: int, value: int) -> int:
        unpack, size = self._layout.unpack_from, self._layout.size
        low, high = 0, len(block) // size
        while low < high:
            middle = (low + high) // 2
            if unpack(block, middle * size)[column] < value:
                low = middle + 1
            else:
                high = middle
        return low

    def _read(self, number: int, count: int) -> bytes:
        size = self._layout.size
        return self._io.files.read(self.path, number * size, count * size)

    def _checksum(self, count: int) -> int:
        crc, step = 0, _CHECKSUM_CHUNK_BYTES // self._layout.size
        for number in range(0, count, step):
            crc = crc32c(self._read(number, min(step, count - number)), crc)
        return crc
