"""Making the batches of one partition independent of the cluster that they come from."""

import itertools
from collections.abc import Iterator

from tinybroker_protocol import records
from tinybroker_protocol.codec import Buffer
from tinybroker_protocol.records import HEADER, HEADER_SIZE, BatchHeader
from tinybroker_protocol.records.header import seal

# Above every id that a controller hands out, and exact as a number in JSON.
FIRST_PRODUCER_ID = 9_006 * 10**12
# A segment's index counts offsets in 32 bits, so a wider gap is filled with empty batches.
_MAX_GAP = 2**30


class BatchRewriter:
    """Takes a log's batches in order, and gives those of its copy.

    Records keep their offsets, timestamps and compression. No batch keeps its producer: a live one
    would find its sequence or epoch taken. A transaction borrows an id that no producer can have,
    until its marker, so only the open transactions are held in memory.
    """

    def __init__(self, start_offset: int) -> None:
        self.start_offset = self.end_offset = start_offset
        self.record_count = 0
        self._open: dict[int, int] = {}  # from a producer's id to the borrowed one
        self._free: list[int] = []
        self._unused = itertools.count(FIRST_PRODUCER_ID)
        self._last_timestamp = records.NO_TIMESTAMP

    def rewrite(self, header: BatchHeader, batch: Buffer) -> Iterator[Buffer]:
        if header.base_offset < self.end_offset:
            batch = _without_records_below(self.end_offset, header, batch)
            header = records.read_header(batch)
        while header.base_offset - self.end_offset > _MAX_GAP:
            yield _empty_batch(self.end_offset, _MAX_GAP, header.max_timestamp)
            self.end_offset += _MAX_GAP
        producer_id, epoch = records.NO_PRODUCER_ID, records.NO_PRODUCER_EPOCH
        if header.is_transactional:
            producer_id, epoch = self._borrow(header.producer_id), 0
            if header.is_control:
                self._free.append(self._open.pop(header.producer_id))
        if not header.is_control:
            self.record_count += header.record_count
        self.end_offset, self._last_timestamp = header.next_offset, header.max_timestamp
        header = header._replace(
            leader_epoch=records.NO_LEADER_EPOCH,
            # A horizon is a time of day, so a tombstone would go as soon as it was restored.
            attributes=header.attributes & ~records.DELETE_HORIZON,
            producer_id=producer_id,
            producer_epoch=epoch,
            base_sequence=records.NO_SEQUENCE,
        )
        body = memoryview(batch)[HEADER_SIZE:]
        yield HEADER.pack(*seal(header, body))
        yield body

    def abort_open(self) -> Iterator[Buffer]:
        """A marker for each transaction that is still open. Nobody could ever end it."""
        for producer_id in self._open.values():
            marker = records.build_marker(
                producer_id=producer_id,
                producer_epoch=0,
                committed=False,
                coordinator_epoch=0,
                timestamp=self._last_timestamp,
            )
            yield records.place_batch(marker, self.end_offset, records.NO_LEADER_EPOCH)
            self.end_offset += 1

    def _borrow(self, producer_id: int) -> int:
        if producer_id not in self._open:
            self._open[producer_id] = self._free.pop() if self._free else next(self._unused)
        return self._open[producer_id]


def _without_records_below(offset: int, header: BatchHeader, batch: Buffer) -> bytes:
    """A log may start inside a batch. What was deleted must not get into the file."""
    kept = [each for each in records.read_records(batch) if each.offset >= offset]
    header = header._replace(base_offset=offset, last_offset_delta=header.last_offset - offset)
    return records.rebuild_batch(HEADER.pack(*header), kept)


def _empty_batch(base_offset: int, offsets: int, timestamp: int) -> bytes:
    header = records.read_header(records.build_batch([records.Record(None, None, timestamp)]))
    header = header._replace(base_offset=base_offset, last_offset_delta=offsets - 1)
    return records.rebuild_batch(HEADER.pack(*header), [])
