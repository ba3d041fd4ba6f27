"""Space that a node holds back, so that it can go on when its disk is full.

To start, to follow the metadata and to delete anything, a node has to write a little. So each data
directory has a file that only takes up room, and is cut shorter when such a write finds none.
"""

import errno
import logging
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from functools import partial
from random import Random
from threading import Lock
from typing import TypeVar

from tinybroker.config.topic_names import METADATA_TOPIC
from tinybroker.log.storage.files import normal_path
from tinybroker.ports import Ports
from tinybroker.ports.disk import Buffer, Disk, File

logger = logging.getLogger(__name__)

T = TypeVar("T")

RESERVE_FILE = "reserve"
RESERVE_BYTES = 1024 * 1024
_BYTES_PER_PARTITION = 1024  # for its records in the metadata, and its line in the checkpoint
_MOST_OF_A_VOLUME = 1 / 16
_BLOCK_BYTES = 4096
_REFILL_STEP_BYTES = 64 * 1024
_REFILL_INTERVAL_MS = 5000
_NO_SPACE = (errno.ENOSPC, errno.EDQUOT)

# The share of the reserve that each kind of file must leave for the kinds above it.
_NODE_FILES = 0.0  # the metadata log, and the files of the directory itself
_PARTITION_FILES = 0.25  # such as a log's start offset, which lets its segments go
_INTERNAL_RECORDS = 0.5  # without these, no group can read
_RECORDS = 1.0


