"""Reading a log: from memory on the loop, and from the disk in a worker."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from tinybroker.log.storage.directory_io import ColdRead
from tinybroker.log.storage.off_loop import SegmentsView
from tinybroker.log.storage.segments import LogSegments, TimedOffset
from tinybroker.log.storage.unified_log.base import BaseLog, guarded
from tinybroker.ports.disk import Buffer
from tinybroker_protocol.errors import ErrorCode, KafkaError

T = TypeVar("T")


class _Replaced(Exception):
    """Files that a worker was reading have been cut, replaced or removed."""


class ReadableLog(BaseLog):
    """A read that would wait for the disk raises `ColdRead`, and is repeated through `consult`."""

    def read(
        self, offset: int, max_bytes: int, end_offset: int | None = None, at_least_one: bool = True
    ) -> Buffer:
        return self.read_span(offset, max_bytes, end_offset, at_least_one)[0]

    @guarded
    def read_span(
        self, offset: int, max_bytes: int, end_offset: int | None = None, at_least_one: bool = True
    ) -> tuple[Buffer, int]:
        """Whole batches of one segment, all below `end_offset`, and the offset after them."""
        if not self.log_start_offset <= offset <= self.log_end_offset:
            raise self._out_of_range(offset)
        if end_offset is None:
            end_offset = self.log_end_offset
        if offset >= end_offset:
            return b"", offset
        return self.segments.read_span(offset, max_bytes, end_offset, at_least_one)

    @guarded
    def bytes_between(self, offset: int, end_offset: int, enough: int = 1 << 62) -> int:
        """The count may stop once it has reached `enough`."""
        if offset >= end_offset:
            return 0
        return self.segments.bytes_between(offset, end_offset, enough)

    @guarded
    def aborted_transactions(self, start_offset: int, end_offset: int) -> list[tuple[int, int]]:
        """The producer id and first offset of each aborted transaction that overlaps the range."""
        if start_offset >= self._active.base_offset and not self._active.has_aborts:
            return []
        aborts = self.segments.aborts(start_offset, end_offset)
        return [(abort.producer_id, abort.first_offset) for abort in aborts]

    async def offset_for_time(self, timestamp: int) -> TimedOffset | None:
        return await self.consult(
            lambda each: each.offset_for_time(self.log_start_offset, timestamp)
        )

    async def max_timestamp(self) -> TimedOffset | None:
        return await self.consult(lambda each: each.max_timestamp(self.log_start_offset))

    async def read_anyhow(self, offset: int, max_bytes: int) -> Buffer:
        """As `read`, from the disk if need be."""
        with suppress(ColdRead):
            return self.read(offset, max_bytes)
        end_offset = self.log_end_offset
        data, _ = await self.consult(
            lambda each: each.read_span(offset, max_bytes, end_offset, True)
        )
        if offset < self.log_start_offset:
            raise self._out_of_range(offset)
        return data

    async def consult(self, read: Callable[[LogSegments], T]) -> T:
        """Read the segments: here if all that it takes is in memory, and otherwise in a worker.

        `read` may be called several times. Its result is of the files as they are on return.
        """
        with self._reporting():
            with suppress(ColdRead):
                if not self.cuts_pending:
                    return read(self.segments)
            self._cold_reads = self._cold_reads or asyncio.Lock()
            async with self._cold_reads:  # so that a segment is not rebuilt for each reader
                while True:
                    while self.cuts_pending or self.is_swapping:
                        await self.changes.passed()
                    with suppress(_Replaced):
                        return await self._read_in_worker(read)

    async def _read_in_worker(self, read: Callable[[LogSegments], T]) -> T:
        self.check_usable()
        view, replacements = SegmentsView(self.io, self.segments), self._replacements

        def is_current() -> bool:
            return replacements == self._replacements and self.error is None

        try:
            result = await self.io.read(partial(view.call, read))
            await view.teach(is_current)
        except Exception:
            if is_current():
                raise
        if not is_current():
            raise _Replaced
        return result

    def _out_of_range(self, offset: int) -> KafkaError:
        return KafkaError(
            ErrorCode.OFFSET_OUT_OF_RANGE,
            f"Offset {offset} is not in the log, which runs from {self.log_start_offset} "
            f"to {self.log_end_offset}",
        )
