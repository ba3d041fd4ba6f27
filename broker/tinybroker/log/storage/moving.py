"""Moving a log to another data directory while it is in use.

The copy is made under a name that recovery removes. It then gets its real name, with a marker
file inside, and only after that is the original deleted and the marker removed. So a crash leaves
one log, or two equal ones of which one has the marker.
"""

from contextlib import closing
from functools import partial

from tinybroker.log.storage import files
from tinybroker.log.storage.directory import LogDirectory
from tinybroker.log.storage.segment import LogSegment
from tinybroker.log.storage.unified_log import UnifiedLog
from tinybroker.ports.disk import Disk

_SLICE_BYTES = 4 * 1024 * 1024


class LogMove:
    """One move: most is copied in workers, and the last slice in the turn of the switch."""

    def __init__(self, log: UnifiedLog, source: LogDirectory, target: LogDirectory) -> None:
        self._log = log
        self._source = source
        self._target = target
        self._disk = target.io.disk
        self._staging = target.folders.trash_path()
        self._copied: dict[LogSegment, int] = {}

    async def run(self) -> None:
        """Raises `KafkaError`. The log does not change between the last slice and the switch."""
        try:
            with self._target.io.reporting_errors():
                self._disk.make_dirs(self._staging)
            await self._copy_most()
            self._copy_rest()
        except BaseException:
            self._target.io.discard(self._staging)
            raise
        self._switch()

    async def _copy_most(self) -> None:
        log, workers = self._log, self._target.io.ports.workers
        truncations = log.truncations
        while True:
            await log.changes.emptied()
            log.check_usable()
            if log.truncations != truncations:
                truncations = log.truncations
                self._copied.clear()
            behind = [each for each in log.segments.all if self._copied.get(each, 0) < each.size]
            if sum(each.size - self._copied.get(each, 0) for each in behind) <= _SLICE_BYTES:
                return
            segment = behind[0]
            position = self._copied.get(segment, 0)
            read = partial(_read, self._disk, segment.path, position, _SLICE_BYTES)
            size = segment.size
            with self._source.io.reporting_errors():
                data = (await workers.run(read))[: size - position]
            with self._target.io.reporting_errors():
                await workers.run(partial(self._write, segment.path, position, data))
            # A file that is shorter than it should be is copied as it is.
            self._copied[segment] = min(position + _SLICE_BYTES, size)

    def _copy_rest(self) -> None:
        log, disk = self._log, self._disk
        log.create_active_file()
        log.save()
        segments = {segment.path: segment for segment in log.segments.all}
        first_snapshot = log.segments.snapshots.path(log.segments.all[0].base_offset)
        with self._source.io.reporting_errors():
            names = disk.list_dir(log.path)
        for name in names:
            path = f"{log.path}/{name}"
            if path in segments:
                position, size = self._copied.get(segments[path], 0), segments[path].size
                if position < size or not size:
                    with self._source.io.reporting_errors():
                        data = _read(disk, path, position, size - position)
                    with self._target.io.reporting_errors():
                        self._write(path, position, data)
            elif not name.endswith((".cleaned", ".deleted")):
                with self._source.io.reporting_errors():
                    data = files.read_file(disk, path) or b""
                with self._target.io.reporting_errors():
                    can_be_rebuilt = (
                        name not in (files.METADATA_FILE, files.START_FILE, files.PURGED_FILE)
                        and path != first_snapshot
                    )
                    self._write(path, 0, data, sync=not can_be_rebuilt)
        with self._target.io.reporting_errors():
            for name in disk.list_dir(self._staging):
                if name not in names:
                    disk.remove(f"{self._staging}/{name}")
            self._write(files.INCOMING_FILE, 0, b"")
            disk.sync_dir(self._staging)
            self._target.expect(log)

    def _switch(self) -> None:
        log, disk, source, target = self._log, self._disk, self._source, self._target
        path = target.folders.free_path(log.topic, log.topic_id, log.partition)
        with target.io.reporting_errors(fatal=True):
            disk.rename(self._staging, path)
            disk.sync_dir(target.path)
        with source.io.reporting_errors(fatal=True):
            source.folders.remove(log.path)
            disk.sync_dir(source.path)
        key = log.topic_id, log.partition
        target.logs[key] = source.logs.pop(key)
        target.folders.count(path)
        with target.io.reporting_errors(fatal=True):
            disk.remove(f"{path}/{files.INCOMING_FILE}")
            disk.sync_dir(path)
            log.relocate(target.io, target, path)

    def _write(self, original: str, position: int, data: bytes, *, sync: bool = True) -> None:
        path = f"{self._staging}/{original.rpartition('/')[2]}"
        files.write_from(self._disk, path, position, [data])
        if sync:
            files.sync_file(self._disk, path)


def _read(disk: Disk, path: str, position: int, size: int) -> bytes:
    try:
        with closing(disk.open(path)) as file:
            return file.read(position, size)
    except FileNotFoundError:  # the segment was deleted meanwhile, and so will its copy be
        return b""
