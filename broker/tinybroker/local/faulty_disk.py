"""A disk port on real files that can fill up and lose its power."""

import contextlib
import errno
import os
import struct
import threading
from collections.abc import Iterator, Sequence

from tinybroker.errors import StartupError
from tinybroker.local.conditions import FaultState
from tinybroker.ports.disk import Buffer
from tinybroker.ports.native import files
from tinybroker.ports.os_disk import OsDisk, OsFile
from tinybroker.server.node.membership.identity import METADATA_DIRECTORY

_SLOT = struct.Struct("QQ")  # an inode, which a rename keeps, and its size at its last sync
_FREE = 0


class FaultyDisk(OsDisk):
    """The real disk. It refuses to grow a file while full, and notes what is not yet synced."""

    def __init__(self, faults: FaultState, directory: str, *, durable: bool) -> None:
        super().__init__(durable=durable)
        self._faults = faults
        self._directory = directory
        self._unsynced = _UnsyncedFiles(directory)
        self._given_boot_id = faults.conditions.boot_id

    def close(self) -> None:
        self._unsynced.close()

    def open(self, path: str, *, create: bool = False) -> OsFile:
        # The metadata log is as if on a volume of its own: a node cannot run without it.
        fills = METADATA_DIRECTORY not in os.path.relpath(path, self._directory)
        descriptor = files.open_file(path, create=create)
        return _FaultyFile(
            descriptor, self._durable, self._unsynced, self._faults if fills else None
        )

    def rename(self, source: str, target: str) -> None:
        if os.path.isfile(files.full_path(target)):
            self._forget(target)
        super().rename(source, target)

    def remove(self, path: str) -> None:
        self._forget(path)
        super().remove(path)

    def remove_tree(self, path: str) -> None:
        for file in _files(path):
            self._forget(file)
        super().remove_tree(path)

    def space(self, path: str) -> tuple[int, int]:
        total, usable = super().space(path)
        return total, 0 if self._faults.conditions.disk_full else usable

    def boot_id(self) -> str:
        boot_id = super().boot_id() or self._given_boot_id
        with contextlib.suppress(FileNotFoundError), open(_boot_path(self._directory)) as file:
            return boot_id and f"{boot_id}+{file.read()}"
        return boot_id

    def _forget(self, path: str) -> None:
        self._unsynced.clear(_inode(os.stat(files.full_path(path))))


class _FaultyFile(OsFile):
    __slots__ = ("_faults", "_inode", "_unsynced")

    def __init__(
        self, descriptor: int, durable: bool, unsynced: "_UnsyncedFiles", faults: FaultState | None
    ) -> None:
        super().__init__(descriptor, durable)
        self._inode = _inode(os.fstat(descriptor))
        self._unsynced = unsynced
        self._faults = faults

    def write(self, position: int, buffers: Sequence[Buffer]) -> None:
        full = self._faults is not None and self._faults.conditions.disk_full
        if full and position + sum(map(len, buffers)) > self.size():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if self._unsynced.synced_size(self._inode) is None:
            self._unsynced.mark(self._inode, self.size())
        super().write(position, buffers)

    def truncate(self, size: int) -> None:
        super().truncate(size)
        if (self._unsynced.synced_size(self._inode) or 0) > size:
            self._unsynced.mark(self._inode, size)

    def sync(self) -> None:
        self._unsynced.clear(self._inode)
        super().sync()


def cut_power(directory: str) -> None:
    """Take what was appended to each file of a dead node since its last sync. Names survive."""
    with contextlib.closing(_UnsyncedFiles(directory)) as unsynced:
        for path in _files(directory):
            status = os.stat(path)
            size = unsynced.synced_size(_inode(status))
            if size is not None and size < status.st_size:
                os.truncate(path, size)
                os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    forget_unsynced(directory)
    with open(_boot_path(directory), "w") as file:
        file.write(os.urandom(8).hex())


def _inode(status: os.stat_result) -> int:
    """In 64 bits. ReFS has 128: the folder's number, and the file's."""
    folder, file = divmod(status.st_ino, 2**64)
    return (folder << 32 ^ file) % 2**64


def _boot_path(directory: str) -> str:
    return f"{directory}.boot"


def _files(directory: str) -> Iterator[str]:
    for parent, _, names in os.walk(files.full_path(directory)):
        for name in names:
            yield os.path.join(parent, name)


class _UnsyncedFiles:
    """Which files have unsynced data. A node's threads may share it.

    It is kept in a file beside the node's directory, so like a page cache it outlives the process.
    """

    def __init__(self, directory: str) -> None:
        parent = os.path.dirname(directory)
        try:
            os.makedirs(parent, exist_ok=True)
            self._descriptor = files.open_file(_unsynced_path(directory), create=True)
        except OSError as error:
            raise StartupError(f"cannot keep data in {parent!r}: {error.strerror}") from None
        self._lock = threading.Lock()
        content = files.pread(self._descriptor, os.fstat(self._descriptor).st_size, 0)
        slots = list(enumerate(_SLOT.iter_unpack(content)))
        self._entries = {inode: (slot, size) for slot, (inode, size) in slots if inode != _FREE}
        self._free = [slot for slot, (inode, _) in slots if inode == _FREE]

    def synced_size(self, inode: int) -> int | None:
        """None if all of the file is synced."""
        entry = self._entries.get(inode)
        return None if entry is None else entry[1]

    def mark(self, inode: int, synced_size: int) -> None:
        with self._lock:
            if inode in self._entries:
                slot = self._entries[inode][0]
            else:
                slot = self._free.pop() if self._free else len(self._entries)
            self._entries[inode] = (slot, synced_size)
            self._store(slot, inode, synced_size)

    def clear(self, inode: int) -> None:
        with self._lock:
            if entry := self._entries.pop(inode, None):
                self._free.append(entry[0])
                self._store(entry[0], _FREE, 0)

    def close(self) -> None:
        with self._lock:
            descriptor, self._descriptor = self._descriptor, -1
            if descriptor >= 0:
                os.close(descriptor)

    def _store(self, slot: int, inode: int, size: int) -> None:
        if self._descriptor >= 0:
            # On a disk that is really full, the file counts as synced and the node goes on.
            with contextlib.suppress(OSError):
                files.pwrite(self._descriptor, _SLOT.pack(inode, size), slot * _SLOT.size)


def forget_unsynced(directory: str) -> None:
    """From now on, all that is in a node's directory counts as synced."""
    with contextlib.suppress(OSError):
        os.remove(_unsynced_path(directory))


def _unsynced_path(directory: str) -> str:
    return f"{directory}.unsynced"
