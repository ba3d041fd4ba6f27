"""The segments and producer snapshots of one log, and what can be rebuilt from them."""

import logging
from bisect import bisect_right
from collections.abc import Iterator
from operator import attrgetter

from tinybroker.storage.epochs import NO_EPOCH, Epochs
from tinybroker.storage.producers import Producers
from tinybroker.storage.scanning import Damage
from tinybroker.storage.segment import Abort, Segment
from tinybroker.storage.segment_file import Boundary
from tinybroker.storage.snapshots import Snapshots
from tinybroker.storage.volume import Volume, unless_short

logger = logging.getLogger(__name__)

_REBUILT_INDEX_INTERVAL_BYTES = 4096
_BASE_OFFSET = attrgetter("base_offset")


class Unrecoverable(Exception):
    """The log is damaged where its state has to be read from, so it cannot be used at all."""


class Segments:
    """There is always at least one segment, though its file may not exist yet."""

    __slots__ = ("_volume", "all", "folder", "snapshots")

    def __init__(self, volume: Volume, folder: str) -> None:
        self._volume = volume
        self.folder = folder
        self.all = [Segment(volume, folder, 0)]
        self.snapshots = Snapshots(volume.disk, folder)

    def number_at(self, offset: int) -> int:
        """The place in `all` of the segment to which `offset` belongs."""
        return max(bisect_right(self.all, offset, key=_BASE_OFFSET) - 1, 0)

    def starting_at(self, offset: int) -> Iterator[Segment]:
        """The segments from the one to which `offset` belongs, each of them described."""
        for number in range(self.number_at(offset), len(self.all)):
            yield self.described(self.all[number])

    def described(self, segment: Segment) -> Segment:
        if not segment.described:
            file_size = segment.size
            if not segment.load() or segment.size < file_size:
                segment.written_ms = self._volume.disk.modified_ms(segment.path)
                self._rebuild(segment, file_size)
        return segment

    def indexed(self, segment: Segment) -> Segment:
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

    def aborts(self, start_offset: int, end_offset: int) -> list[Abort]:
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

    def producers_at(self, offset: int, high_watermark: int) -> Producers:
        """The state after the batches below `offset`, from the newest snapshot that helps."""
        first_offset = self.all[0].base_offset
        start, producers = self.snapshots.newest(first_offset, offset) or (
            first_offset,
            Producers(),
        )
        for segment in self.all[self.number_at(start) :]:
            if max(start, segment.base_offset) >= offset:
                break
            begin = self.indexed(segment).find(start)
            for _, header, batch in segment.batches(begin, segment.find(offset).position):
                if header.producer_id >= 0:
                    producers.apply(header, batch, segment.written_ms, high_watermark)
        return producers

    def epochs_below(self, offset: int) -> Epochs:
        """The epochs as the batches have them. This reads the whole log."""
        epochs = Epochs()
        for segment in self.all:
            if segment.base_offset >= offset:
                break
            start = Boundary(0, segment.base_offset)
            for _, header, _ in segment.batches(start, self.described(segment).size):
                epochs.assign(header.leader_epoch, header.base_offset)
        return epochs

    def scan(
        self,
        segment: Segment,
        file_size: int,
        producers: Producers,
        epochs: Epochs,
        high_watermark: int,
    ) -> None:
        """Describe the rest of a segment's file. After `Damage`, all before it is described."""
        start = Boundary(segment.size, segment.next_offset)
        for _, header, batch in segment.batches(start, file_size):
            segment.note_header(header, _REBUILT_INDEX_INTERVAL_BYTES)
            if header.leader_epoch != epochs.latest:
                epochs.assign(header.leader_epoch, header.base_offset)
            if header.producer_id >= 0:
                abort = producers.apply(header, batch, segment.written_ms, high_watermark)
                if abort is not None:
                    segment.note_abort(abort)

    def _rebuild(self, segment: Segment, file_size: int) -> None:
        logger.info("Rebuilding the indexes of %r", segment.path)
        segment.remove_derived()
        segment.forget()
        try:
            producers = self.producers_at(segment.base_offset, 2**63)
            self.scan(segment, file_size, producers, Epochs(), 2**63)
        except Damage as damage:
            raise Unrecoverable(str(damage)) from None
        except OSError as error:  # the segment is half described, so even a shortage is the end
            raise self._volume.refusal(error, fatal=True) from None
        with unless_short():
            segment.save()
