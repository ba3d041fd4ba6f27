"""How work on a log's files gets off the event loop, which must never wait for a disk.

Changes of the files run one after another, in a `ChangeQueue`. A worker never touches the segments
that the loop uses: it gets a `SegmentsView`.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar, cast

from tinybroker.log.storage.directory_io import ColdRead, DirectoryIO, WorkerIO, unless_short
from tinybroker.log.storage.producer_state import ProducerStateManager
from tinybroker.log.storage.segment import LogSegment
from tinybroker.log.storage.segments import LogSegments
from tinybroker.ports.tasks import Tasks, fail
from tinybroker_protocol.errors import KafkaError

T = TypeVar("T")

_SCANNED_ON_THE_LOOP_BYTES = 1024 * 1024


class ChangeQueue:
    """One log's changes, in order. Each runs to its end, whatever becomes of its caller."""

    __slots__ = ("_last", "_tasks")

    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._last: asyncio.Task[None] | None = None

    @property
    def is_empty(self) -> bool:
        return self._last is None

    def add(self, change: Callable[[], Awaitable[None]]) -> "asyncio.Future[None]":
        """The future has the change's `KafkaError`. Nobody need wait for it."""
        outcome: asyncio.Future[None] = asyncio.get_running_loop().create_future()

        async def run(previous: "asyncio.Task[None] | None") -> None:
            try:
                if previous is not None:
                    await asyncio.wait([previous])
                await change()
                if not outcome.done():
                    outcome.set_result(None)
            except Exception as error:
                fail(outcome, error)
                if not isinstance(error, KafkaError):
                    raise
            finally:
                outcome.cancel()
                if self._last is task:
                    self._last = None

        task = self._last = self._tasks.spawn(run(self._last))
        return outcome

    async def emptied(self) -> None:
        while self._last is not None and not self._last.done():
            await asyncio.wait([self._last])

    async def passed(self) -> None:
        """Wait for the changes that have been added so far."""
        if self._last is not None:
            await asyncio.wait([self._last])


class _Copies:
    """Stands for a list of segments, and copies each when it is first used."""

    def __init__(self, originals: list[LogSegment], io: DirectoryIO) -> None:
        self._originals = list(originals)
        self._io = io
        self.made = {originals[-1]: originals[-1].copy(io)}  # only the last one changes

    def __len__(self) -> int:
        return len(self._originals)

    def __iter__(self) -> Iterator[LogSegment]:
        return map(self._copy_of, self._originals)

    def __getitem__(self, at: int | slice) -> Any:
        found = self._originals[at]
        return map(self._copy_of, found) if isinstance(found, list) else self._copy_of(found)

    def _copy_of(self, original: LogSegment) -> LogSegment:
        if original not in self.made:
            self.made[original] = original.copy(self._io)
        return self.made[original]


class SegmentsView(LogSegments):
    """A log's segments as they are now, for one worker at a time. It costs only what is read.

    What it finds holds only if no file was cut, replaced or removed meanwhile.
    """

    __slots__ = ("_copies", "_home", "_rebuilt")

    def __init__(self, io: DirectoryIO, segments: LogSegments) -> None:
        self._home, self.io, self.folder = io, WorkerIO(io), segments.folder
        self._copies = _Copies(segments.all, self.io)
        self._rebuilt: dict[LogSegment, ProducerStateManager] = {}
        self.all = cast(list[LogSegment], self._copies)
        self.snapshots = segments.snapshots.copy()

    def call(self, work: Callable[[LogSegments], T]) -> T:
        """Do the work here, and close the files. This blocks."""
        try:
            return work(self)
        finally:
            self.io.files.close_under(self.folder)

    async def teach(self, is_current: Callable[[], bool]) -> None:
        """Pass on what was loaded, checked and rebuilt, so that it is not done again."""
        for original, copy in self._copies.made.items():
            if copy not in self._rebuilt:
                if is_current():
                    original.learn_from(copy)
                continue
            while is_current() and not self._follow_on_the_loop(copy, original.size):
                await self._home.read(
                    partial(self.call, partial(self._follow, copy, original.size))
                )
            if is_current():
                original.take_over(copy)
                with unless_short():
                    original.save()

    def _follow_on_the_loop(self, copy: LogSegment, size: int) -> bool:
        """The last segment may have grown while it was rebuilt."""
        if 0 < size - copy.size <= _SCANNED_ON_THE_LOOP_BYTES:
            here = copy.copy(self._home)
            with suppress(ColdRead):
                self._scan_on(here, size, self._rebuilt[copy])
            copy.take_over(here)
        return copy.size >= size

    def _follow(self, copy: LogSegment, size: int, _: LogSegments) -> None:
        self._scan_on(copy, size, self._rebuilt[copy])

    def _rebuild(self, segment: LogSegment, file_size: int) -> None:
        """In memory only: the files are the loop's to write."""
        self._rebuilt[segment] = self._describe_anew(segment, file_size)