class Reserve:
    """One directory's reserve. While it is `short`, records get no space that it needs back.

    Any thread may draw on it.
    """

    def __init__(self, disk: Disk, directory: str) -> None:
        self.directory = directory
        self.short = False
        self.wanted_bytes = RESERVE_BYTES
        self.lenders: list[Reserve] = []
        """Those that a directory may draw on to start, since a new one has no reserve yet."""
        self._disk = disk
        self._path = f"{directory}/{RESERVE_FILE}"
        self._lock = Lock()
        self._refused_bytes = 0  # the room that must be back before the disk counts as free

    def has_room(self, size: int = 0) -> bool:
        """Whether `size` bytes of records fit beside the whole reserve."""
        if not self.short:
            return True
        total, usable = self._disk.space(self.directory)
        lacking = max(self._full_size(total) - self._size(), 0)
        return not total or usable >= lacking + max(size, self._refused_bytes)

    def can_release(self, keep: float) -> bool:
        return keep < _RECORDS and self._size() > self._least(keep)

    def spend(self, work: Callable[[], T], size: int, keep: float) -> T:
        """Do work that needs about `size` bytes, drawing on all but the share `keep` if it must."""
        while True:
            try:
                return work()
            except OSError as error:
                if error.errno not in _NO_SPACE:
                    raise
                self.note_full(size)
                reserves = [self, *self.lenders] if keep == _NODE_FILES else [self]
                if not any(each._release(size + _BLOCK_BYTES, keep) for each in reserves):
                    raise
                size = 2 * size + _BLOCK_BYTES

    def note_full(self, size: int) -> None:
        self._refused_bytes = max(size, RESERVE_BYTES // 16)
        self.short = True

    def refill(self) -> None:
        """Take back as much as there is room for. This blocks."""
        with suppress(OSError), closing(self._disk.open(self._path, create=True)) as file:
            size = self._full_size(self._disk.space(self.directory)[0])
            if file.size() < size:
                filler = Random(0).randbytes(_REFILL_STEP_BYTES)  # zeros might be compressed away
                while self._grow(file, size, filler):
                    pass
                file.sync()
                self._disk.sync_dir(self.directory)
            with self._lock:
                if file.size() >= size and self.has_room():
                    self.short, self._refused_bytes = False, 0

    def make_room_to_start(self) -> None:
        """A full directory that has no reserve gives up some indexes, which can be rebuilt."""
        disk, needed = self._disk, RESERVE_BYTES // 16
        with suppress(OSError):
            total, usable = disk.space(self.directory)
            lacking = needed - usable - self._size()
            for path in self._indexes() if total and lacking > 0 else ():
                logger.warning("The disk is full, so %r is removed, and will be rebuilt", path)
                lacking -= max(disk.file_size(path), _BLOCK_BYTES)
                disk.remove(path)
                if lacking <= 0:
                    return

    def _indexes(self) -> Iterable[str]:
        for name in self._disk.list_dir(self.directory):
            if self._disk.is_dir(folder := f"{self.directory}/{name}"):
                names = self._disk.list_dir(folder)
                yield from (f"{folder}/{n}" for n in names if n.endswith((".index", ".timeindex")))

    def _grow(self, file: File, size: int, filler: bytes) -> bool:
        with self._lock:
            position = file.size()
            if position < size:
                file.write(position, [filler[: size - position]])
            return position < size

    def _release(self, size: int, keep: float) -> bool:
        if keep >= _RECORDS:
            return False
        with self._lock, suppress(OSError), closing(self._disk.open(self._path)) as file:
            if file.size() > (least := self._least(keep)):
                file.truncate(max(file.size() - size, least))
                return True
        return False

    def _least(self, keep: float) -> int:
        return int(keep * self._full_size(self._disk.space(self.directory)[0]))

    def _size(self) -> int:
        try:
            return self._disk.file_size(self._path)
        except FileNotFoundError:
            return 0

    def _full_size(self, volume_bytes: int) -> int:
        return min(self.wanted_bytes, int(volume_bytes * _MOST_OF_A_VOLUME))


class ReservingDisk:
    """A node's disk, on which whatever finds no room draws on its directory's `Reserve`."""

    def __init__(
        self, disk: Disk, directories: Iterable[str], is_internal: Callable[[str], bool]
    ) -> None:
        self._disk = disk
        self._is_internal = is_internal
        paths = dict.fromkeys(map(normal_path, directories))
        self._reserves = [Reserve(disk, path) for path in sorted(paths, key=len, reverse=True)]
        for reserve in self._reserves:
            reserve.lenders = [other for other in self._reserves if other is not reserve]
        self.exists, self.is_dir, self.list_dir = disk.exists, disk.is_dir, disk.list_dir
        self.remove, self.remove_tree, self.sync_dir = disk.remove, disk.remove_tree, disk.sync_dir
        self.link_target, self.file_stamp = disk.link_target, disk.file_stamp
        self.file_size, self.modified_ms = disk.file_size, disk.modified_ms
        self.space, self.lock, self.boot_id = disk.space, disk.lock, disk.boot_id

    def open(self, path: str, *, create: bool = False) -> File:
        reserve, keep = self._locate(path)
        if reserve is None:
            return self._disk.open(path, create=create)
        # A segment's file is made empty, and retention may need one before it can delete.
        opening = partial(self._disk.open, path, create=create)
        return _ReservingFile(reserve.spend(opening, 0, min(keep, _PARTITION_FILES)), reserve, keep)

    def make_dirs(self, path: str) -> None:
        reserve, keep = self._locate(f"{path}/any")
        making, keep = partial(self._disk.make_dirs, path), _INTERNAL_RECORDS if keep else keep
        return making() if reserve is None else reserve.spend(making, 0, keep)

    def rename(self, source: str, target: str) -> None:
        reserve, renaming = self._locate(target)[0], partial(self._disk.rename, source, target)
        return renaming() if reserve is None else reserve.spend(renaming, 0, _NODE_FILES)

    def has_room(self, folder: str) -> bool:
        """Whether a partition's folder takes more records, as far as is known."""
        for each in self._reserves:
            if each.short:
                reserve, keep = self._locate(f"{folder}/{0:020}.log")
                with suppress(OSError):
                    return reserve is None or reserve.has_room() or reserve.can_release(keep)
        return True

    def make_room_to_start(self) -> None:
        """Call this once the directories are locked, and before any log is read."""
        for reserve in self._reserves:
            reserve.make_room_to_start()

    async def keep_filled(self, ports: Ports, partition_count: Callable[[], int]) -> None:
        """Fill the reserves, and look after them from then on: no event says that room is back."""
        for reserve in self._reserves:
            reserve.short, reserve.lenders = True, []
        while True:
            wanted_bytes = RESERVE_BYTES + _BYTES_PER_PARTITION * partition_count()
            for reserve in self._reserves:
                if reserve.short or wanted_bytes > reserve.wanted_bytes * 5 // 4:
                    reserve.wanted_bytes = wanted_bytes
                    await ports.workers.run(reserve.refill)
            await ports.clock.sleep(_REFILL_INTERVAL_MS)

    def _locate(self, path: str) -> tuple[Reserve | None, float]:
        """The reserve for a file, and the share of it that the file must leave."""
        path = normal_path(path)
        for reserve in self._reserves:
            prefix = "" if reserve.directory == "." else reserve.directory.rstrip("/") + "/"
            if path.startswith(prefix):
                return reserve, self._share_to_keep(*os.path.split(path[len(prefix) :]))
        return None, _RECORDS

    def _share_to_keep(self, folder: str, name: str) -> float:
        topic = folder.rpartition("-")[0]
        if not folder or topic == METADATA_TOPIC:
            return _NODE_FILES
        if not name[:20].isdecimal():
            return _PARTITION_FILES
        return _INTERNAL_RECORDS if name.endswith(".log") and self._is_internal(topic) else _RECORDS


class _ReservingFile:
    __slots__ = (
        "_keep",
        "_reserve",
        "_write",
        "close",
        "read",
        "read_cached",
        "size",
        "sync",
        "truncate",
    )

    def __init__(self, file: File, reserve: Reserve, keep: float) -> None:
        self._reserve = reserve
        self._keep = keep
        self._write, self.read, self.size = file.write, file.read, file.size
        self.read_cached = file.read_cached
        self.truncate, self.sync, self.close = file.truncate, file.sync, file.close

    def write(self, position: int, buffers: Sequence[Buffer]) -> None:
        reserve = self._reserve
        if self._keep < _RECORDS:
            write = partial(self._write, position, buffers)
            return reserve.spend(write, sum(map(len, buffers)), self._keep)
        if reserve.short and not reserve.has_room(sum(map(len, buffers))):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        try:
            return self._write(position, buffers)
        except OSError as error:
            if error.errno in _NO_SPACE:
                reserve.note_full(sum(map(len, buffers)))
            raise
