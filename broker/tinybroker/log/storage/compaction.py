"""What compaction keeps of each batch. It runs in workers, and touches no log."""

from bisect import bisect_left
from hashlib import blake2b
from operator import attrgetter
from typing import NamedTuple

from tinybroker.log.storage.producer_state import ProducerStateManager
from tinybroker.log.storage.segment import AbortedTxn
from tinybroker.ports.clock import Clock
from tinybroker.ports.disk import Buffer
from tinybroker_protocol.records import BatchHeader, read_records, rebuild_batch

BYTES_PER_KEY = 160
"""What one key costs in the map of latest offsets."""

_DIGEST_BYTES = 16
_MAX_TIMESTAMP = 2**63 - 1


class SegmentToClean(NamedTuple):
    """What a worker needs to know of a segment."""

    written_ms: int
    aborted: dict[int, list[AbortedTxn]]

    def abort_of(self, header: BatchHeader) -> AbortedTxn | None:
        """The aborted transaction of which a batch is a part, or the marker."""
        aborts = self.aborted.get(header.producer_id)
        if not aborts or not header.is_transactional:
            return None
        number = bisect_left(aborts, header.base_offset, key=attrgetter("marker_offset"))
        if number < len(aborts) and aborts[number].first_offset <= header.base_offset:
            return aborts[number]
        return None


def horizon_has_passed(clock: Clock, horizon_ms: int, retention_ms: int, written_ms: int) -> bool:
    return clock.age_ms(horizon_ms, min(horizon_ms - retention_ms, written_ms)) >= 0


def _map_key(key: bytes) -> bytes:
    return key if len(key) < _DIGEST_BYTES else blake2b(key, digest_size=_DIGEST_BYTES).digest()


class Compaction:
    """One pass: the dirty batches go through `learn`, and then all, in order, through `filter`.

    A tombstone, or the marker of a transaction that has nothing left, is not removed at once: its
    batch gets a delete horizon, and a pass after that time removes it (KIP-534), if it lies below
    `copied_offset`. A replica that has not copied it would keep for good what it ends.
    """

    def __init__(
        self,
        clock: Clock,
        producers: ProducerStateManager,
        max_keys: int,
        delete_retention_ms: int,
        copied_offset: int,
    ) -> None:
        self.end_offset = 0
        """The offset after the last batch that was learnt. Later batches are left alone."""
        self.next_horizon_ms = -1
        self.first_held: tuple[int, int] | None = None
        """The end and the horizon of the first batch that has expired, and stays for a replica."""
        self.purged_offset = 0
        """The end of the last batch that has lost a tombstone or a marker."""
        self._copied_offset = copied_offset
        self._segment_end = 0
        self._clock = clock
        self._max_keys = max_keys
        self._retention_ms = delete_retention_ms
        self._new_horizon_ms = min(clock.wall_ms() + delete_retention_ms, _MAX_TIMESTAMP)
        self._latest: dict[bytes, int] = {}
        self._need_marker: set[int] = set()  # producers of whose transaction something is kept
        # Each producer's epoch, and the end of its last batch of data (None if it has none).
        self._producers = {
            producer.producer_id: (
                producer.epoch,
                producer.batches[-1][1][1] if producer.batches else None,
            )
            for producer in producers.active()
        }

    @property
    def is_full(self) -> bool:
        return len(self._latest) >= self._max_keys

    def learn(self, source: SegmentToClean, header: BatchHeader, batch: Buffer) -> None:
        if not header.is_control and not source.abort_of(header):
            for record in read_records(batch):
                if record.key is not None:
                    self._latest[_map_key(record.key)] = record.offset
        self.end_offset = header.next_offset

    def begin_segment(self, snapshot: ProducerStateManager | None, end_offset: int) -> None:
        """The batches to come make one segment, with this snapshot at its start.

        A transaction that is open in the snapshot keeps its marker, or replay would never end it.
        The segment keeps its last batch, so that a gap between segments always means lost writes.
        """
        self._segment_end = end_offset
        for producer in snapshot.active() if snapshot else []:
            if producer.transaction_start >= 0:
                self._need_marker.add(producer.producer_id)

    def filter(self, source: SegmentToClean, header: BatchHeader, batch: Buffer) -> Buffer | None:
        """The batch that takes this one's place, if any does."""
        if header.base_offset >= self.end_offset:
            return batch
        records = read_records(batch)
        horizon_ms = header.delete_horizon
        expired = horizon_ms is not None and horizon_has_passed(
            self._clock, horizon_ms, self._retention_ms, source.written_ms
        )
        may_purge = expired and header.next_offset <= self._copied_offset
        if header.is_control:
            is_needed = header.producer_id in self._need_marker
            self._need_marker.discard(header.producer_id)
            kept = [] if may_purge and not is_needed else records
            is_purged = len(kept) < len(records)
            is_waiting = bool(kept) and not is_needed
        else:
            latest = self._latest
            kept = [
                record
                for record in ([] if source.abort_of(header) else records)
                if record.key is not None
                and record.offset >= latest.get(_map_key(record.key), -1)
                and not (may_purge and record.value is None)
            ]
            is_purged = may_purge and any(record.value is None for record in records)
            is_waiting = any(record.value is None for record in kept)
        if is_purged:
            self.purged_offset = header.next_offset
        if not kept and not self._must_stay(header):
            return None
        if header.is_transactional and not header.is_control:
            self._need_marker.add(header.producer_id)
        if is_waiting:
            if horizon_ms is None:
                horizon_ms = self._new_horizon_ms
            if expired:
                self.first_held = self.first_held or (header.next_offset, horizon_ms)
            elif not 0 <= self.next_horizon_ms <= horizon_ms:
                self.next_horizon_ms = horizon_ms
        if len(kept) == len(records) and horizon_ms == header.delete_horizon:
            return batch
        return rebuild_batch(batch, kept, delete_horizon=horizon_ms)

    def _must_stay(self, header: BatchHeader) -> bool:
        """A header stays if it carries a segment's end, or a producer's sequence or epoch."""
        if header.next_offset == self._segment_end:
            return True
        if header.producer_id not in self._producers:
            return False
        epoch, end_offset = self._producers[header.producer_id]
        if end_offset is None:
            return header.is_control and header.producer_epoch == epoch
        return header.next_offset == end_offset
