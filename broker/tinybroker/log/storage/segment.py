"""One segment: a file of batches, its three indexes and its summary.

The summary says what the first so many bytes of the file hold, and has the indexes' checksums.
With it a segment opens without a scan, and a lost, torn or stale index is noticed and rebuilt.
"""

from collections.abc import Iterator, Sequence
from struct import Struct
from threading import Lock
from typing import NamedTuple

from tinybroker.config.topic import TopicConfig
from tinybroker.log.storage.directory_io import DirectoryIO
from tinybroker.log.storage.files import remove_file, seal, unseal, write_atomically
from tinybroker.log.storage.index import IndexFile
from tinybroker.log.storage.scanning import Damage, scan_batches, scan_extents
from tinybroker.ports.disk import Buffer
from tinybroker_protocol.records import BatchHeader

MAX_RELATIVE_OFFSET = 2**31 - 1

_OFFSET_ENTRY = Struct(">ii")  # a batch's last offset (relative), its position
_TIME_ENTRY = Struct(">qi")  # the highest timestamp so far, its batch's last offset (relative)
_ABORT_ENTRY = Struct(">hqqqq")  # version, then the fields of AbortedTxn
# The attributes in a summary, in its order. The count and checksum of each index follow.
_SUMMARY_FIELDS = (
    "size",
    "next_offset",
    "first_timestamp",
    "max_timestamp",
    "max_timestamp_offset",
    "last_epoch",
    "written_ms",
    "_indexed_position",
    "_indexed_timestamp",
)
_MARKER_COLUMN = 3
_MAX_REMEMBERED_BOUNDARIES = 16
# A worker may copy a closed segment while the loop gives it its description.
_DESCRIBING = Lock()
_new_tuple = tuple.__new__  # far cheaper than the constructor of a NamedTuple


class Boundary(NamedTuple):
    """A place between two batches, with the offset after the first of them."""

    position: int
    offset: int


class AbortedTxn(NamedTuple):
    """An entry of the transaction index, from which readers learn what to skip."""

    producer_id: int
    first_offset: int
    marker_offset: int
    last_stable_offset: int


def file_stem(folder: str, offset: int) -> str:
    return f"{folder}/{offset:020d}"


