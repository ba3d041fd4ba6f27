"""Which files have unsynced data. Like a page cache, this outlives the process that wrote them."""

import contextlib
import os
import struct
import threading

from tinybroker.errors import StartupError

_SLOT = struct.Struct("QQ")  # an inode, which a rename keeps, and its size at its last sync
_FREE = 0


class Unsynced:
    """Kept in a file beside a node's directory. Its threads may share it."""

    def __init__(self, directory: str) -> None:
        parent = os.path.dirname(directory)
        try:
            os.makedirs(parent, exist_ok=True)
            self._descriptor = os.open(_path(directory), os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            raise StartupError(f"cannot keep data in {parent!r}: {error.strerror}") from None
        self._lock = threading.Lock()
        content = os.pread(self._descriptor, os.fstat(self._descriptor).st_size, 0)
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
            os.pwrite(self._descriptor, _SLOT.pack(inode, size), slot * _SLOT.size)


def discard(directory: str) -> None:
    """From now on, all that is in a node's directory counts as synced."""
    with contextlib.suppress(OSError):
        os.remove(_path(directory))


def _path(directory: str) -> str:
    return f"{directory}.unsynced"
