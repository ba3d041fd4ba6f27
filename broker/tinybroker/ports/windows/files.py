"""Files on Windows, which cannot replace an open file, or rename a folder that has one.

A node closes its own files first. A worker that is still reading or syncing one, or a virus
scanner, soon lets go, so those calls are tried again for a while.
"""

import ctypes
import errno
import io
import msvcrt
import os
import stat
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import byref, c_size_t, c_uint64
from ctypes.wintypes import DWORD, HANDLE
from typing import TypeVar

from tinybroker import real_time
from tinybroker.ports.disk import Buffer
from tinybroker.ports.windows import api

assert sys.platform == "win32"

T = TypeVar("T")

FILE_PATIENCE_S = 5.0
FOLDER_PATIENCE_S = 0.25  # the loop renames folders, and can leave that to a worker

_READ, _WRITE, _READ_ATTRIBUTES = 0x8000_0000, 0x4000_0000, 0x80
_SHARE_ALL = 7  # others may read, write, rename and remove the file
_OPEN_EXISTING, _OPEN_ALWAYS = 3, 4
_ALSO_FOLDERS = 0x0200_0000
_BASIC_INFORMATION, _END_OF_FILE_INFORMATION = 0, 6
_ACCESS_DENIED, _SHARING_VIOLATION, _LOCK_VIOLATION, _END_OF_FILE, _NOT_EMPTY = 5, 32, 33, 38, 145
_IN_USE = (_ACCESS_DENIED, _SHARING_VIOLATION, _NOT_EMPTY)
_CANNOT_FLUSH = (1, _ACCESS_DENIED, 50, 87)  # invalid function, not supported, invalid parameter
# Nobody else can read a locked byte, so it lies far past the end, at 4 GiB.
_LOCKED_RANGE = (0, 1, 1, 0)


class _Overlapped(ctypes.Structure):
    _fields_ = (("status", c_size_t * 2), ("position", c_uint64), ("event", HANDLE))


def full_path(path: str) -> str:
    """Without this prefix, a path ends at 260 characters."""
    # `abspath` takes a last name such as `aux.orders-0` for a device, so it gets one more.
    path = os.path.dirname(os.path.abspath(os.path.join(path, "_")))
    if path.startswith(("\\\\?\\", "\\\\.\\")):
        return path
    return f"\\\\?\\UNC{path[1:]}" if path.startswith("\\\\") else f"\\\\?\\{path}"


def normal_path(path: str) -> str:
    return os.path.normpath(path).replace("\\", "/")


def is_link(path: str) -> bool:
    """A junction counts, since a symbolic link takes a privilege."""
    try:
        tag = os.lstat(full_path(path)).st_reparse_tag
    except OSError:
        return False
    return tag in (stat.IO_REPARSE_TAG_SYMLINK, stat.IO_REPARSE_TAG_MOUNT_POINT)


def open_file(path: str, *, create: bool = False) -> int:
    disposition = _OPEN_ALWAYS if create else _OPEN_EXISTING
    handle = _patiently(lambda: _open(path, _READ | _WRITE, disposition), FOLDER_PATIENCE_S)
    try:
        return msvcrt.open_osfhandle(handle, os.O_RDWR | os.O_NOINHERIT)
    except OSError:
        api.close_handle(handle)
        raise


def pread(descriptor: int, size: int, position: int) -> bytes:
    buffer, count, at = ctypes.create_string_buffer(size), DWORD(), _Overlapped(position=position)
    done = api.read_file(msvcrt.get_osfhandle(descriptor), buffer, size, byref(count), byref(at))
    if not done and ctypes.get_last_error() != _END_OF_FILE:
        raise api.last_error()
    return ctypes.string_at(buffer, count.value)


def pwrite(descriptor: int, data: Buffer, position: int) -> int:
    handle, count, at = msvcrt.get_osfhandle(descriptor), DWORD(), _Overlapped(position=position)
    if not api.write_file(handle, bytes(data), len(data), byref(count), byref(at)):
        raise api.last_error()
    return count.value


