"""Making one log durable, off the loop."""

from functools import partial
from typing import TYPE_CHECKING

from tinybroker.ports.disk import Disk
from tinybroker.ports.signal import Signal
from tinybroker.storage.files import parent_of
from tinybroker.storage.folders import METADATA_FILE
from tinybroker_protocol.errors import KafkaError

if TYPE_CHECKING:
    from tinybroker.storage.log import Log

NEVER_MS = 2**40
"""An interval of this length or more is one that never ends."""

_RETRY_MS = 1000


class Flusher:
    """One flush at a time. Callers that arrive during it share the next."""

    __slots__ = (
        "_busy",
        "_finished",
        "_log",
        "_running",
        "_wanted_offset",
        "folder_is_new",
        "has_new_names",
        "small_files",
        "timer_is_set",
        "unsettled_offset",
    )

    def __init__(self, log: "Log") -> None:
        self._log = log
        self._busy = self._running = False
        self._finished = Signal(log.volume.clock)
        self._wanted_offset = 0
        self.timer_is_set = False
        self.unsettled_offset: int | None = None
        # What the next flush must sync besides the segments.
        self.small_files: dict[str, None] = {}
        self.has_new_names = self.folder_is_new = False

    async def flush(self) -> None:
        log = self._log
        target = log.log_end_offset
        log.check_usable()
        while log.flushed_offset < min(target, log.log_end_offset):
            if self._busy:
                await self._finished.until(lambda: not self._busy)
            else:
                await self._flush_once()
            log.check_usable()

    def sync_names(self) -> None:
        """Make the log's directory, and the names in it, durable now. This blocks."""
        path = self._log.path
        try:
            _sync(self._log.volume.disk, [f"{path}/{METADATA_FILE}"], [path, parent_of(path)])
        except _SyncFailed as failure:
            raise self._log.volume.refusal(failure.error, fatal=True) from None

    def start(self) -> None:
        """Flush all that has been appended, in the background."""
        self._wanted_offset = self._log.log_end_offset
        if not self._running:
            self._running = True
            self._log.volume.tasks.spawn(self._run())

    def demand(self, offset: int) -> None:
        """The records from `offset` on must not be acknowledged before they are flushed."""
        if self.unsettled_offset is None:
            self.unsettled_offset = offset
        self.start()

    def set_timer(self, delay_ms: int) -> None:
        def due() -> None:
            self.timer_is_set = False
            self.start()

        self.timer_is_set = True
        self._log.volume.tasks.later(delay_ms, due)

    async def _run(self) -> None:
        log = self._log
        while log.error is None and log.flushed_offset < min(
            self._wanted_offset, log.log_end_offset
        ):
            try:
                await self.flush()
            except KafkaError:
                if log.error is None:
                    await self._log.volume.clock.sleep(_RETRY_MS)
        self._running = False

    async def _flush_once(self) -> None:
        log, volume = self._log, self._log.volume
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
            with volume.ports.timing("log_fsync"):
                await volume.ports.workers.run(partial(_sync, volume.disk, files, folders))
            synced = True
        except _SyncFailed as failure:
            # The kernel may have dropped the pages, and a second fsync would not say so.
            raise volume.refusal(failure.error, fatal=True) from None
        except OSError as error:
            if log.error is None and log.volume is volume:  # else the folder is gone on purpose
                raise volume.refusal(error) from None
        finally:
            self._busy = False
            self._finished.notify()
            if not synced:
                self.small_files.update(before[0])
                self.has_new_names |= before[1]
                self.folder_is_new |= before[2]
        if log.truncations == truncations and log.error is None:
            log.mark_flushed(end_offset)
            self.settle()

    def settle(self) -> None:
        log = self._log
        if self.unsettled_offset is None or self.unsettled_offset >= log.flushed_offset:
            return
        self.unsettled_offset = None
        if log.log_end_offset - log.flushed_offset >= log.config.flush_messages:
            self.demand(log.flushed_offset)
        if log.on_settled is not None:
            log.on_settled()


class _SyncFailed(Exception):
    def __init__(self, error: OSError) -> None:
        self.error = error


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
