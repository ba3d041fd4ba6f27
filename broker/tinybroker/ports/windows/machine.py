"""This boot of Windows, and what it grants a process."""

import ctypes
import os
import sys

from tinybroker.ports.windows import api
from tinybroker.ports.windows.job import WindowsJob

assert sys.platform == "win32"

_TIME_OF_DAY = 3
_C_LIBRARY_DESCRIPTORS = 8192


def boot_id() -> str:
    """The moment of the boot, without the steps that the clock has taken since."""
    fields = (ctypes.c_uint64 * 6)()
    if api.system_information(_TIME_OF_DAY, fields, ctypes.sizeof(fields), None) != 0:
        return ""
    boot_time, _, _, _, steps, _ = fields
    return f"{(boot_time - steps) % 2**64:x}"


def descriptor_limit() -> int:
    return _C_LIBRARY_DESCRIPTORS


def raise_descriptor_limit() -> None:
    """It is fixed."""


def limit_memory(most_bytes: int) -> None:
    WindowsJob(os.getpid()).set_limits(memory_bytes=most_bytes)


def share_one_heap() -> None:
    """Threads do so already."""