def pwritev(descriptor: int, buffers: Sequence[Buffer], position: int) -> int:
    return pwrite(descriptor, b"".join(buffers), position)


def truncate(descriptor: int, size: int) -> None:
    """`os.ftruncate` cuts at the file's pointer, which another thread's `pread` may have moved."""
    handle, end = msvcrt.get_osfhandle(descriptor), c_uint64(size)
    if not api.set_file_information(handle, _END_OF_FILE_INFORMATION, byref(end), 8):
        raise api.last_error()


def replace(source: str, target: str) -> None:
    source, target = full_path(source), full_path(target)
    patience_s = FOLDER_PATIENCE_S if os.path.isdir(source) else FILE_PATIENCE_S
    _patiently(lambda: os.replace(source, target), patience_s)


def remove(path: str) -> None:
    _patiently(lambda: os.remove(full_path(path)), FILE_PATIENCE_S)


def remove_tree(path: str) -> None:
    import shutil

    _patiently(lambda: shutil.rmtree(full_path(path)), FILE_PATIENCE_S)


def sync(descriptor: int) -> None:
    if not api.flush_file(msvcrt.get_osfhandle(descriptor)):
        raise api.last_error()


def sync_dir(path: str) -> None:
    """A network share cannot, and nor can a user who may only pass through the folder."""
    try:
        with _opened(path, _WRITE) as handle:
            if not api.flush_file(handle):
                raise api.last_error(path)
    except OSError as error:
        if error.winerror not in _CANNOT_FLUSH:
            raise


def lock(descriptor: int) -> None:
    if not api.lock_file(msvcrt.get_osfhandle(descriptor), *_LOCKED_RANGE):
        if ctypes.get_last_error() == _LOCK_VIOLATION:
            raise BlockingIOError(errno.EAGAIN, "The file is locked")
        raise api.last_error()


def unlock(descriptor: int) -> None:
    api.unlock_file(msvcrt.get_osfhandle(descriptor), *_LOCKED_RANGE)


def stamp(path: str) -> str:
    """Python's `st_ctime` is the time of creation here, which a copy over the file keeps."""
    times = (c_uint64 * 5)()  # created, read, written, changed; and the attributes
    with _opened(path, _READ_ATTRIBUTES) as handle:
        if not api.file_information(handle, _BASIC_INFORMATION, times, ctypes.sizeof(times)):
            raise api.last_error(path)
    return f"{os.stat(full_path(path)).st_ino:x}.{times[3]:x}"


def space(path: str) -> tuple[int, int]:
    usable, total = c_uint64(), c_uint64()
    if not api.free_space(os.path.join(full_path(path), ""), byref(usable), byref(total), None):
        raise api.last_error(path)
    return total.value, usable.value


def page_cache_reader() -> Callable[[int, bytearray, int], int]:
    """Windows does not say what it has cached."""
    return lambda descriptor, buffer, position: -1


def prepare_streams() -> None:
    """A pipe would get a legacy code page, which lacks most letters, and a CR before each LF."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and not stream.isatty():
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")


def is_broken_pipe(error: OSError) -> bool:
    """The C library calls that an invalid argument."""
    return error.errno in (errno.EPIPE, errno.EINVAL) and not (error.filename or error.winerror)


def _open(path: str, access: int, disposition: int, flags: int = 0) -> int:
    handle = api.create_file(full_path(path), access, _SHARE_ALL, None, disposition, flags, None)
    if handle == api.INVALID_HANDLE:
        raise api.last_error(path)
    return handle


@contextmanager
def _opened(path: str, access: int) -> Iterator[int]:
    handle = _open(path, access, _OPEN_EXISTING, _ALSO_FOLDERS)
    try:
        yield handle
    finally:
        api.close_handle(handle)


def _patiently(call: Callable[[], T], patience_s: float) -> T:
    deadline_s, pause_s = real_time.monotonic() + patience_s, 0.001
    while True:
        try:
            return call()
        except OSError as error:
            if error.winerror not in _IN_USE or real_time.monotonic() >= deadline_s:
                raise
        real_time.sleep(pause_s)
        pause_s = min(2 * pause_s, 0.05)
