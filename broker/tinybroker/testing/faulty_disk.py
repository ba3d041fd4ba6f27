"""A disk port on real files that can fill up and lose its power."""

import contextlib
import errno
import os
from collections.abc import Iterator, Sequence

from tinybroker.node.membership.membership import METADATA_DIRECTORY
from tinybroker.ports.disk import Buffer
from tinybroker.ports.os_disk import OsDisk, OsFile
from tinybroker.testing import unsynced
from tinybroker.testing.machine import Machine
from tinybroker.testing.unsynced import Unsynced


class FaultyDisk(OsDisk):
    def __init__(self, machine: Machine, directory: str, *, durable: bool) -> None:
        super().__init__(durable=durable)
        self._machine = machine
        self._directory = directory
        self._unsynced = Unsynced(directory)

    def close(self) -> None:
        self._unsynced.close()

    def open(self, path: str, *, create: bool = False) -> OsFile:
        # The metadata log is as if on a volume of its own: a node cannot run without it.
        fills = METADATA_DIRECTORY not in os.path.relpath(path, self._directory)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT if create else os.O_RDWR, 0o666)
        return _File(descriptor, self._durable, self._unsynced, self._machine if fills else None)

    def rename(self, source: str, target: str) -> None:
        if os.path.isfile(target):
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
        return total, 0 if self._machine.conditions.disk_full else usable

    def boot_id(self) -> str:
        with contextlib.suppress(FileNotFoundError), open(_boot_path(self._directory)) as file:
            return f"{super().boot_id()}+{file.read()}"
        return super().boot_id()

    def _forget(self, path: str) -> None:
        self._unsynced.clear(os.stat(path).st_ino)


class _File(OsFile):
    __slots__ = ("_inode", "_machine", "_unsynced")

    def __init__(
        self, descriptor: int, durable: bool, ledger: Unsynced, machine: Machine | None
    ) -> None:
        super().__init__(descriptor, durable)
        self._inode = os.fstat(descriptor).st_ino
        self._unsynced = ledger
        self._machine = machine

    def write(self, position: int, buffers: Sequence[Buffer]) -> None:
        full = self._machine is not None and self._machine.conditions.disk_full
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
    with contextlib.closing(Unsynced(directory)) as ledger:
        for path in _files(directory):
            status = os.stat(path)
            size = ledger.synced_size(status.st_ino)
            if size is not None and size < status.st_size:
                os.truncate(path, size)
                os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    unsynced.discard(directory)
    with open(_boot_path(directory), "w") as file:
        file.write(os.urandom(8).hex())


def _boot_path(directory: str) -> str:
    return f"{directory}.boot"


def _files(directory: str) -> Iterator[str]:
    for parent, _, names in os.walk(directory):
        for name in names:
            yield os.path.join(parent, name)
