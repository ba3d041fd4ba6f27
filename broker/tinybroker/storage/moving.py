"""Moving a log to another data directory while it is in use.

The copy is made under a name that recovery removes. It then gets its real name, with a marker
file inside, and only after that is the original deleted and the marker removed. So a crash leaves
one log, or two equal ones of which one has the marker.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial

from tinybroker.ports.disk import Disk
from tinybroker.storage.directory import Directory
from tinybroker.storage.files import read_file, sync_file, write_from
from tinybroker.storage.folders import INCOMING_FILE, METADATA_FILE
from tinybroker.storage.log import Log
from tinybroker.storage.recovery import START_FILE
from tinybroker.storage.segment import Segment
from tinybroker.storage.volume import Volume

_SLICE_BYTES = 4 * 1024 * 1024


class Move:
    def __init__(self, log: Log, source: Directory, target: Directory) -> None:
        self._log = log
        self._source = source
        self._target = target
        self._disk = target.volume.disk
        self._staging = target.trash_path()
        self._copied: dict[Segment, int] = {}

    async def run(self) -> None:
        """Raises `KafkaError`. The log does not change between the last slice and the switch."""
        try:
            with _blaming(self._target.volume):
                self._disk.make_dirs(self._staging)
            await self._copy_most()
            self._copy_rest()
        except BaseException:
            self._target.volume.discard(self._staging)
            raise
        self._switch()

    async def _copy_most(self) -> None:
        log, workers = self._log, self._target.volume.ports.workers
        truncations = log.truncations
        while True:
            log.check_usable()
            behind = [each for each in log.segments.all if self._copied.get(each, 0) < each.size]
            if sum(each.size - self._copied.get(each, 0) for each in behind) <= _SLICE_BYTES:
                return
            segment = behind[0]
            position = self._copied.get(segment, 0)
            read = partial(_read, self._disk, segment.path, position, _SLICE_BYTES)
            size = segment.size
            with _blaming(self._source.volume):
                data = (await workers.run(read))[: size - position]
            with _blaming(self._target.volume):
                await workers.run(partial(self._write, segment.path, position, data))
            # A file that is shorter than it should be is copied as it is.
            self._copied[segment] = min(position + _SLICE_BYTES, size)
            if log.truncations != truncations:
                truncations = log.truncations
                self._copied.clear()

    def _copy_rest(self) -> None:
        log, disk = self._log, self._disk
        log.create_active_file()
        log.save()
        segments = {segment.path: segment for segment in log.segments.all}
        first_snapshot = log.segments.snapshots.path(log.segments.all[0].base_offset)
        with _blaming(self._source.volume):
            names = disk.list_dir(log.path)
        for name in names:
            path = f"{log.path}/{name}"
            if path in segments:
                position, size = self._copied.get(segments[path], 0), segments[path].size
                if position < size or not size:
                    with _blaming(self._source.volume):
                        data = _read(disk, path, position, size - position)
                    with _blaming(self._target.volume):
                        self._write(path, position, data)
            elif not name.endswith((".cleaned", ".deleted")):
                with _blaming(self._source.volume):
                    data = read_file(disk, path) or b""
                with _blaming(self._target.volume):
                    can_be_rebuilt = (
                        name not in (METADATA_FILE, START_FILE) and path != first_snapshot
                    )
                    self._write(path, 0, data, sync=not can_be_rebuilt)
        with _blaming(self._target.volume):
            for name in disk.list_dir(self._staging):
                if name not in names:
                    disk.remove(f"{self._staging}/{name}")
            self._write(INCOMING_FILE, 0, b"")
            disk.sync_dir(self._staging)
            self._target.expect(log)

    def _switch(self) -> None:
        log, disk, source, target = self._log, self._disk, self._source, self._target
        path = target.free_path(log.topic, log.topic_id, log.index)
        with _blaming(target.volume, fatal=True):
            disk.rename(self._staging, path)
            disk.sync_dir(target.path)
        with _blaming(source.volume, fatal=True):
            source.remove_folder(log.path)
            disk.sync_dir(source.path)
        key = log.topic_id, log.index
        target.logs[key] = source.logs.pop(key)
        with _blaming(target.volume, fatal=True):
            disk.remove(f"{path}/{INCOMING_FILE}")
            disk.sync_dir(path)
            log.relocate(target.volume, target, path)

    def _write(self, original: str, position: int, data: bytes, *, sync: bool = True) -> None:
        path = f"{self._staging}/{original.rpartition('/')[2]}"
        write_from(self._disk, path, position, [data])
        if sync:
            sync_file(self._disk, path)


def _read(disk: Disk, path: str, position: int, size: int) -> bytes:
    try:
        with closing(disk.open(path)) as file:
            return file.read(position, size)
    except FileNotFoundError:  # the segment was deleted meanwhile, and so will its copy be
        return b""


@contextmanager
def _blaming(volume: Volume, *, fatal: bool = False) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise volume.refusal(error, fatal=fatal) from None
