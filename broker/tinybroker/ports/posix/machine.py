"""This boot of the machine, and what it grants a process."""

import resource
import sys
from contextlib import suppress

assert sys.platform != "win32"

_WANTED_DESCRIPTORS = 10_240  # the most that macOS grants
_M_ARENA_MAX = -8


def boot_id() -> str:
    """Differs from one boot to the next. Empty if the system does not say."""
    with suppress(ImportError, OSError):
        if sys.platform == "darwin":
            return _sysctl(b"kern.bootsessionuuid")
        with open("/proc/sys/kernel/random/boot_id", encoding="ascii") as file:
            return file.read().strip()
    return ""


def _sysctl(name: bytes) -> str:
    import ctypes

    value = ctypes.create_string_buffer(128)
    size, nothing = ctypes.c_size_t(len(value)), ctypes.c_size_t(0)
    failed = ctypes.CDLL(None).sysctlbyname(name, value, ctypes.byref(size), None, nothing)
    return "" if failed else value.value.decode()


def descriptor_limit() -> int:
    """How many files and sockets this process may have open."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return sys.maxsize if limit == resource.RLIM_INFINITY else limit


def raise_descriptor_limit() -> None:
    """As far as a node can use, if the system lets it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _WANTED_DESCRIPTORS:
        wanted = min(_WANTED_DESCRIPTORS, hard) if hard >= 0 else _WANTED_DESCRIPTORS
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def limit_memory(most_bytes: int) -> None:
    """Beyond that, this process gets a `MemoryError`. macOS sets no such limit."""
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_DATA, (most_bytes, most_bytes))


def share_one_heap() -> None:
    """glibc gives each thread a heap, and lets each keep 64 MiB that a large batch once took."""
    with suppress(ImportError, OSError, AttributeError):
        import ctypes

        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