class LogSegment:
    """The batches of a log from `base_offset` on, in one file. It never serves damaged bytes.

    Apart from `size`, its attributes hold only once it is `described`.
    """

    __slots__ = (
        *_SUMMARY_FIELDS,
        "_aborts",
        "_boundaries",
        "_checked",
        "_fresh_from",
        "_io",
        "_offsets",
        "_summary_path",
        "_times",
        "base_offset",
        "described",
        "indexes_checked",
        "jitter_ms",
        "path",
        "saved_size",
    )

    def __init__(self, io: DirectoryIO, folder: str, base_offset: int, size: int | None = None):
        """An empty segment or, given its size, one that was found on disk."""
        stem = file_stem(folder, base_offset)
        self.path = stem + ".log"
        self.base_offset = base_offset
        self._io = io
        self._boundaries: dict[int, Boundary] = {}
        # Bytes from `_fresh_from` on were written in this run, and those in `_checked` have had
        # their CRCs checked in it. All others are checked when they are read.
        self._fresh_from = size or 0
        self._checked = range(0)
        self._offsets = IndexFile(io, stem + ".index", _OFFSET_ENTRY)
        self._summary_path = stem + ".summary"
        self._times = IndexFile(io, stem + ".timeindex", _TIME_ENTRY)
        self._aborts = IndexFile(io, stem + ".txnindex", _ABORT_ENTRY)
        self.jitter_ms = 0
        self.written_ms = 0
        self.forget()
        self.described = self.indexes_checked = size is None
        self.size = size or 0

    def forget(self) -> None:
        """Describe no bytes at all, so that the batches can be noted anew."""
        self.size = self.saved_size = self._indexed_position = 0
        self.next_offset = self.max_timestamp_offset = self.base_offset
        self.first_timestamp = self.max_timestamp = self._indexed_timestamp = self.last_epoch = -1
        self._boundaries.clear()
        for index in self._indexes:
            index.adopt(0, 0)
        self.described = self.indexes_checked = True

    def copy(self, io: DirectoryIO) -> "LogSegment":
        """For another thread. The copy of a segment that can still grow is made on the loop."""
        twin = object.__new__(LogSegment)
        with _DESCRIBING:
            for name in self.__slots__:
                setattr(twin, name, getattr(self, name))
            twin._offsets, twin._times, twin._aborts = (each.copy(io) for each in self._indexes)
        twin._io, twin._boundaries = io, self._boundaries.copy()
        return twin

    def take_over(self, copy: "LogSegment") -> None:
        """Take the description that a copy has of the same bytes."""
        with _DESCRIBING:
            for name in (*_SUMMARY_FIELDS, "saved_size", "described", "indexes_checked"):
                setattr(self, name, getattr(copy, name))
            self._offsets, self._times, self._aborts = (i.copy(self._io) for i in copy._indexes)

    def learn_from(self, copy: "LogSegment") -> None:
        """Take what a copy has found out by reading."""
        if copy.described and not self.described:
            self.take_over(copy)
        self.indexes_checked |= copy.indexes_checked
        self._checked = copy._checked
        for offset, boundary in copy._boundaries.items():
            if offset not in self._boundaries:
                self._remember(offset, boundary)

    @property
    def _indexes(self) -> tuple[IndexFile, IndexFile, IndexFile]:
        return self._offsets, self._times, self._aborts

    @property
    def derived_paths(self) -> list[str]:
        return [self._summary_path, *(index.path for index in self._indexes)]

    @property
    def paths(self) -> list[str]:
        return [self.path, *self.derived_paths]

    @property
    def index_bytes(self) -> int:
        """The size of the fuller of the two indexes that `segment.index.bytes` limits."""
        return max(self._offsets.count * _OFFSET_ENTRY.size, self._times.count * _TIME_ENTRY.size)

    @property
    def has_aborts(self) -> bool:
        return self._aborts.count > 0

    def age_ms(self, config: TopicConfig) -> int:
        """The age of the newest record, or of the last write if no record has a timestamp."""
        timestamp = self.max_timestamp if self.max_timestamp >= 0 else self.written_ms
        return self._io.clock.age_ms(timestamp, self.written_ms) - config.paused_ms(timestamp)

    # Appending

    def must_roll(self, config: TopicConfig, size: int, timestamp: int, next_offset: int) -> bool:
        """Whether `size` more bytes, with this timestamp and last offset, need a new segment."""
        if not self.size:
            return False
        if self.size + size > config.segment_bytes:
            return True
        max_span_ms = config.segment_ms
        if config.compact and config.max_compaction_lag_ms < max_span_ms:
            max_span_ms = config.max_compaction_lag_ms
        if timestamp < 0:
            timestamp = self._io.clock.wall_ms()
        return (
            timestamp - self.first_timestamp > max_span_ms - self.jitter_ms
            or next_offset - self.base_offset > MAX_RELATIVE_OFFSET
            or (self._offsets.count + 1) * _OFFSET_ENTRY.size > config.segment_index_bytes
            or (self._times.count + 1) * _TIME_ENTRY.size > config.segment_index_bytes
        )

    def write(self, buffers: Sequence[Buffer]) -> None:
        """Add bytes, whose batches must then be noted. After a failure the file is as it was."""
        file = self._io.files.get(self.path)
        try:
            file.write(self.size, buffers)
        except OSError:
            try:
                file.truncate(self.size)
            except OSError as error:
                self._io.refusal(error, fatal=True)
            raise

    def note(self, size: int, next_offset: int, timestamp: int, epoch: int, interval: int) -> None:
        """Account for the batch at the end. `interval` is the bytes between index entries."""
        position = self.size
        if not position:
            self.first_timestamp = timestamp if timestamp >= 0 else self.written_ms
        if timestamp > self.max_timestamp:
            self.max_timestamp = timestamp
            self.max_timestamp_offset = next_offset - 1
        if position - self._indexed_position > interval:
            self._indexed_position = position
            self._offsets.add(next_offset - 1 - self.base_offset, position)
            if self.max_timestamp > self._indexed_timestamp:
                self._indexed_timestamp = self.max_timestamp
                self._times.add(self.max_timestamp, self.max_timestamp_offset - self.base_offset)
        self.size = position + size
        self.next_offset = next_offset
        self.last_epoch = epoch

    def note_header(self, header: BatchHeader, interval: int) -> None:
        self.note(
            header.size, header.next_offset, header.max_timestamp, header.leader_epoch, interval
        )

    def note_abort(self, abort: AbortedTxn) -> None:
        self._aborts.add(0, *abort)

    # The files

    def save(self) -> None:
        """Write the indexes and then the summary, without a sync."""
        self._offsets.save()
        self._times.save()
        if self._aborts.count:
            self._aborts.save()
        numbers = [getattr(self, name) for name in _SUMMARY_FIELDS]
        for index in self._indexes:
            numbers += index.count, index.crc
        content = seal(" ".join(map(str, numbers)).encode() + b"\n")
        write_atomically(self._io.disk, self._summary_path, content, durable=False)
        self.saved_size = self.size

    def load(self, least_size: int = 0) -> bool:
        """Take the description from the summary, if that covers so many bytes."""
        content = unseal(self._io.files.read_small(self._summary_path))
        if content is None or int(content.split()[0]) < least_size:
            return False
        numbers = map(int, content.split())
        with _DESCRIBING:
            for name in _SUMMARY_FIELDS:
                setattr(self, name, next(numbers))
            for index in self._indexes:
                index.adopt(next(numbers), next(numbers))
            self.saved_size = self.size
            self.described, self.indexes_checked = True, False
        return True

    def check_indexes(self) -> bool:
        self.indexes_checked = all(index.is_whole() for index in self._indexes)
        return self.indexes_checked

    def remove_derived(self) -> None:
        """Remove the summary and the indexes."""
        for path in self.derived_paths:
            self._io.files.close(path)
            remove_file(self._io.disk, path)

    def remove(self) -> None:
        self.remove_derived()
        self._io.files.close(self.path)
        remove_file(self._io.disk, self.path)

    def close_files(self) -> None:
        """Before a worker cuts or removes them."""
        for path in self.paths:
            self._io.files.close(path)

    def rewind(self, end: Boundary, interval: int) -> None:
        """Describe only the batches before `end`, and remove the summary. `cut_file` follows."""
        kept = self._offsets.count_below(1, end.position)
        relative, position = self._offsets.entry(kept - 1) if kept else (-1, 0)
        offset = self._start_of(position).offset
        headers = [
            header for _, header, _ in self.batches(Boundary(position, offset), end.position)
        ]
        remove_file(self._io.disk, self._summary_path)
        self._offsets.keep(kept)
        self._times.keep(self._times.count_below(1, relative + 1))
        self._aborts.keep(self._aborts.count_below(_MARKER_COLUMN, end.offset))
        if not self._aborts.count:
            self._io.files.close(self._aborts.path)
            remove_file(self._io.disk, self._aborts.path)
        timestamp, relative = (
            self._times.entry(self._times.count - 1) if self._times.count else (-1, 0)
        )
        self.max_timestamp = self._indexed_timestamp = timestamp
        self.max_timestamp_offset = self.base_offset + relative
        self.size = self._indexed_position = position
        self.saved_size, self.next_offset, self.last_epoch = 0, self.base_offset, -1
        self._boundaries.clear()
        for header in headers:
            self.note_header(header, interval)

    def cut_file(self) -> None:
        """Durably drop the bytes that are not described."""
        file = self._io.files.get(self.path)
        file.truncate(self.size)
        file.sync()
        self._fresh_from = min(self._fresh_from, self.size)

    # Reading

    def aborts_from(self, marker_offset: int) -> Iterator[AbortedTxn]:
        first = self._aborts.count_below(_MARKER_COLUMN, marker_offset)
        return (AbortedTxn(*entry[1:]) for entry in self._aborts.entries_from(first))

    def offset_before_time(self, timestamp: int) -> int:
        """An offset below which every record is older than `timestamp`."""
        entry = self._times.last_below(0, timestamp)
        return self.base_offset + (entry[1] + 1 if entry else 0)

    def batches(
        self, start: Boundary, end_position: int
    ) -> Iterator[tuple[int, BatchHeader, memoryview]]:
        return scan_batches(self.path, self._read, start.position, end_position, start.offset)

    def find(self, offset: int) -> Boundary:
        """The boundary before the first batch that has `offset` or a higher one."""
        if offset >= self.next_offset:
            return _new_tuple(Boundary, (self.size, self.next_offset))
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
        is_fresh = start.position >= self._fresh_from
        if len(data) < size or not (is_fresh or self._is_sound(start, end, data)):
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
        return self._io.files.read(self.path, position, size)
