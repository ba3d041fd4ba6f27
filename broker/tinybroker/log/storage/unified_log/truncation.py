"""Cutting off the end of a log, or all of it, where it differs from its leader's."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from tinybroker.log.storage import files
from tinybroker.log.storage.flusher import sync_names
from tinybroker.log.storage.leader_epoch_cache import LeaderEpochCache
from tinybroker.log.storage.off_loop import SegmentsView
from tinybroker.log.storage.producer_state import ProducerStateManager
from tinybroker.log.storage.scanning import Damage
from tinybroker.log.storage.segment import LogSegment
from tinybroker.log.storage.segments import LogSegments, Unrecoverable
from tinybroker.log.storage.unified_log.base import BaseLog
from tinybroker.ports.disk import Buffer
from tinybroker_protocol.records import (
    iter_batches,
)


class TruncatableLog(BaseLog):
    """A cut lowers the checkpoint first, so that no crash leaves one that claims too much."""

    def truncate_to(self, offset: int) -> "asyncio.Future[None]":
        """Durably drop every batch that has `offset` or a higher one."""
        return self._cut(partial(self._truncate_to, offset))

    def restart_at(self, offset: int) -> "asyncio.Future[None]":
        """Durably drop everything, and go on from `offset`."""
        return self._cut(partial(self._restart_at, offset))

    def restart_now_at(self, offset: int) -> None:
        """The same for recovery, which may block. Raises `OSError`."""
        self._lower_offsets(self.log_end_offset)
        self._create_active_file()
        self._lower_offsets(0)
        self._parent.lower_checkpoint_now(self)
        self._begin_cut(0)
        self._remove_everything(offset, self.segments)
        self._begin_anew(offset)
        sync_names(self.io.disk, self.path)
        self.flushed_offset = offset

    def rebase_for(self, records: Buffer) -> "asyncio.Future[None] | None":
        """If the log is empty and their first batch begins below its start, make way for that."""
        if self.log_start_offset == self.log_end_offset:
            for first, _ in iter_batches(records):
                if first.base_offset != self._active.base_offset and self._is_straddled_by(first):
                    return self._cut(partial(self._rebase, first.base_offset))
                break
        return None

    def _cut(self, work: Callable[[], Awaitable[None]]) -> "asyncio.Future[None]":
        async def cut() -> None:
            try:
                with self._reporting():
                    await work()
            finally:
                self._cut_offset = None
                self.cuts_pending -= 1
                self.truncations += 1

        self.cuts_pending += 1
        self.truncations += 1
        self._replacements += 1
        return self.changes.add(cut)

    async def _truncate_to(self, offset: int) -> None:
        if offset >= self.log_end_offset:
            self.epoch_cache.cut_from(self.log_end_offset)
            return
        segments, number = self.segments, self.segments.number_at(offset)
        view = SegmentsView(self.io, segments)
        end = await self._in_worker(
            partial(view.call, lambda each: each.indexed(each.all[number]).find(offset))
        )
        if min(offset, end.offset) < self.log_start_offset:
            await self._restart_at(min(offset, self.log_start_offset))
            return
        await self._prepare_cut(end.offset)
        interval, high_watermark = self.config.index_interval_bytes, self.checkpoint_entry[1]

        def cut(each: LogSegments) -> tuple[LogSegment, ProducerStateManager]:
            files.remove_file(self.io.disk, f"{self.path}/{files.EPOCHS_FILE}")
            try:
                return each.cut(number, end, interval), each.producers_at(
                    end.offset, high_watermark
                )
            except Damage as damage:
                raise Unrecoverable(str(damage)) from None

        for segment in segments.all[number:]:
            segment.close_files()
        last, self.producer_state = await self._in_worker(partial(view.call, cut), fatal=True)
        segments.all[number:] = [last.copy(self.io)]
        segments.snapshots = view.snapshots
        self._activate(segments.all[-1])
        self._lower_offsets(end.offset)
        self.log_end_offset = end.offset
        self.epoch_cache.cut_from(end.offset)
        self._save()

    async def _restart_at(self, offset: int) -> None:
        await self._create_files()
        await self._prepare_cut(0)
        view = SegmentsView(self.io, self.segments)
        for segment in self.segments.all:
            segment.close_files()
        await self._in_worker(
            partial(view.call, partial(self._remove_everything, offset)), fatal=True
        )
        self._begin_anew(offset)
        await self._in_worker(partial(sync_names, self.io.disk, self.path), fatal=True)
        self.flushed_offset = offset

    async def _rebase(self, base_offset: int) -> None:
        """Let an empty log take a batch that begins below its start."""
        start_offset = self.log_start_offset
        await self._restart_at(base_offset)
        try:
            await self._write_start(start_offset)
        except OSError:
            await self._restart_at(start_offset)
            raise
        self.log_start_offset = self.log_end_offset = self.high_watermark = start_offset

    async def _prepare_cut(self, offset: int) -> None:
        """What can fail for want of space, done while the log is still whole."""
        self._cut_offset = offset
        await self._parent.lower_checkpoint(self)
        self.check_usable()
        self._begin_cut(offset)

    def _begin_cut(self, offset: int) -> None:
        if self.purged_offset > offset:
            self._write_purged(offset)
        self.epoch_cache.saved = False
        if (self._flusher.held_offset or 0) >= offset:
            self._flusher.held_offset = None

    def _lower_offsets(self, offset: int) -> None:
        self.flushed_offset = min(self.flushed_offset, offset)
        self.high_watermark = min(self.high_watermark, offset)
        self.cleaned_offset = min(self.cleaned_offset, offset)

    def _remove_everything(self, new_start_offset: int, segments: LogSegments) -> None:
        """This blocks."""
        disk = self.io.disk
        files.remove_file(disk, f"{self.path}/{files.EPOCHS_FILE}")
        segments.remove_all()
        if new_start_offset < self.log_start_offset:
            files.remove_file(disk, f"{self.path}/{files.START_FILE}")
        disk.sync_dir(self.path)

    def _begin_anew(self, offset: int) -> None:
        self._lower_offsets(0)
        self.producer_state, self.epoch_cache = ProducerStateManager(), LeaderEpochCache()
        self.log_start_offset = self.log_end_offset = self.high_watermark = offset
        self.segments.all = [LogSegment(self.io, self.path, offset)]
        self.segments.snapshots.offsets = []
        self._activate(self.segments.all[0])
        self._has_active_file = False
        self._create_active_file()
