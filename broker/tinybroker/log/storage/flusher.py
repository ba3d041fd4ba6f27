"""Making one log durable, off the loop."""

from collections.abc import Callable
from functools import partial
from typing import Protocol

from tinybroker.config.topic import TopicConfig
from tinybroker.log.storage.directory_io import DirectoryIO
from tinybroker.log.storage.files import METADATA_FILE, parent_of
from tinybroker.log.storage.off_loop import ChangeQueue
from tinybroker.log.storage.segments import LogSegments
from tinybroker.ports.disk import Disk
from tinybroker.ports.signal import Signal
from tinybroker_protocol.errors import KafkaError

NEVER_MS = 2**40
"""An interval of this length or more is one that never ends."""

_RETRY_MS = 1000


class FlushableLog(Protocol):
    """What a flusher sees of its `UnifiedLog`."""

    io: DirectoryIO
    path: str
    config: TopicConfig
    segments: LogSegments
    error: str | None
    log_end_offset: int
    flushed_offset: int
    truncations: int
    cuts_pending: int
    changes: ChangeQueue
    on_acknowledgeable: Callable[[], None] | None

    def check_usable(self) -> None: ...

    async def correct_checkpoint(self) -> None: ...

    def create_active_file(self) -> None: ...

    def mark_flushed(self, offset: int) -> None: ...


class Flusher:
    """Syncs one log's files, one flush at a time. Callers that arrive during it share the next."""

    __slots__ = (
        "_busy",
        "_finished",
        "_log",
        "_running",
        "_wanted_offset",
        "folder_is_new",
        "has_new_names",
        "held_offset",
        "small_files",
        "timer_is_set",
    )

    def __init__(self, log: FlushableLog) -> None:
        self._log = log
        self._busy = self._running = False
        self._finished = Signal(log.io.clock)
        self._wanted_offset = 0
        self.timer_is_set = False
        self.held_offset: int | None = None  # records from here on wait for a flush
        # What the next flush must sync besides the segments.
        self.small_files: dict[str, None] = {}
        self.has_new_names = self.folder_is_new = False

    async def flush(self) -> None:
        log = self._log
        target = log.log_end_offset
        if log.flushed_offset < target:
            await log.correct_checkpoint()
        log.check_usable()
        while log.flushed_offset < min(target, log.log_end_offset):
            if log.cuts_pending:
                await log.changes.passed()
            elif self._busy:
                await self._finished.until(lambda: not self._busy)
            else:
                await self._flush_once()
            log.check_usable()

    def start(self) -> None:
        """Flush all that has been appended, in the background."""
        self._wanted_offset = self._log.log_end_offset
        if not self._running:
            self._running = True
            self._log.io.tasks.spawn(self._run())

    def demand(self, offset: int) -> None:
        """The records from `offset` on must not be acknowledged before they are flushed."""
        if self.held_offset is None:
            self.held_offset = offset
        self.start()

    def set_timer(self, delay_ms: int) -> None:
        def due() -> None:
            self.timer_is_set = False
            self.start()

        self.timer_is_set = True
        self._log.io.tasks.later(delay_ms, due)

    async def _run(self) -> None:
        log = self._log
        while log.error is None and log.flushed_offset < min(
            self._wanted_offset, log.log_end_offset
        ):
            try:
                await self.flush()
            except KafkaError:
                if log.error is None:
                    await self._log.io.clock.sleep(_RETRY_MS)
        self._running = False

    async def _flush_once(self) -> None:
        log, io = self._log, self._log.io
        log.create_active_file()
        end_offset, truncations = log.log_end_offset, log.truncations
        segments = log.segments.all[log.segments.number_at(log.flushed_offset) :]
        files = [*(segment.path for segment in segments), *self.small_files]
        folders = [log.path] if self.has_new_names else []
        if self.folder_is_new:
            files.append(f"{log.path}/{METADATA_FILE}")
            folders.append(parent_of(log.path))
        before = self.small_files, self.has_new_names, self.folder_is_new
        self.small_files, self.has_new_names, self.folder_is_new = {}, False, False
        self._busy, synced = True, False
        try:
            await io.flush(partial(_sync, io.disk, files, folders))
            synced = True
        except _SyncFailed as failure:
            # The kernel may have dropped the pages, and a second fsync would not say so.
            raise io.refusal(failure.error, fatal=True) from None
        except OSError as error:
            if log.error is None and log.io is io:  # else the folder is gone on purpose
                raise io.refusal(error) from None
        finally:
            self._busy = False
            self._finished.notify()
            if not synced:
                self.small_files.update(before[0])
                self.has_new_names |= before[1]
                self.folder_is_new |= before[2]
        if log.truncations == truncations and log.error is None:
            log.mark_flushed(end_offset)
            self.release_held()

    def release_held(self) -> None:
        """Let the records that waited for a flush, and have had it, be acknowledged."""
        log = self._log
        if self.held_offset is None or self.held_offset >= log.flushed_offset:
            return
        self.held_offset = None
        if log.log_end_offset - log.flushed_offset >= log.config.flush_messages:
            self.demand(log.flushed_offset)
        if log.on_acknowledgeable is not None:
            log.on_acknowledgeable()


class _SyncFailed(Exception):
    def __init__(self, error: OSError) -> None:
        self.error = error


def sync_names(disk: Disk, folder: str) -> None:
    """Make a log's folder, and the names in it, durable. This blocks."""
    try:
        _sync(disk, [f"{folder}/{METADATA_FILE}"], [folder, parent_of(folder)])
    except _SyncFailed as failure:
        raise failure.error from None


def _sync(disk: Disk, files: list[str], folders: list[str]) -> None:
    for path in files:
        try:
            file = disk.open(path)
        except FileNotFoundError:  # retention, truncation or a newer snapshot took it meanwhile
            continue
        try:
            file.sync()
        except OSError as error:
            raise _SyncFailed(error) from None
        finally:
            file.close()
    for path in folders:
        disk.sync_dir(path)
