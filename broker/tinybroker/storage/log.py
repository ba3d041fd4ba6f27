"""One partition's log on this node: appending to it, rolling it and cutting it at either end."""

from collections.abc import Callable, Sequence
from typing import Protocol

from tinybroker.config.topic import TopicConfig
from tinybroker.ports.disk import Buffer
from tinybroker.storage.epochs import Epochs
from tinybroker.storage.files import remove_file, seal, write_atomically
from tinybroker.storage.flusher import NEVER_MS, Flusher
from tinybroker.storage.producers import Appended, Producers
from tinybroker.storage.readable_log import Marks, ReadableLog, guarded
from tinybroker.storage.recovery import EPOCHS_FILE, START_FILE, recover
from tinybroker.storage.scanning import Damage
from tinybroker.storage.segment import Segment
from tinybroker.storage.segments import Segments, Unrecoverable
from tinybroker.storage.volume import Volume, unless_short
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.records import (
    CONTROL,
    HEADER,
    HEADER_SIZE,
    LOG_OVERHEAD,
    TRANSACTIONAL,
    BatchHeader,
    ValidBatch,
    crc_matches,
    iter_batches,
    read_header,
    read_marker,
)

# After a kill, recovery scans at most this much of a log, and memory holds only its index entries.
SAVE_INTERVAL_BYTES = 8 * 1024 * 1024
# Scanning so little at start costs less than writing and reading the files that would avoid it.
_NOT_WORTH_SAVING_BYTES = 4096
_WORTH_SYNCING_BYTES = 1024 * 1024


class Keeper(Protocol):
    """The owner of a log's directory and of its checkpoint."""

    def create_folder(self, log: "Log") -> None:
        """Make the directory, unless it is there. No checkpoint may be ahead of it afterwards."""

    def lower_checkpoint(self, log: "Log") -> None:
        """Make sure that no durable checkpoint is ahead of `log.marks`."""

    def flushed(self, log: "Log") -> None: ...

    def went_offline(self, log: "Log") -> None: ...


