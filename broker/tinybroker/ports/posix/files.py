"""Files by descriptor and by path."""

import errno
import fcntl
import os
import sys
from collections.abc import Callable
from functools import cache

assert sys.platform != "win32"

_RWF_NOWAIT = 8

pread, pwrite, pwritev = os.pread, os.pwrite, os.pwritev
truncate, replace, remove = os.ftruncate, os.replace, os.remove
is_link = os.path.islink
normal_path = os.path.normpath
"""The one spelling of a path, with `/` between its names."""


def full_path(path: str) -> str:
    """The path in a form that the functions of `os` take, however long it is."""
    return path


def open_file(path: str, *, create: bool = False) -> int:
    """A descriptor for reading and writing."""
    return os.open(path, os.O_RDWR | os.O_CREAT if create else os.O_RDWR, 0o666)


def remove_tree(path: str) -> None:
    import shutil

    shutil.rmtree(path)


def sync(descriptor: int) -> None:
    if sys.platform == "darwin":  # where fsync stops at the drive's cache
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):
                raise
    os.fsync(descriptor)


def sync_dir(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync(descriptor)
    finally:
        os.close(descriptor)


def lock(descriptor: int) -> None:
    """Raises `BlockingIOError` if the file is locked through another descriptor."""
    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def unlock(descriptor: int) -> None:
    fcntl.flock(descriptor, fcntl.LOCK_UN)


def stamp(path: str) -> str:
    """The file's number and the time of its last change, since a number may be used again."""
    status = os.stat(path)
    return f"{status.st_ino:x}.{status.st_ctime_ns:x}"


def space(path: str) -> tuple[int, int]:
    """The total and the usable bytes of the volume."""
    volume = os.statvfs(path)
    return volume.f_blocks * volume.f_frsize, volume.f_bavail * volume.f_frsize


@cache
def page_cache_reader() -> Callable[[int, bytearray, int], int]:
    """A `pread` into a buffer that never waits for the disk, and gives -1 where it would.

    A Python that was built for an old C library lacks `os.RWF_NOWAIT`, so this asks today's.
    """
    try:
        import ctypes

        call = ctypes.CDLL(None).preadv2
    except (ImportError, OSError, AttributeError):
        call = None
    if call is None or sys.platform != "linux" or sys.maxsize < 2**32:
        return lambda descriptor, buffer, position: -1
    call.argtypes = [ctypes.c_int, ctypes.c_void_p, ctypes.c_int, ctypes.c_int64, ctypes.c_int]
    call.restype, iovec = ctypes.c_ssize_t, ctypes.c_size_t * 2

    def read(descriptor: int, buffer: bytearray, position: int) -> int:
        start = ctypes.c_char.from_buffer(buffer)
        vector = iovec(ctypes.addressof(start), len(buffer))
        return int(call(descriptor, vector, 1, position, _RWF_NOWAIT))

    return read


def prepare_streams() -> None:
    """Have standard output and error write text as they do on Linux."""


def is_broken_pipe(error: OSError) -> bool:
    """Whether a write to standard output failed because its reader has gone."""
    return error.errno == errno.EPIPE
