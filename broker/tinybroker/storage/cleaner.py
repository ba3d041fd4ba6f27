"""Compacting logs: which ones and how far, and how the result takes the place of the segments."""

import logging
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import TypeVar

from tinybroker.config.broker import BrokerConfig
from tinybroker.ports import Ports
from tinybroker.ports.disk import Buffer
from tinybroker.ports.signal import Signal
from tinybroker.storage.compaction import BYTES_PER_KEY, Compaction, Source, horizon_has_passed
from tinybroker.storage.files import remove_file, sync_file, write_from
from tinybroker.storage.log import Log
from tinybroker.storage.readable_log import guarded
from tinybroker.storage.recovery import complete_swap, swap_path
from tinybroker.storage.retention import age_ms
from tinybroker.storage.scanning import Damage, scan_batches
from tinybroker.storage.segment import MAX_RELATIVE_OFFSET, Segment
from tinybroker.storage.segment_file import Boundary
from tinybroker.storage.segments import Unrecoverable
from tinybroker.storage.volume import unless_short
from tinybroker_protocol.errors import KafkaError
from tinybroker_protocol.records import BatchHeader, read_header

logger = logging.getLogger(__name__)

T = TypeVar("T")

# A worker's turn is this long, which bounds both memory and the wait when the node stops.
_SLICE_BYTES = 256 * 1024


class Cleaner:
    """One log at a time, so that there is only one map of keys."""

    def __init__(self, ports: Ports, config: Callable[[], BrokerConfig]) -> None:
        self._ports = ports
        self._config = config
        self._busy = False
        self._finished = Signal(ports.clock)

    async def clean(self, log: Log, *, force: bool = False) -> None:
        """Compact `log` if that is due. With `force`, the dirty ratio does not count."""
        await self._finished.until(lambda: not self._busy)
        self._busy = True
        try:
            await self._clean(log, force)
        finally:
            self._busy = False
            self._finished.notify()

    async def _clean(self, log: Log, force: bool) -> None:
        segments = _cleanable(log)
        if not segments or not (force or _is_due(log, segments)):
            return
        goal = log.segments.all[len(segments)].base_offset
        max_keys = self._config().log_cleaner_dedupe_buffer_size // BYTES_PER_KEY
        while await _Round(self._ports, log, max(max_keys, 1)).run():
            if log.cleaned_offset >= goal:
                # Horizons that were set just now have passed if no time is to be waited.
                if _has_expired_horizon(log):
                    await _Round(self._ports, log, max(max_keys, 1)).run()
                return


@guarded
def _cleanable(log: Log) -> list[Segment]:
    """The first segments, as far as they are closed, stable and old enough."""
    config, segments, clock = log.config, log.segments, log.volume.clock
    if not config.compact:  # any more: it may have waited long for its turn
        return []
    if _is_overdue(log, segments.all[-1]):
        log.roll()
    count = segments.number_at(log.last_stable_offset)
    if config.min_compaction_lag_ms:
        for number in range(segments.number_at(log.cleaned_offset), count):
            segment = segments.described(segments.all[number])
            if age_ms(clock, segment) < config.min_compaction_lag_ms:
                return segments.all[:number]
    return segments.all[:count]


def _is_overdue(log: Log, segment: Segment) -> bool:
    age = log.volume.clock.age_ms(segment.first_timestamp, segment.written_ms)
    return segment.size > 0 and age > log.config.max_compaction_lag_ms


def _has_expired_horizon(log: Log) -> bool:
    written_ms = log.segments.all[0].written_ms
    return log.delete_horizon_ms >= 0 and horizon_has_passed(
        log.volume.clock, log.delete_horizon_ms, log.config.delete_retention_ms, written_ms
    )


@guarded
def _is_due(log: Log, segments: list[Segment]) -> bool:
    log.segments.described(segments[0])
    if _has_expired_horizon(log):
        return True
    dirty = segments[log.segments.number_at(log.cleaned_offset) :]
    dirty_bytes = sum(segment.size for segment in dirty)
    total_bytes = sum(segment.size for segment in segments)
    return dirty_bytes > 0 and (
        dirty_bytes >= total_bytes * log.config.min_cleanable_dirty_ratio
        or _is_overdue(log, log.segments.described(dirty[0]))
    )


class _Overtaken(Exception):
    """The log was truncated or closed, or lost its policy or a segment, while a worker had it."""


