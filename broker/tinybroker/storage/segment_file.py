"""A segment's file of batches, and reading it by offset without ever serving damaged bytes."""

from collections.abc import Iterator, Sequence
from struct import Struct
from typing import NamedTuple

from tinybroker.ports.disk import Buffer
from tinybroker.storage.index import Index
from tinybroker.storage.scanning import Damage, scan_batches, scan_extents
from tinybroker.storage.volume import Volume
from tinybroker_protocol.records import BatchHeader

OFFSET_ENTRY = Struct(">ii")  # a batch's last offset (relative), its position

_MAX_REMEMBERED_BOUNDARIES = 16


class Boundary(NamedTuple):
    """A place between two batches, with the offset after the first of them."""

    position: int
    offset: int


class SegmentFile:
    __slots__ = (
        "_boundaries",
        "_checked",
        "_fresh_from",
        "_offsets",
        "_volume",
        "base_offset",
        "next_offset",
        "path",
        "size",
    )

    def __init__(self, volume: Volume, stem: str, base_offset: int, size: int) -> None:
        self.path = stem + ".log"
        self.base_offset = self.next_offset = base_offset
        self.size = size
        self._volume = volume
        self._offsets = Index(volume, stem + ".index", OFFSET_ENTRY)
        self._boundaries: dict[int, Boundary] = {}
        # Bytes from `_fresh_from` on were written in this run, and those in `_checked` have had
        # their CRCs checked in it. All others are checked when they are read.
        self._fresh_from = size
        self._checked = range(0)

    def write(self, buffers: Sequence[Buffer]) -> None:
        """Add bytes, whose batches must then be noted. After a failure the file is as it was."""
        file = self._volume.files.get(self.path)
        try:
            file.write(self.size, buffers)
        except OSError:
            try:
                file.truncate(self.size)
            except OSError as error:
                self._volume.refusal(error, fatal=True)
            raise

    def cut_file(self) -> None:
        """Durably drop the bytes that are not described."""
        file = self._volume.files.get(self.path)
        file.truncate(self.size)
        file.sync()
        self._fresh_from = min(self._fresh_from, self.size)

    def batches(
        self, start: Boundary, end_position: int
    ) -> Iterator[tuple[int, BatchHeader, memoryview]]:
        return scan_batches(self.path, self._read, start.position, end_position, start.offset)

    def find(self, offset: int) -> Boundary:
        """The boundary before the first batch that has `offset` or a higher one."""
        if offset >= self.next_offset:
            return Boundary(self.size, self.next_offset)
        found = self._boundaries.get(offset)
        if found is None:
            entry = self._offsets.last_below(0, offset - self.base_offset)
            found = Boundary(entry[1] if entry else 0, self.base_offset)
            for following in scan_extents(self.path, self._read, found[0], self.size, found[1]):
                if following[1] > offset:
                    break
                found = Boundary(*following)
            self._remember(offset, found)
        return found

    def read(
        self, start: Boundary, max_bytes: int, end_offset: int, at_least_one: bool
    ) -> tuple[bytes, int]:
        """Whole, sound batches below `end_offset`, and the offset after them."""
        try:
            end = self.find(end_offset)
            if end.position - start.position > max_bytes:
                end = self._last_within(start, max_bytes, at_least_one)
        except Damage:
            return self._read_checked(start, max_bytes, end_offset, at_least_one)
        size = end.position - start.position
        if size <= 0:
            return b"", start.offset
        data = self._read(start.position, size)
        if len(data) < size or not self._is_sound(start, end, data):
            return self._read_checked(start, max_bytes, end_offset, at_least_one)
        self._remember(end.offset, end)
        return data, end.offset

    def _last_within(self, start: Boundary, max_bytes: int, at_least_one: bool) -> Boundary:
        limit = start.position + max_bytes
        entry = self._offsets.last_below(1, limit + 1)
        end = start if entry is None or entry[1] <= start.position else Boundary(entry[1], -1)
        walk = scan_extents(self.path, self._read, end.position, self.size, start.offset)
        for position, offset in walk:
            if position > limit and not (at_least_one and end is start):
                break
            end = Boundary(position, offset)
            if position >= limit:
                break
        return self._start_of(end.position) if end.offset < 0 else end

    def _start_of(self, position: int) -> Boundary:
        """The boundary at a position where a batch is known to start."""
        entry = self._offsets.last_below(1, position)
        found = Boundary(entry[1] if entry else 0, self.base_offset)
        for following in scan_extents(self.path, self._read, found[0], position, found[1]):
            found = Boundary(*following)
        return found

    def _is_sound(self, start: Boundary, end: Boundary, data: bytes) -> bool:
        low, high, checked = start.position, min(end.position, self._fresh_from), self._checked
        if low >= high or (checked.start <= low and high <= checked.stop):
            return True
        view = memoryview(data)

        def read(position: int, size: int) -> Buffer:
            if position + size > end.position:
                return self._read(position, size)
            return view[position - low :]

        try:
            for _ in scan_batches(self.path, read, low, end.position, start.offset):
                pass
        except Damage:
            return False
        if end.offset > self.next_offset:
            return False
        if low <= checked.stop and checked.start <= high:
            low, high = min(low, checked.start), max(high, checked.stop)
        self._checked = range(low, high)
        return True

    def _read_checked(
        self, start: Boundary, max_bytes: int, end_offset: int, at_least_one: bool
    ) -> tuple[bytes, int]:
        """The slow way, near damage: the sound batches before it, or the error if it is first."""
        data, offset = bytearray(), start.offset
        try:
            for position, header, batch in self.batches(start, self.size):
                if header.next_offset > self.next_offset:
                    raise Damage(self.path, position, offset, "the batch's offset is too high")
                too_large = len(data) + len(batch) > max_bytes and (data or not at_least_one)
                if too_large or header.next_offset > end_offset:
                    break
                data += batch
                offset = header.next_offset
        except Damage:
            if not data:
                raise
        return bytes(data), offset

    def _remember(self, offset: int, boundary: Boundary) -> None:
        """Readers go on where they stopped, and the high watermark is where a follower did."""
        if len(self._boundaries) >= _MAX_REMEMBERED_BOUNDARIES:
            del self._boundaries[next(iter(self._boundaries))]
        self._boundaries[offset] = boundary

    def _read(self, position: int, size: int) -> bytes:
        return self._volume.files.get(self.path).read(position, size)
