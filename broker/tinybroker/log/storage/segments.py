"""The segments of one log: finding records in them, and rebuilding state from them."""

import logging
from bisect import bisect_right
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

from tinybroker.log.storage.directory_io import ColdRead, DirectoryIO, unless_short
from tinybroker.log.storage.leader_epoch_cache import NO_EPOCH, LeaderEpochCache
from tinybroker.log.storage.producer_snapshots import ProducerSnapshots
from tinybroker.log.storage.producer_state import ProducerStateManager
from tinybroker.log.storage.scanning import Damage
from tinybroker.log.storage.segment import AbortedTxn, Boundary, LogSegment
from tinybroker.ports.disk import Buffer
from tinybroker_protocol.records import find_timestamp, read_records

logger = logging.getLogger(__name__)

_REBUILT_INDEX_INTERVAL_BYTES = 4096
_BASE_OFFSET = attrgetter("base_offset")


class Unrecoverable(Exception):
    """The log is damaged where its state has to be read from, so it cannot be used at all."""


class TimedOffset(NamedTuple):
    timestamp: int
    offset: int
    leader_epoch: int


class LogSegments:
    """A log's segments, in order. There is always one, though its file may not exist yet."""

    __slots__ = ("all", "folder", "io", "snapshots")

    def __init__(self, io: DirectoryIO, folder: str) -> None:
        self.io = io
        self.folder = folder
        self.all = [LogSegment(io, folder, 0)]
        self.snapshots = ProducerSnapshots(io.disk, folder)

    def number_at(self, offset: int) -> int:
        """The place in `all` of the segment to which `offset` belongs."""
        if offset >= self.all[-1].base_offset:
            return len(self.all) - 1
        return max(bisect_right(self.all, offset, key=_BASE_OFFSET) - 1, 0)

    def starting_at(self, offset: int) -> Iterator[LogSegment]:
        """The segments from the one to which `offset` belongs, each of them described."""
        for number in range(self.number_at(offset), len(self.all)):
            yield self.described(self.all[number])

    def described(self, segment: LogSegment) -> LogSegment:
        if not segment.described and not segment.load(segment.size):
            segment.written_ms = self.io.disk.modified_ms(segment.path)
            self._rebuild(segment, segment.size)
        return segment

    def indexed(self, segment: LogSegment) -> LogSegment:
        """The segment, with indexes that can be trusted."""
        if not self.described(segment).indexes_checked and not segment.check_indexes():
            self._rebuild(segment, segment.size)
        return segment

    def last_epoch_up_to(self, number: int) -> int:
        """The epoch of the last batch in the segments up to and including that one."""
        for earlier in range(number, -1, -1):
            if self.described(self.all[earlier]).size:
                return self.all[earlier].last_epoch
        return NO_EPOCH

    # Finding records

    def read_span(
        self, offset: int, max_bytes: int, end_offset: int, at_least_one: bool
    ) -> tuple[Buffer, int]:
        for number in range(self.number_at(offset), len(self.all)):
            segment = self.all[number]
            if not segment.indexes_checked:
                self.indexed(segment)
            if offset < segment.next_offset and segment.size:
                data, next_offset = segment.read(
                    segment.find(offset), max_bytes, end_offset, at_least_one
                )
                return data, next_offset if data else offset
        return b"", offset

    def bytes_between(self, offset: int, end_offset: int, enough: int) -> int:
        first, last = self.number_at(offset), self.number_at(end_offset)
        size = -self.indexed(self.all[first]).find(offset).position
        for number in range(first, last):
            size += self.all[number].size
            if size >= enough:
                return size
        return size + self.indexed(self.all[last]).find(end_offset).position

    def offset_for_time(self, start_offset: int, timestamp: int) -> TimedOffset | None:
        """The first record from `start_offset` on whose timestamp is at least `timestamp`."""
        for segment in self.starting_at(start_offset):
            if segment.max_timestamp >= timestamp:
                found = _first_in(self.indexed(segment), start_offset, timestamp)
                if found is not None:
                    return found
        return None

    def max_timestamp(self, start_offset: int) -> TimedOffset | None:
        """The first of the records with the highest timestamp, from `start_offset` on."""
        best = None
        for segment in sorted(self.starting_at(start_offset), key=lambda s: -s.max_timestamp):
            if segment.max_timestamp < (best.timestamp if best else 0):
                break
            self.indexed(segment)
            found = _first_in(segment, start_offset, segment.max_timestamp)
            if not found:
                self._refuse_on_the_loop()
                found = _highest_in(segment, start_offset)
            if found and (
                not best or (found.timestamp, best.offset) > (best.timestamp, found.offset)
            ):
                best = found
        return best

    def aborts(self, start_offset: int, end_offset: int) -> list[AbortedTxn]:
        """The aborted transactions that overlap a range of offsets."""
        found = []
        for segment in self.starting_at(start_offset):
            if segment.has_aborts:
                for abort in self.indexed(segment).aborts_from(start_offset):
                    if abort.first_offset < end_offset:
                        found.append(abort)
                    if abort.last_stable_offset >= end_offset:
                        return found
        return found

    def _refuse_on_the_loop(self) -> None:
        """Before work that reads whole segments, or waits for the disk in other ways."""
        if not self.io.files.may_block:
            raise ColdRead

    # Cutting. These block.

    def cut(self, number: int, end: Boundary, interval: int) -> LogSegment:
        """Durably drop all that follows a place in a segment, and return that segment."""
        segment = self.indexed(self.all[number])
        self.snapshots.remove(end.offset + 1)
        for later in range(len(self.all) - 1, number, -1):
            self.all[later].remove()
        segment.rewind(end, interval)
        self.io.disk.sync_dir(self.folder)
        segment.cut_file()
        return segment

    def remove_first(self, count: int) -> None:
        for segment in self.all[:count]:
            segment.remove()
        self.snapshots.remove(0, self.all[count].base_offset - 1)

    def remove_all(self) -> None:
        self.snapshots.remove(0)
        for number in reversed(range(len(self.all))):
            self.all[number].remove()

    # Rebuilding state from the batches

    def snapshot_at(self, offset: int) -> ProducerStateManager | None:
        self._refuse_on_the_loop()
        found = self.snapshots.newest(offset, offset)
        return found[1] if found else None

    def producers_at(self, offset: int, high_watermark: int) -> ProducerStateManager:
        """The state after the batches below `offset`, from the newest snapshot that helps."""
        first_offset = self.all[0].base_offset
        start, producers = self.snapshots.newest(first_offset, offset) or (
            first_offset,
            ProducerStateManager(),
        )
        for segment in self.all[self.number_at(start) :]:
            if max(start, segment.base_offset) >= offset:
                break
            begin = self.indexed(segment).find(start)
            for _, header, batch in segment.batches(begin, segment.find(offset).position):
                if header.producer_id >= 0:
                    producers.apply(header, batch, segment.written_ms, high_watermark)
        return producers

    def epochs_below(self, offset: int) -> LeaderEpochCache:
        """The epochs as the batches have them. This reads the whole log."""
        epochs = LeaderEpochCache()
        for segment in self.all:
            if segment.base_offset >= offset:
                break
            start = Boundary(0, segment.base_offset)
            for _, header, _ in segment.batches(start, self.described(segment).size):
                epochs.assign(header.leader_epoch, header.base_offset)
        return epochs

    def scan(
        self,
        segment: LogSegment,
        file_size: int,
        producers: ProducerStateManager,
        epochs: LeaderEpochCache,
        high_watermark: int,
        recovery_point: int = 2**63,
    ) -> None:
        """Describe the rest of a segment's file. After `Damage`, all before it is described."""
        start = Boundary(segment.size, segment.next_offset)
        for position, header, batch in segment.batches(start, file_size):
            # The CRC leaves the leader epoch out, and the zeros of a torn write can only lower it.
            if 0 <= header.leader_epoch < epochs.latest and header.base_offset >= recovery_point:
                reason = "the batch's leader epoch goes back"
                raise Damage(segment.path, position, segment.next_offset, reason)
            segment.note_header(header, _REBUILT_INDEX_INTERVAL_BYTES)
            if header.leader_epoch != epochs.latest:
                epochs.assign(header.leader_epoch, header.base_offset)
            if header.producer_id >= 0:
                abort = producers.apply(header, batch, segment.written_ms, high_watermark)
                if abort is not None:
                    segment.note_abort(abort)

    def _rebuild(self, segment: LogSegment, file_size: int) -> None:
        self._refuse_on_the_loop()
        segment.remove_derived()
        try:
            self._describe_anew(segment, file_size)
        except OSError as error:  # the segment is half described, so even a shortage is the end
            raise self.io.refusal(error, fatal=True) from None
        with unless_short():
            segment.save()

    def _describe_anew(self, segment: LogSegment, file_size: int) -> ProducerStateManager:
        """Returns the state of the producers at its end."""
        logger.info("Rebuilding the indexes of %r", segment.path)
        segment.forget()
        try:
            producers = self.producers_at(segment.base_offset, 2**63)
        except Damage as damage:
            raise Unrecoverable(str(damage)) from None
        self._scan_on(segment, file_size, producers)
        return producers

    def _scan_on(self, segment: LogSegment, size: int, producers: ProducerStateManager) -> None:
        try:
            self.scan(segment, size, producers, LeaderEpochCache(), 2**63)
        except Damage as damage:
            raise Unrecoverable(str(damage)) from None


def _first_in(segment: LogSegment, start_offset: int, timestamp: int) -> TimedOffset | None:
    start = segment.find(max(start_offset, segment.offset_before_time(timestamp)))
    for _, header, batch in segment.batches(start, segment.size):
        if header.max_timestamp >= timestamp:
            found = find_timestamp(batch, timestamp, start_offset)
            if found is not None:
                return TimedOffset(found[1], found[0], header.leader_epoch)
    return None


def _highest_in(segment: LogSegment, start_offset: int) -> TimedOffset | None:
    """The slow way, for when the record that the segment knows as its newest has been deleted."""
    best = TimedOffset(-1, -1, -1)
    for _, header, batch in segment.batches(segment.find(start_offset), segment.size):
        if header.max_timestamp > best.timestamp:
            for record in read_records(batch):
                if record.timestamp > best.timestamp and record.offset >= start_offset:
                    best = TimedOffset(record.timestamp, record.offset, header.leader_epoch)
    return best if best.offset >= 0 else None
