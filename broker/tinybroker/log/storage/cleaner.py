"""Compacting logs: which ones and how far, and how the result takes the place of the segments."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import TypeVar

from tinybroker.config.broker import BrokerConfig
from tinybroker.log.storage.compaction import (
    BYTES_PER_KEY,
    Compaction,
    SegmentToClean,
    horizon_has_passed,
)
from tinybroker.log.storage.files import PURGED_FILE, sync_file, write_from
from tinybroker.log.storage.scanning import Damage, scan_batches
from tinybroker.log.storage.segment import MAX_RELATIVE_OFFSET, Boundary, LogSegment
from tinybroker.log.storage.segments import LogSegments, Unrecoverable
from tinybroker.log.storage.unified_log import UnifiedLog
from tinybroker.log.storage.unified_log.base import HeldBack, guarded
from tinybroker.ports import Ports
from tinybroker.ports.disk import Buffer
from tinybroker_protocol.errors import KafkaError
from tinybroker_protocol.records import BatchHeader, read_header

logger = logging.getLogger(__name__)

T = TypeVar("T")

# A worker's turn is this long, which bounds both memory and the wait when the node stops.
_SLICE_BYTES = 256 * 1024
# The worker needs the interpreter's lock, so it gets a sixth of the time at most.
REST_PER_WORK = 5


class LogCleaner:
    """Compacts logs, one at a time, so that there is only one map of keys."""

    def __init__(self, ports: Ports, config: Callable[[], BrokerConfig]) -> None:
        self._ports = ports
        self._config = config
        self._lock = asyncio.Lock()

    async def clean(self, log: UnifiedLog, *, force: bool = False) -> None:
        """Compact `log` if that is due. With `force`, the dirty ratio does not count."""
        async with self._lock:
            await self._clean(log, force)

    async def _clean(self, log: UnifiedLog, force: bool) -> None:
        await log.consult(lambda segments: list(segments.starting_at(0)))  # which describes them
        segments = _cleanable(log)
        if not segments or not (force or _is_due(log, segments)):
            return
        goal = log.segments.all[len(segments)].base_offset
        max_keys = self._config().log_cleaner_dedupe_buffer_size // BYTES_PER_KEY
        while await _CleaningPass(self._ports, log, max(max_keys, 1)).run():
            if log.cleaned_offset >= goal:
                # Horizons that were set just now have passed if no time is to be waited.
                if _has_expired_horizon(log):
                    await _CleaningPass(self._ports, log, max(max_keys, 1)).run()
                return


@guarded
def _cleanable(log: UnifiedLog) -> list[LogSegment]:
    """The first segments, as far as they are closed, stable and old enough."""
    config, segments = log.config, log.segments
    if not config.compact:  # any more: it may have waited long for its turn
        return []
    if _is_overdue(log, segments.all[-1]):
        log.roll()
    count = segments.number_at(log.last_stable_offset)
    if config.min_compaction_lag_ms:
        for number in range(segments.number_at(log.cleaned_offset), count):
            segment = segments.described(segments.all[number])
            if segment.age_ms(config) < config.min_compaction_lag_ms:
                return segments.all[:number]
    return segments.all[:count]


def _is_overdue(log: UnifiedLog, segment: LogSegment) -> bool:
    age = log.io.clock.age_ms(segment.first_timestamp, segment.written_ms)
    age -= log.config.paused_ms(segment.first_timestamp)
    return segment.size > 0 and age > log.config.max_compaction_lag_ms


def _has_expired_horizon(log: UnifiedLog) -> bool:
    """Whether a pass would remove a tombstone or a marker."""
    horizon_ms, written_ms = log.delete_horizon_ms, log.segments.all[0].written_ms
    if log.held_back is not None and log.copied_offset < log.held_back.copied_offset:
        horizon_ms = log.held_back.next_horizon_ms
    return (
        horizon_ms >= 0
        and log.copied_offset > log.log_start_offset
        and horizon_has_passed(log.io.clock, horizon_ms, log.config.delete_retention_ms, written_ms)
    )


@guarded
def _is_due(log: UnifiedLog, segments: list[LogSegment]) -> bool:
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


def _boundary(base_offset: int, offset: int, segments: LogSegments) -> Boundary:
    return segments.indexed(segments.all[segments.number_at(base_offset)]).find(offset)


class _CleaningAborted(Exception):
    """The log was truncated or closed, or lost its policy or a segment, while a worker had it."""


class _CleaningPass:
    """Learns the latest offset of as many dirty keys as fit, then rewrites the log up to there."""

    def __init__(self, ports: Ports, log: UnifiedLog, max_keys: int) -> None:
        self._ports = ports
        self._log = log
        self._truncations = log.truncations
        self._segments = _cleanable(log)
        self._compaction = Compaction(
            ports.clock,
            log.producer_state,
            max_keys,
            log.config.delete_retention_ms,
            log.copied_offset,
        )

    async def run(self) -> bool:
        """Say whether this pass got further than the last."""
        log = self._log
        if not self._segments:
            return False
        before, size = log.cleaned_offset, log.size
        try:
            await self._compact()
        except _CleaningAborted:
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
            start = await self._consult(partial(_boundary, segment.base_offset, start_offset))
            await self._walk(segment, start, self._learn)
            if compaction.is_full:
                break
        else:
            compaction.end_offset = end_offset
        del self._segments[log.segments.number_at(compaction.end_offset - 1) + 1 :]
        while self._segments:
            await self._rewrite(self._next_group())
        if log.truncations != self._truncations:
            raise _CleaningAborted
        log.cleaned_offset = compaction.end_offset
        log.delete_horizon_ms, log.held_back = compaction.next_horizon_ms, None
        if compaction.first_held is not None:
            offset, log.delete_horizon_ms = compaction.first_held
            log.held_back = HeldBack(offset, compaction.next_horizon_ms)

    def _next_group(self) -> list[LogSegment]:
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

    async def _rewrite(self, group: list[LogSegment]) -> None:
        log, disk = self._log, self._ports.disk
        result = LogSegment(log.io, log.path, group[0].base_offset)
        result.written_ms = max(segment.written_ms for segment in group)
        path = result.path + ".cleaned"
        producers = await self._consult(lambda each: each.snapshot_at(result.base_offset))
        self._compaction.begin_segment(producers, group[-1].next_offset)
        try:
            write_from(disk, path, 0, [b""])
            for segment in group:
                copy = partial(self._copy, result, path, log.config.index_interval_bytes)
                await self._walk(segment, Boundary(0, segment.base_offset), copy)
            await self._in_worker(partial(sync_file, disk, path))
            if self._compaction.purged_offset > log.purged_offset:
                log.mark_purged(self._compaction.purged_offset)
                await self._in_worker(partial(sync_file, disk, f"{log.path}/{PURGED_FILE}"))
                await self._in_worker(partial(disk.sync_dir, log.path))
        except BaseException:
            self._discard(path)
            raise
        await log.change(partial(self._swap, group, result, path))
        if self._segments[:1] == group[:1]:
            raise _CleaningAborted
        if self._segments:
            self._check()

    async def _swap(self, group: list[LogSegment], result: LogSegment, path: str) -> None:
        try:
            self._check()  # other changes may have come first
        except _CleaningAborted:
            self._discard(path)
            return
        await self._log.swap(group, result, path)
        del self._segments[: len(group)]

    def _discard(self, path: str) -> None:
        """Under another name, since the next pass may want this one before a worker is free."""
        with suppress(OSError):
            if self._log.error is None:
                self._ports.disk.rename(path, path + ".deleted")
                self._log.io.discard(path + ".deleted")

    async def _walk(
        self,
        segment: LogSegment,
        start: Boundary,
        visit: Callable[[SegmentToClean, list[tuple[BatchHeader, memoryview]]], bool],
    ) -> None:
        """Give `visit` a segment's batches in workers, slice by slice, until it returns False."""
        source = SegmentToClean(segment.written_ms, {})
        offsets = segment.base_offset, segment.next_offset
        for abort in await self._consult(lambda each: each.aborts(*offsets)):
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

        clock = self._ports.clock
        following: Boundary | None = start
        while following is not None and following.position < size:
            started_ms = clock.monotonic_ms()
            following = await self._in_worker(partial(step, following))
            if took_ms := clock.monotonic_ms() - started_ms:
                await clock.sleep(REST_PER_WORK * took_ms)
                self._check()

    def _learn(self, source: SegmentToClean, batches: list[tuple[BatchHeader, memoryview]]) -> bool:
        for header, batch in batches:
            self._compaction.learn(source, header, batch)
            if self._compaction.is_full:
                return False
        return True

    def _copy(
        self,
        result: LogSegment,
        path: str,
        index_interval_bytes: int,
        source: SegmentToClean,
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

    async def _consult(self, read: Callable[[LogSegments], T]) -> T:
        result = await self._log.consult(read)
        self._check()
        return result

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
            raise _CleaningAborted