class _Round:
    """Learns the latest offset of as many dirty keys as fit, then rewrites the log up to there."""

    def __init__(self, ports: Ports, log: Log, max_keys: int) -> None:
        self._ports = ports
        self._log = log
        self._truncations = log.truncations
        self._segments = _cleanable(log)
        self._compaction = Compaction(
            ports.clock, log.producers, max_keys, log.config.delete_retention_ms
        )

    async def run(self) -> bool:
        """Say whether the round got further than the last."""
        log = self._log
        if not self._segments:
            return False
        before, size = log.cleaned_offset, log.size
        try:
            await self._compact()
        except _Overtaken:
            return False
        except (OSError, Damage, Unrecoverable) as error:
            raise log.refusal(error) from None
        logger.info(
            "Compacted %r up to offset %d, from %d bytes to %d",
            log.path,
            log.cleaned_offset,
            size,
            log.size,
        )
        return log.cleaned_offset > before

    async def _compact(self) -> None:
        log, compaction = self._log, self._compaction
        end_offset = log.segments.all[len(self._segments)].base_offset
        # A flushed value must not give way to one that a power loss could take, or whose commit
        # marker it could.
        if log.flushed_offset < log.high_watermark:
            await log.flush()
            self._check()
        compaction.end_offset = start_offset = max(log.cleaned_offset, log.log_start_offset)
        for segment in self._segments[log.segments.number_at(start_offset) :]:
            start = log.segments.indexed(segment).find(start_offset)
            await self._walk(segment, start, self._learn)
            if compaction.is_full:
                break
        else:
            compaction.end_offset = end_offset
        del self._segments[log.segments.number_at(compaction.end_offset - 1) + 1 :]
        for segment in self._segments:
            log.segments.described(segment)
        while self._segments:
            await self._rewrite(self._next_group())
        log.cleaned_offset = compaction.end_offset
        log.delete_horizon_ms = compaction.next_horizon_ms

    def _next_group(self) -> list[Segment]:
        """As many of the first segments as fit into one."""
        config, first = self._log.config, self._segments[0]
        count, size, index_bytes = 1, first.size, first.index_bytes
        for segment in self._segments[1:]:
            size += segment.size
            index_bytes += segment.index_bytes
            if (
                size > config.segment_bytes
                or index_bytes > config.segment_index_bytes
                or segment.next_offset - first.base_offset > MAX_RELATIVE_OFFSET
            ):
                break
            count += 1
        return self._segments[:count]

    async def _rewrite(self, group: list[Segment]) -> None:
        log, disk = self._log, self._ports.disk
        result = Segment(log.volume, log.path, group[0].base_offset)
        result.written_ms = max(segment.written_ms for segment in group)
        path = result.path + ".cleaned"
        snapshot = log.segments.snapshots.newest(result.base_offset, result.base_offset)
        self._compaction.begin_segment(snapshot[1] if snapshot else None, group[-1].next_offset)
        try:
            write_from(disk, path, 0, [b""])
            for segment in group:
                copy = partial(self._copy, result, path, log.config.index_interval_bytes)
                await self._walk(segment, Boundary(0, segment.base_offset), copy)
            await self._in_worker(partial(sync_file, disk, path))
        except BaseException:
            with suppress(OSError):
                if log.error is None:
                    remove_file(disk, path)
            raise
        self._swap(group, result, path)

    def _swap(self, group: list[Segment], result: Segment, path: str) -> None:
        log, disk = self._log, self._ports.disk
        number = log.segments.number_at(result.base_offset)
        end_offset = log.segments.all[number + len(group)].base_offset
        log.segments.snapshots.remove(result.base_offset + 1, end_offset - 1)
        disk.rename(path, swap_path(log.path, result.base_offset, end_offset))
        try:
            disk.sync_dir(log.path)
            complete_swap(log.volume, group, end_offset)
        except OSError as error:
            raise log.volume.refusal(error, fatal=True) from None
        log.segments.all[number : number + len(group)] = [result]
        del self._segments[: len(group)]
        with unless_short():
            result.save()

    async def _walk(
        self,
        segment: Segment,
        start: Boundary,
        visit: Callable[[Source, list[tuple[BatchHeader, memoryview]]], bool],
    ) -> None:
        """Give `visit` a segment's batches in workers, slice by slice, until it returns False."""
        source = Source(segment.written_ms, {})
        for abort in self._log.segments.aborts(segment.base_offset, segment.next_offset):
            source.aborted.setdefault(abort.producer_id, []).append(abort)
        path, size = segment.path, segment.size

        def step(start: Boundary) -> Boundary | None:
            batches = []
            with closing(self._ports.disk.open(path)) as file:
                scan = scan_batches(path, file.read, start.position, size, start.offset)
                for position, header, batch in scan:
                    batches.append((header, batch))
                    end = Boundary(position + header.size, header.next_offset)
                    if end.position - start.position >= _SLICE_BYTES:
                        break
            try:
                return end if visit(source, batches) else None
            except KafkaError as error:
                raise Damage(
                    path, *start, f"a batch from there on is unreadable: {error}"
                ) from None

        following: Boundary | None = start
        while following is not None and following.position < size:
            following = await self._in_worker(partial(step, following))

    def _learn(self, source: Source, batches: list[tuple[BatchHeader, memoryview]]) -> bool:
        for header, batch in batches:
            self._compaction.learn(source, header, batch)
            if self._compaction.is_full:
                return False
        return True

    def _copy(
        self,
        result: Segment,
        path: str,
        index_interval_bytes: int,
        source: Source,
        batches: list[tuple[BatchHeader, memoryview]],
    ) -> bool:
        position = result.size
        buffers: list[Buffer] = []
        for header, batch in batches:
            kept = self._compaction.filter(source, header, batch)
            if kept is None:
                continue
            buffers.append(kept)
            header = header if kept is batch else read_header(kept)
            result.note_header(header, index_interval_bytes)
            abort = source.abort_of(header) if header.is_control and header.record_count else None
            if abort is not None:
                result.note_abort(abort)
        if buffers:
            with closing(self._ports.disk.open(path)) as file:
                file.write(position, buffers)
        return True

    async def _in_worker(self, work: Callable[[], T]) -> T:
        try:
            result = await self._ports.workers.run(work)
        except (OSError, Damage):
            self._check()  # a file that changed under the worker is no fault of the disk's
            raise
        self._check()
        return result

    def _check(self) -> None:
        log = self._log
        if (
            log.error is not None
            or not log.config.compact
            or log.truncations != self._truncations
            or self._segments[0].base_offset < log.segments.all[0].base_offset
        ):
            raise _Overtaken