class Log(ReadableLog):
    """Its methods run on the loop. They fail with `KafkaError` only."""

    def __init__(
        self,
        volume: Volume,
        keeper: Keeper,
        path: str,
        config: TopicConfig,
        *,
        topic: str = "",
        topic_id: bytes = b"",
        index: int = 0,
    ) -> None:
        """An empty log. Its directory and files are made by the first write."""
        super().__init__(volume, path)
        self.config = config
        self.topic = topic
        self.topic_id = topic_id
        self.index = index
        self.truncations = 0
        self.on_settled: Callable[[], None] | None = None
        self.on_start_moved: Callable[[], None] | None = None
        self._active = self.segments.all[0]
        self._keeper = keeper
        self._flusher = Flusher(self)
        self._wall_ms = volume.clock.wall_ms
        self._has_folder = self._has_active_file = False

    def recover(self, marks: Marks, *, same_boot: bool) -> None:
        """Load what the directory holds. Damage sets `error`; `OSError` is the caller's."""
        self.flushed_offset, self.high_watermark, self.cleaned_offset, self.delete_horizon_ms = (
            marks
        )
        try:
            start_offset, self.producers, self.epochs = recover(
                self.volume, self.segments, marks.recovery_point, marks.high_watermark, same_boot
            )
        except (Damage, Unrecoverable) as damage:
            self.close(str(damage))
            return
        self._activate(self.segments.all[-1])
        self.log_end_offset = self._active.next_offset
        if start_offset > self.log_end_offset:
            self._drop_everything(start_offset)
        else:
            self._lower_marks(self.log_end_offset)
            self._move_start(start_offset)
            # Otherwise the folder's name may not be durable, or the checkpoint may be ahead.
            self._has_folder = marks.recovery_point > 0 and marks == self.marks
            if self._active.size - self._active.saved_size >= _WORTH_SYNCING_BYTES:
                self._save()

    def relocate(self, volume: Volume, keeper: Keeper, path: str) -> None:
        """Go on in a durable copy of the directory."""
        producers, epochs = self.producers, self.epochs
        self.truncations += 1  # what workers are doing with the old files no longer counts
        self.volume, self._keeper, self.path = volume, keeper, path
        self.segments = Segments(volume, path)
        self._has_active_file = False
        self.recover(self.marks._replace(recovery_point=self.log_end_offset), same_boot=True)
        if self.error is not None:
            raise self.refusal(Unrecoverable(self.error))
        self.producers, self.epochs = producers, epochs
        self._flusher.settle()

    @property
    def settled_offset(self) -> int:
        """The log end, but for records that wait for a flush which `flush.messages` demands."""
        offset = self._flusher.unsettled_offset
        return self.log_end_offset if offset is None else offset

    def resume_flushing(self) -> None:
        """A process that was killed may have left records which `flush.messages` wants flushed."""
        if self.log_end_offset - self.flushed_offset >= self.config.flush_messages:
            self._flusher.demand(self.flushed_offset)

    def assign_epoch(self, epoch: int) -> int:
        """Begin a leader epoch at the log end. Returns the offset at which it starts."""
        return self.epochs.assign(epoch, self.log_end_offset)

    def append(  # noqa: C901 (the hot path, where each further call costs throughput)
        self,
        batch: ValidBatch | Buffer,
        leader_epoch: int,
        *,
        from_client: bool = True,
        transaction_version: int = 0,
    ) -> Appended:
        """Append one validated batch as leader. A producer's retry gets the original's offsets."""
        if self.error is not None:
            self.check_usable()
        if isinstance(batch, ValidBatch):
            header, body = batch.header, batch.body
        else:
            header, body = read_header(batch), memoryview(batch)[HEADER_SIZE:]
        config, size, timestamp = self.config, HEADER_SIZE + len(body), header.max_timestamp
        if size > config.segment_bytes:
            raise KafkaError(
                ErrorCode.RECORD_LIST_TOO_LARGE,
                f"The batch has {size} bytes, more than segment.bytes ({config.segment_bytes})",
            )
        has_producer, marker = header.producer_id >= 0, None
        if has_producer:
            if header.attributes & CONTROL:
                marker = read_marker(HEADER.pack(*header) + body)
            if marker is not None:
                self.producers.check_marker(header, marker, transaction_version)
            elif original := self.producers.check_data(header, from_client, transaction_version):
                return original

        base_offset, segment = self.log_end_offset, self._active
        end_offset = base_offset + header.last_offset_delta + 1
        head = HEADER.pack(base_offset, header.length, leader_epoch, *header[3:])
        try:
            if segment.must_roll(config, size, timestamp, end_offset):
                segment = self._roll()
            if not self._has_active_file:
                self._create_active_file()
            segment.write((head, body))
        except OSError as error:
            raise self.refusal(error) from None

        now_ms = segment.written_ms = self._wall_ms()
        segment.note(size, end_offset, timestamp, leader_epoch, config.index_interval_bytes)
        if leader_epoch != self.epochs.latest:
            self.epochs.assign(leader_epoch, base_offset)
        appended = base_offset, end_offset, timestamp
        if marker is not None:
            high_watermark = self.high_watermark
            abort = self.producers.apply_marker(header, marker, base_offset, now_ms, high_watermark)
            if abort is not None:
                segment.note_abort(abort)
        elif has_producer:
            self.producers.apply_data(header, appended, leader_epoch, now_ms)
        self._check_age(timestamp, now_ms)
        self._grew(end_offset)
        return appended

    def append_run(self, batches: Sequence[ValidBatch], leader_epoch: int) -> bool:
        """Append one client's batches in one write, if each simply follows the one before.

        Anything else (a retry, a gap, a transaction, a roll, a refusal) appends nothing and returns
        False, and is left to `append`.
        """
        first, segment, config = batches[0].header, self._active, self.config
        if self.error is not None or not segment.size or leader_epoch != self.epochs.latest:
            return False
        producer_id, epoch, sequence = first.producer_id, first.producer_epoch, first.base_sequence
        buffers: list[Buffer] = []
        placed: list[tuple[BatchHeader, Appended]] = []
        offset, size, newest = self.log_end_offset, 0, -1
        for header, body, _ in batches:
            if (
                header.producer_id != producer_id
                or header.attributes & TRANSACTIONAL
                or (
                    producer_id >= 0
                    and (header.producer_epoch, header.base_sequence) != (epoch, sequence)
                )
            ):
                return False
            count, timestamp = header.record_count, header.max_timestamp
            buffers += HEADER.pack(offset, header.length, leader_epoch, *header[3:]), body
            placed.append((header, (offset, offset + count, timestamp)))
            offset, sequence, size = offset + count, sequence + count, size + len(body)
            newest = timestamp if timestamp > newest else newest
        if segment.must_roll(config, size + HEADER_SIZE * len(placed), newest, offset):
            return False
        try:
            if producer_id >= 0 and self.producers.check_data(first, True, 0):
                return False
            segment.write(buffers)
        except (KafkaError, OSError):
            return False
        now_ms = segment.written_ms = self._wall_ms()
        for header, appended in placed:
            size = LOG_OVERHEAD + header.length
            segment.note(size, appended[1], appended[2], leader_epoch, config.index_interval_bytes)
            if producer_id >= 0:
                self.producers.apply_data(header, appended, leader_epoch, now_ms)
        self._check_age(first.max_timestamp, now_ms)
        self._grew(offset)
        return True

    def _check_age(self, timestamp: int, now_ms: int) -> None:
        config = self.config
        if now_ms - timestamp > config.retention_ms >= 0 and config.delete and timestamp >= 0:
            self.volume.warn_of_expired_records(self.topic, timestamp, config.retention_ms)

    @guarded
    def append_replicated(self, records: Buffer) -> None:
        """Append a fetch's batches as they are. If the disk fails, some first ones may be in."""
        batches = list(iter_batches(records))
        if not batches:
            return
        first, offset = batches[0][0], self.log_end_offset
        straddles_start = first.base_offset < offset < first.next_offset and not self.size
        if straddles_start:
            offset = first.base_offset
        for header, batch in batches:
            if not crc_matches(batch):
                message = f"The batch at offset {header.base_offset} fails its CRC"
                raise KafkaError(ErrorCode.CORRUPT_MESSAGE, message)
            if header.base_offset < offset:
                message = f"A batch at offset {header.base_offset} cannot follow offset {offset}"
                raise KafkaError(ErrorCode.OFFSET_OUT_OF_RANGE, message)
            offset = header.next_offset
        if straddles_start:
            self._rebase(first.base_offset)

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

    @guarded
    def truncate_to(self, offset: int) -> None:
        """Durably drop every batch that has `offset` or a higher one."""
        if offset >= self.log_end_offset:
            self.epochs.cut_from(self.log_end_offset)
            return
        segments = self.segments
        number = segments.number_at(offset)
        segment = segments.indexed(segments.all[number])
        end = segment.find(offset)
        if min(offset, end.offset) < self.log_start_offset:
            self.restart_at(min(offset, self.log_start_offset))
            return
        self._begin_truncation(end.offset)
        try:
            segments.snapshots.remove(end.offset + 1)
            while len(segments.all) > number + 1:
                segments.all.pop().remove()
            segment.rewind(end, self.config.index_interval_bytes)
            self.volume.disk.sync_dir(self.path)
            segment.cut_file()
            self.producers = segments.producers_at(end.offset, self.high_watermark)
        except OSError as error:
            raise self.volume.refusal(error, fatal=True) from None
        except Damage as damage:
            raise Unrecoverable(str(damage)) from None
        self._activate(segment)
        self.log_end_offset = end.offset
        self.epochs.cut_from(end.offset)
        self._save()

    @guarded
    def restart_at(self, offset: int) -> None:
        """Durably drop everything, and go on from `offset`."""
        self._drop_everything(offset)

    @guarded
    def advance_start(self, offset: int) -> None:
        """Durably hide everything below `offset`, and delete the segments that hold no more."""
        if offset <= self.log_start_offset:
            return
        if offset > self.high_watermark:
            message = f"Offset {offset} is above the high watermark, {self.high_watermark}"
            raise KafkaError(ErrorCode.OFFSET_OUT_OF_RANGE, message)
        self._write_start(offset)
        if offset == self.log_end_offset:
            with unless_short():
                self._roll()
        self._move_start(offset)

    @guarded
    def delete_oldest(self, count: int) -> None:
        """Delete the first segments, which may be all. This works on a full disk too."""
        if count == len(self.segments.all):
            self._roll()
        self._move_start(max(self.segments.all[count].base_offset, self.log_start_offset))
        self.volume.disk.sync_dir(self.path)
        if self.on_start_moved is not None:
            self.on_start_moved()

    @guarded
    def roll(self) -> None:
        self._roll()

    @guarded
    def save(self) -> None:
        """Write the indexes and the producer state, so that the next start need not scan."""
        segment = self._active
        if segment.size - segment.saved_size >= _NOT_WORTH_SAVING_BYTES:
            self._save()

    async def flush(self) -> None:
        """Make all that has been appended survive a power loss."""
        await self._flusher.flush()

    @guarded
    def create_active_file(self) -> None:
        if not self._has_active_file:
            self._create_active_file()

    def mark_flushed(self, offset: int) -> None:
        self.flushed_offset = offset
        self._keeper.flushed(self)

    def _went_offline(self) -> None:
        self._keeper.went_offline(self)

    def _write_run(self, data: memoryview, batches: list[tuple[BatchHeader, memoryview]]) -> None:
        if not self._has_active_file:
            self._create_active_file()
        segment, interval = self._active, self.config.index_interval_bytes
        segment.write((data,))
        now_ms = segment.written_ms = self._wall_ms()
        for header, batch in batches:
            segment.note_header(header, interval)
            if header.leader_epoch != self.epochs.latest:
                self.epochs.assign(header.leader_epoch, header.base_offset)
            if header.producer_id >= 0:
                abort = self.producers.apply(header, batch, now_ms, self.high_watermark)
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
        if segment.size - segment.saved_size >= SAVE_INTERVAL_BYTES:
            try:
                self._save()
            except OSError as error:
                raise self.refusal(error) from None

    def _save(self) -> None:
        """The summary goes last: it vouches for the rest. All of them can be rebuilt."""
        segment, snapshots = self._active, self.segments.snapshots
        with unless_short():
            if not self.epochs.saved:
                path = f"{self.path}/{EPOCHS_FILE}"
                write_atomically(self.volume.disk, path, self.epochs.encode(), durable=False)
                self.epochs.saved = True
            snapshots.write(segment.next_offset, self.producers)
            segment.save()
            snapshots.remove(segment.base_offset + 1, segment.next_offset - 1)
        if segment.size >= _WORTH_SYNCING_BYTES:
            paths = [*segment.derived_paths, f"{self.path}/{EPOCHS_FILE}"]
            self._flusher.small_files.update(dict.fromkeys(paths))
            self._flusher.has_new_names = True

    def _roll(self) -> Segment:
        if self._active.size:
            self._save()
            segment = Segment(self.volume, self.path, self.log_end_offset)
            self.volume.files.close(self._active.path)
            self.volume.files.get(segment.path, create=True)
            self.segments.all.append(segment)
            self._activate(segment)
            # Once the older segments are deleted, only this snapshot knows their producers.
            self._flusher.small_files[self.segments.snapshots.path(segment.base_offset)] = None
            self._flusher.has_new_names = True
            self._flusher.start()
        return self._active

    def _activate(self, segment: Segment) -> None:
        self._active = segment
        jitter_ms = min(self.config.segment_jitter_ms, self.config.segment_ms)
        segment.jitter_ms = self.volume.ports.random.randrange(jitter_ms) if jitter_ms else 0

    def _create_active_file(self) -> None:
        if not self._has_folder:
            self._keeper.create_folder(self)
            self._flusher.folder_is_new = self._has_folder = True
        self.volume.files.get(self._active.path, create=True)
        self._flusher.has_new_names = self._has_active_file = True

    def _write_start(self, offset: int) -> None:
        self.create_active_file()
        write_atomically(self.volume.disk, f"{self.path}/{START_FILE}", seal(b"%d\n" % offset))

    def _move_start(self, offset: int) -> None:
        segments = self.segments
        self.log_start_offset = offset
        self.high_watermark = max(self.high_watermark, offset)
        self.epochs.cut_before(offset)
        for _ in range(segments.number_at(offset)):
            segments.all.pop(0).remove()
        segments.snapshots.remove(0, segments.all[0].base_offset - 1)

    def _lower_marks(self, offset: int) -> None:
        self.flushed_offset = min(self.flushed_offset, offset)
        self.high_watermark = min(self.high_watermark, offset)
        self.cleaned_offset = min(self.cleaned_offset, offset)

    def _begin_truncation(self, offset: int) -> None:
        """What can fail for want of space, done while the log is still whole."""
        marks = self.marks
        self.truncations += 1
        self._lower_marks(offset)
        try:
            self._keeper.lower_checkpoint(self)
            remove_file(self.volume.disk, f"{self.path}/{EPOCHS_FILE}")
        except OSError:
            self.flushed_offset, self.high_watermark, self.cleaned_offset = marks[:3]
            raise
        self.epochs.saved = False
        if (self._flusher.unsettled_offset or 0) >= offset:
            self._flusher.unsettled_offset = None

    def _drop_everything(self, offset: int) -> None:
        disk, segments = self.volume.disk, self.segments
        self._lower_marks(self.log_end_offset)
        self._create_active_file()
        self._begin_truncation(0)
        try:
            segments.snapshots.remove(0)
            for segment in reversed(segments.all):
                segment.remove()
            if offset < self.log_start_offset:
                remove_file(disk, f"{self.path}/{START_FILE}")
            disk.sync_dir(self.path)
        except OSError as error:
            raise self.volume.refusal(error, fatal=True) from None
        self.producers, self.epochs = Producers(), Epochs()
        self.log_start_offset = self.log_end_offset = self.high_watermark = offset
        segments.all = [Segment(self.volume, self.path, offset)]
        self._activate(segments.all[0])
        self._has_active_file = False
        self._create_active_file()
        self._flusher.sync_names()
        self.flushed_offset = offset

    def _rebase(self, base_offset: int) -> None:
        """Let an empty log take a batch that begins below its start."""
        start_offset = self.log_start_offset
        self._drop_everything(base_offset)
        try:
            self._write_start(start_offset)
        except OSError:
            self._drop_everything(start_offset)
            raise
        self.log_start_offset = self.log_end_offset = self.high_watermark = start_offset
