"""The disk port on the operating system's files."""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import cast

from tinybroker import forks
from tinybroker.ports.disk import Buffer
from tinybroker.ports.native import files, machine
from tinybroker.real_time import monotonic

_MAX_BUFFERS_PER_WRITE = 1024
# What was written so lately is taken to be in the page cache, without asking.
_RECENT_S = 1.0
_RECENT_BYTES = 16 * 1024 * 1024


def read_without_waiting(descriptor: int, buffer: bytearray, position: int) -> int:
    """Fill the buffer as far as the page cache has the bytes, and return their count.

    It is -1 if it has none, if the system cannot say, or on a fault, which a usual read then meets.
    """
    return files.page_cache_reader()(descriptor, buffer, position)


class OsFile:
    __slots__ = ("_descriptor", "_durable", "_recent_from", "_recent_until_s")

    def __init__(self, descriptor: int, durable: bool) -> None:
        self._descriptor = descriptor
        self._durable = durable
        self._recent_from, self._recent_until_s = 0, 0.0

    def read(self, position: int, size: int) -> bytes:
        return files.pread(self._descriptor, size, position)

    def read_cached(self, position: int, size: int) -> bytes | None:
        if position >= self._recent_from and monotonic() < self._recent_until_s:
            return files.pread(self._descriptor, size, position)
        data = bytearray(size)
        count = read_without_waiting(self._descriptor, data, position) if size else 0
        if count < size:
            if count < 0 or position + count < self.size():
                return None
            del data[count:]
        return cast(bytes, data)  # nobody changes it, and a copy would cost as much as the read

    def write(self, position: int, buffers: Sequence[Buffer]) -> None:
        now_s = monotonic()
        if now_s >= self._recent_until_s or position - self._recent_from > _RECENT_BYTES:
            self._recent_from, self._recent_until_s = position, now_s + _RECENT_S
        written = files.pwritev(self._descriptor, buffers[:_MAX_BUFFERS_PER_WRITE], position)
        if written == sum(map(len, buffers)):
            return
        whole = memoryview(b"".join(buffers))
        while written < len(whole):
            written += files.pwrite(self._descriptor, whole[written:], position + written)

    def size(self) -> int:
        return os.fstat(self._descriptor).st_size

    def truncate(self, size: int) -> None:
        files.truncate(self._descriptor, size)

    def sync(self) -> None:
        if self._durable:
            files.sync(self._descriptor)

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)


class _LockFile(OsFile):
    """A lock that ends when this process closes it, whatever children it has forked."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor, durable=False)
        forks.keep_from_children(self)

    def fileno(self) -> int:
        return self._descriptor

    def close(self) -> None:
        if self._descriptor >= 0:
            with suppress(OSError):
                files.unlock(self._descriptor)
        super().close()


class OsDisk:
    """With `durable=False` nothing is synced, which suits data that is thrown away anyway."""

    def __init__(self, *, durable: bool = True) -> None:
        self._durable = durable

    def open(self, path: str, *, create: bool = False) -> OsFile:
        return OsFile(files.open_file(path, create=create), self._durable)

    def exists(self, path: str) -> bool:
        return os.path.exists(files.full_path(path))

    def is_dir(self, path: str) -> bool:
        return os.path.isdir(files.full_path(path))

    def link_target(self, path: str) -> str | None:
        return os.path.realpath(path) if files.is_link(path) else None

    def list_dir(self, path: str) -> list[str]:
        return sorted(os.listdir(files.full_path(path)))

    def make_dirs(self, path: str) -> None:
        os.makedirs(files.full_path(path), exist_ok=True)

    def rename(self, source: str, target: str) -> None:
        files.replace(source, target)

    def remove(self, path: str) -> None:
        files.remove(path)

    def remove_tree(self, path: str) -> None:
        files.remove_tree(path)

    def sync_dir(self, path: str) -> None:
        if self._durable:
            files.sync_dir(path)

    def file_size(self, path: str) -> int:
        return os.stat(files.full_path(path)).st_size

    def modified_ms(self, path: str) -> int:
        return os.stat(files.full_path(path)).st_mtime_ns // 1_000_000

    def file_stamp(self, path: str) -> str:
        return files.stamp(path)

    def space(self, path: str) -> tuple[int, int]:
        return files.space(path)

    def lock(self, path: str) -> OsFile:
        descriptor = files.open_file(path, create=True)
        try:
            files.lock(descriptor)
        except OSError:
            os.close(descriptor)
            raise
        return _LockFile(descriptor)

    def boot_id(self) -> str:
        return machine.boot_id()
