"""Appending to a log, as its leader or as a follower."""

from collections.abc import Sequence
from functools import lru_cache

from tinybroker.log.storage.flusher import NEVER_MS
from tinybroker.log.storage.producer_state import Appended, continues
from tinybroker.log.storage.unified_log.base import BaseLog, guarded
from tinybroker.ports.disk import Buffer
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.records import (
    CONTROL,
    HEADER,
    HEADER_SIZE,
    LOG_OVERHEAD,
    BatchHeader,
    ValidBatch,
    crc_matches,
    iter_batches,
    read_header,
    read_marker,
)

# After a kill, recovery scans at most this much of a log, and memory holds only its index entries.
SAVE_INTERVAL_BYTES = 8 * 1024 * 1024
_MAX_RUN_BATCHES = 64

_read_marker = lru_cache(maxsize=1)(read_marker)  # a transaction's partitions get the same batch


class AppendableLog(BaseLog):
    """A leader gives batches their offsets, and a follower keeps those that they have."""

    @property
    def acknowledgeable_offset(self) -> int:
        """The log end, but for records that wait for a flush which `flush.messages` demands."""
        offset = self._flusher.held_offset
        return self.log_end_offset if offset is None else offset

    def resume_flushing(self) -> None:
        """A process that was killed may have left records which `flush.messages` wants flushed."""
        unflushed = self.log_end_offset - self.flushed_offset  # which means nothing during a cut
        if unflushed >= self.config.flush_messages and not self.cuts_pending:
            self._flusher.demand(self.flushed_offset)

    def assign_epoch(self, epoch: int) -> int:
        """Begin a leader epoch at the log end. Returns the offset at which it starts."""
        return self.epoch_cache.assign(epoch, self.log_end_offset)

    def append(
        self,
        batch: ValidBatch | Buffer,
        leader_epoch: int,
        *,
        from_client: bool = True,
        transaction_version: int = 0,
    ) -> Appended:
        """Append a run of one batch. Bytes are taken to be a valid batch."""
        if not isinstance(batch, ValidBatch):
            batch = ValidBatch(read_header(batch), memoryview(batch)[HEADER_SIZE:], -1)
        return self.append_run([batch], leader_epoch, from_client, transaction_version)[0]

    def append_run(
        self,
        batches: Sequence[ValidBatch],
        leader_epoch: int,
        from_client: bool,
        transaction_version: int,
    ) -> list[Appended]:
        """Append as leader the first batch, and those behind it that can share its write.

        Returns where each of those went, and the caller comes again with the rest. A producer's
        retry gets the original's offsets. An error refuses the first batch only.
        """
        if self.error is not None:
            self.check_usable()
        config, first, body = self.config, batches[0].header, batches[0].body
        if (size := HEADER_SIZE + len(body)) > config.segment_bytes and from_client:
            raise KafkaError(
                ErrorCode.RECORD_LIST_TOO_LARGE,
                f"The batch has {size} bytes, more than segment.bytes ({config.segment_bytes})",
            )
        producers, has_producer, marker = self.producer_state, first.producer_id >= 0, None
        if has_producer and first.attributes & CONTROL:
            marker = _read_marker(HEADER.pack(*first) + body)
        if marker is not None:
            producers.check_marker(first, marker, transaction_version)
        elif has_producer and (
            original := producers.check_data(first, from_client, transaction_version)
        ):
            return [original]

        try:
            run = self._write_as_leader(batches, leader_epoch)
        except OSError as error:
            raise self.refusal(error) from None

        segment = self._active
        now_ms = segment.written_ms = self._wall_ms()
        if leader_epoch != self.epoch_cache.latest:
            self.epoch_cache.assign(leader_epoch, self.log_end_offset)
        for number, appended in enumerate(run):
            header, (base_offset, end_offset, timestamp) = batches[number].header, appended
            size = LOG_OVERHEAD + header.length
            segment.note(size, end_offset, timestamp, leader_epoch, config.index_interval_bytes)
            if marker is not None:
                abort = producers.apply_marker(
                    header, marker, base_offset, now_ms, self.high_watermark
                )
                if abort is not None:
                    segment.note_abort(abort)
            elif has_producer:
                producers.apply_data(header, appended, leader_epoch, now_ms)
        self._check_age(first.max_timestamp, now_ms)
        self._grew(end_offset)
        return run

    def _write_as_leader(self, batches: Sequence[ValidBatch], leader_epoch: int) -> list[Appended]:
        """Give offsets to the first batch, and to those that continue it, and write them as one."""
        segment, offset, size, newest = self._active, self.log_end_offset, 0, -1
        run: list[Appended] = []
        buffers: list[Buffer] = []
        previous = None
        # A segment's limits count from its first batch, which is therefore written alone.
        for batch in batches[: _MAX_RUN_BATCHES if segment.size else 1]:
            header, body = batch.header, batch.body
            if previous and not continues(previous, header):
                break
            end_offset, timestamp = offset + header.last_offset_delta + 1, header.max_timestamp
            buffers += HEADER.pack(offset, header.length, leader_epoch, *header[3:]), body
            run.append((offset, end_offset, timestamp))
            previous, offset, size = header, end_offset, size + HEADER_SIZE + len(body)
            newest = timestamp if timestamp > newest else newest
        if segment.must_roll(self.config, size, newest, offset):
            if len(run) > 1:
                return self._write_as_leader(batches[: len(run) // 2], leader_epoch)
            segment = self._roll()
        if not self._has_active_file:
            self._create_active_file()
        segment.write(buffers)
        return run

    def _check_age(self, timestamp: int, now_ms: int) -> None:
        config = self.config
        if now_ms - timestamp > config.retention_ms >= 0 and config.delete and timestamp >= 0:
            self.io.warn_of_expired_records(self.topic, timestamp, config.retention_ms)

    @guarded
    def append_replicated(self, records: Buffer) -> None:
        """Append a fetch's batches as they are. If the disk fails, some first ones may be in."""
        batches = list(iter_batches(records))
        if not batches:
            return
        first, offset = batches[0][0], self.log_end_offset
        if first.base_offset == self._active.base_offset and self._is_straddled_by(first):
            offset = first.base_offset
        for header, batch in batches:
            if not crc_matches(batch):
                message = f"The batch at offset {header.base_offset} fails its CRC"
                raise KafkaError(ErrorCode.CORRUPT_MESSAGE, message)
            if header.base_offset < offset:
                message = f"A batch at offset {header.base_offset} cannot follow offset {offset}"
                raise KafkaError(ErrorCode.OFFSET_OUT_OF_RANGE, message)
            offset = header.next_offset

        view, config = memoryview(records), self.config
        run: list[tuple[BatchHeader, memoryview]] = []
        start = end = 0
        for header, batch in batches:
            size, timestamp, offset = len(batch), header.max_timestamp, header.next_offset
            segment = self._active
            if run and (
                not segment.size or segment.must_roll(config, end - start + size, timestamp, offset)
            ):
                self._write_run(view[start:end], run)
                run, start = [], end
            if not run and segment.must_roll(config, size, timestamp, offset):
                self._roll()
            run.append((header, batch))
            end += size
        self._write_run(view[start:end], run)

    def _write_run(self, data: memoryview, batches: list[tuple[BatchHeader, memoryview]]) -> None:
        if not self._has_active_file:
            self._create_active_file()
        segment, interval = self._active, self.config.index_interval_bytes
        segment.write((data,))
        now_ms = segment.written_ms = self._wall_ms()
        for header, batch in batches:
            segment.note_header(header, interval)
            if header.leader_epoch != self.epoch_cache.latest:
                self.epoch_cache.assign(header.leader_epoch, header.base_offset)
            if header.producer_id >= 0:
                abort = self.producer_state.apply(header, batch, now_ms, self.high_watermark)
                if abort is not None:
                    segment.note_abort(abort)
        self._grew(segment.next_offset)

    def _grew(self, end_offset: int) -> None:
        config, segment, old_end_offset = self.config, self._active, self.log_end_offset
        self.log_end_offset = end_offset
        if end_offset - self.flushed_offset >= config.flush_messages:
            self._flusher.demand(old_end_offset)
        elif config.flush_ms < NEVER_MS and not self._flusher.timer_is_set:
            self._flusher.set_timer(config.flush_ms)
        unsaved = segment.size - segment.saved_size
        if (
            unsaved >= SAVE_INTERVAL_BYTES
            and unsaved >= self.producer_state.bytes_between_snapshots
        ):
            try:
                self._save()
            except OSError as error:
                raise self.refusal(error) from None
