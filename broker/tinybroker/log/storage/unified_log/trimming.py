"""Removing old records: moving the start of a log, and swapping in what compaction has made."""

import asyncio
from functools import partial

from tinybroker.log.storage.directory_io import is_shortage, unless_short
from tinybroker.log.storage.off_loop import SegmentsView
from tinybroker.log.storage.recovery import complete_swap, swap_path
from tinybroker.log.storage.segment import LogSegment
from tinybroker.log.storage.unified_log.base import BaseLog
from tinybroker_protocol.errors import ErrorCode, KafkaError


class TrimmableLog(BaseLog):
    """Only committed records are removed, and appends go on meanwhile."""

    @property
    def coming_start_offset(self) -> int:
        """The start offset, once what has been asked for is durable."""
        return max(self.log_start_offset, self._coming_start[0] if self._coming_start else 0)

    def advance_start(self, offset: int) -> "asyncio.Future[None]":
        """Durably hide everything below `offset`, and delete the segments that hold no more.

        Appends and reads go on meanwhile. On a full disk, whole segments go even so. Callers may
        share the future, so they await it through `shielded`.
        """
        if self._coming_start is not None and offset <= self._coming_start[0]:
            return self._coming_start[1]

        async def advance() -> None:
            try:
                latest = self.coming_start_offset  # one write serves all that wait behind it
                shared = latest <= self.high_watermark and not self.cuts_pending
                with self._reporting():
                    await self._advance_start(max(offset, latest) if shared else offset)
            finally:
                if self._coming_start is coming:
                    self._coming_start = None

        coming = self._coming_start = offset, self.changes.add(advance)
        return coming[1]

    async def swap(self, group: list[LogSegment], result: LogSegment, path: str) -> None:
        """Put a synced file in the place of the segments that it was made from, in a `change`."""
        io, disk, segments = self.io, self.io.disk, self.segments
        number = segments.number_at(result.base_offset)
        end_offset = segments.all[number + len(group)].base_offset
        await self._remove_snapshots(result.base_offset + 1, end_offset - 1)
        disk.rename(path, swap_path(self.path, result.base_offset, end_offset))
        await self._in_worker(partial(disk.sync_dir, self.path), fatal=True)
        view = SegmentsView(io, segments)
        self._replacements += 1
        self.is_swapping = True
        try:
            with io.files.withholding(path for each in group for path in each.paths):
                complete = partial(complete_swap, number=number, count=len(group))
                await self._in_worker(partial(view.call, complete), fatal=True)
        finally:
            self.is_swapping = False
        segments.all[number : number + len(group)] = [result]
        with unless_short():
            result.save()

    async def _advance_start(self, offset: int) -> None:
        if offset <= self.log_start_offset:
            return
        if offset > self.high_watermark:
            message = f"Offset {offset} is above the high watermark, {self.high_watermark}"
            raise KafkaError(ErrorCode.OFFSET_OUT_OF_RANGE, message)
        try:
            await self._write_start(offset)
        except OSError as error:
            if not is_shortage(error):
                raise
            self._roll_at(offset)
            if not (count := self.segments.number_at(offset)):
                raise
            await self._drop_below(self.segments.all[count].base_offset)  # which makes room
            await self._in_worker(partial(self.io.disk.sync_dir, self.path))
            if offset > self.log_start_offset:
                await self._write_start(offset)
        self._roll_at(offset)
        await self._drop_below(offset)

    def _roll_at(self, offset: int) -> None:
        if offset == self.log_end_offset:
            with unless_short():
                self._roll(keeps_segment=False)

    async def _drop_below(self, offset: int) -> None:
        segments = self.segments
        count, view = segments.number_at(offset), SegmentsView(self.io, segments)
        self._move_start(max(offset, self.log_start_offset))
        if count:
            self._replacements += 1
            await self._in_worker(partial(view.call, lambda each: each.remove_first(count)))
            segments.snapshots.forget(
                segments.snapshots.only(0, view.all[count].base_offset - 1).offsets
            )

    def _move_start(self, offset: int) -> None:
        segments, count = self.segments, self.segments.number_at(offset)
        self.log_start_offset = offset
        self.high_watermark = max(self.high_watermark, offset)
        self.epoch_cache.cut_before(offset)
        for segment in segments.all[:count]:
            segment.close_files()
        del segments.all[:count]
        if self.on_start_moved is not None:
            self.on_start_moved()
