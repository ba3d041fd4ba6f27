"""One segment: a file of batches, its three indexes and its summary.

The summary says what the first so many bytes of the file hold, and has the indexes' checksums.
With it a segment opens without a scan, and a lost, torn or stale index is noticed and rebuilt.
"""

from collections.abc import Iterator
from struct import Struct
from typing import NamedTuple

from tinybroker.config.topic import TopicConfig
from tinybroker.storage.files import read_file, remove_file, seal, unseal, write_atomically
from tinybroker.storage.index import Index
from tinybroker.storage.segment_file import OFFSET_ENTRY, Boundary, SegmentFile
from tinybroker.storage.volume import Volume
from tinybroker_protocol.records import BatchHeader

MAX_RELATIVE_OFFSET = 2**31 - 1

_TIME_ENTRY = Struct(">qi")  # the highest timestamp so far, its batch's last offset (relative)
_ABORT_ENTRY = Struct(">hqqqq")  # version, then the fields of Abort
_MARKER_COLUMN = 3
_SLOW_TO_REMOVE_BYTES = 1024 * 1024


class Abort(NamedTuple):
    producer_id: int
    first_offset: int
    marker_offset: int
    last_stable_offset: int


def file_stem(folder: str, offset: int) -> str:
    return f"{folder}/{offset:020d}"


class Segment(SegmentFile):
    """Apart from `size`, its attributes hold only once it is `described`."""

    __slots__ = (
        "_aborts",
        "_indexed_position",
        "_indexed_timestamp",
        "_summary_path",
        "_times",
        "described",
        "first_timestamp",
        "indexes_checked",
        "jitter_ms",
        "last_epoch",
        "max_timestamp",
        "max_timestamp_offset",
        "saved_size",
        "written_ms",
    )

    def __init__(self, volume: Volume, folder: str, base_offset: int, size: int | None = None):
        """An empty segment or, given its size, one that was found on disk."""
        stem = file_stem(folder, base_offset)
        super().__init__(volume, stem, base_offset, size or 0)
        self._summary_path = stem + ".summary"
        self._times = Index(volume, stem + ".timeindex", _TIME_ENTRY)
        self._aborts = Index(volume, stem + ".txnindex", _ABORT_ENTRY)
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

    @property
    def _indexes(self) -> tuple[Index, Index, Index]:
        return self._offsets, self._times, self._aborts

    @property
    def derived_paths(self) -> list[str]:
        return [self._summary_path, *(index.path for index in self._indexes)]

    @property
    def index_bytes(self) -> int:
        """The size of the fuller of the two indexes that `segment.index.bytes` limits."""
        return max(self._offsets.count * OFFSET_ENTRY.size, self._times.count * _TIME_ENTRY.size)

    @property
    def has_aborts(self) -> bool:
        return self._aborts.count > 0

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
            timestamp = self._volume.clock.wall_ms()
        return (
            timestamp - self.first_timestamp > max_span_ms - self.jitter_ms
            or next_offset - self.base_offset > MAX_RELATIVE_OFFSET
            or (self._offsets.count + 1) * OFFSET_ENTRY.size > config.segment_index_bytes
            or (self._times.count + 1) * _TIME_ENTRY.size > config.segment_index_bytes
        )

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

    def note_abort(self, abort: Abort) -> None:
        self._aborts.add(0, *abort)

    def aborts_from(self, marker_offset: int) -> Iterator[Abort]:
        first = self._aborts.count_below(_MARKER_COLUMN, marker_offset)
        return (Abort(*entry[1:]) for entry in self._aborts.entries_from(first))

    def save(self) -> None:
        """Write the indexes and then the summary, without a sync."""
        self._offsets.save()
        self._times.save()
        if self._aborts.count:
            self._aborts.save()
        numbers = [
            self.size,
            self.next_offset,
            self.first_timestamp,
            self.max_timestamp,
            self.max_timestamp_offset,
            self.last_epoch,
            self.written_ms,
            self._indexed_position,
            self._indexed_timestamp,
        ]
        for index in self._indexes:
            numbers += index.count, index.crc
        content = seal(" ".join(map(str, numbers)).encode() + b"\n")
        write_atomically(self._volume.disk, self._summary_path, content, durable=False)
        self.saved_size = self.size

    def load(self) -> bool:
        """Take the description from the summary, even if the file has another size by now."""
        content = unseal(read_file(self._volume.disk, self._summary_path))
        if content is None:
            return False
        numbers = list(map(int, content.split()))
        (
            self.size,
            self.next_offset,
            self.first_timestamp,
            self.max_timestamp,
            self.max_timestamp_offset,
            self.last_epoch,
            self.written_ms,
            self._indexed_position,
            self._indexed_timestamp,
        ) = numbers[:9]
        for index, count, crc in zip(self._indexes, numbers[9::2], numbers[10::2], strict=True):
            index.adopt(count, crc)
        self.saved_size = self.size
        self.described, self.indexes_checked = True, False
        return True

    def check_indexes(self) -> bool:
        self.indexes_checked = all(index.is_whole() for index in self._indexes)
        return self.indexes_checked

    def remove_derived(self) -> None:
        """Remove the summary and the indexes."""
        for path in self.derived_paths:
            self._volume.files.close(path)
            remove_file(self._volume.disk, path)

    def remove(self) -> None:
        self.remove_derived()
        self._volume.files.close(self.path)
        if self.size < _SLOW_TO_REMOVE_BYTES:
            remove_file(self._volume.disk, self.path)
        else:
            self._volume.disk.rename(self.path, self.path + ".deleted")
            self._volume.discard(self.path + ".deleted")

    def rewind(self, end: Boundary, interval: int) -> None:
        """Describe only the batches before `end`, and remove the summary. `cut_file` follows."""
        kept = self._offsets.count_below(1, end.position)
        relative, position = self._offsets.entry(kept - 1) if kept else (-1, 0)
        offset = self._start_of(position).offset
        headers = [
            header for _, header, _ in self.batches(Boundary(position, offset), end.position)
        ]
        remove_file(self._volume.disk, self._summary_path)
        self._offsets.keep(kept)
        self._times.keep(self._times.count_below(1, relative + 1))
        self._aborts.keep(self._aborts.count_below(_MARKER_COLUMN, end.offset))
        if not self._aborts.count:
            self._volume.files.close(self._aborts.path)
            remove_file(self._volume.disk, self._aborts.path)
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

    def offset_before_time(self, timestamp: int) -> int:
        """An offset below which every record is older than `timestamp`."""
        entry = self._times.last_below(0, timestamp)
        return self.base_offset + (entry[1] + 1 if entry else 0)
