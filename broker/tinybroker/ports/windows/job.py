"""Job objects, by which Windows limits and ends processes together."""

import ctypes
import sys
from ctypes import c_int64, c_size_t, c_uint64
from ctypes.wintypes import DWORD

from tinybroker.ports.windows import api

assert sys.platform == "win32"

_EXTENDED_LIMITS = 9
_LIMIT_PROCESS_MEMORY, _ALLOW_BREAKAWAY, _KILL_ON_CLOSE = 0x100, 0x800, 0x2000
_SET_QUOTA_AND_TERMINATE = 0x101


class _BasicJobLimits(ctypes.Structure):
    _fields_ = (
        ("times", c_int64 * 2),
        ("flags", DWORD),
        ("working_set", c_size_t * 2),
        ("processes", DWORD),
        ("affinity", c_size_t),
        ("classes", DWORD * 2),
    )


class _ExtendedJobLimits(ctypes.Structure):
    _fields_ = (
        ("basic", _BasicJobLimits),
        ("io_counters", c_uint64 * 6),
        ("process_memory", c_size_t),
        ("other_memory", c_size_t * 3),
    )


class WindowsJob:
    """A process and all that it starts from now on. If Windows refuses, the job stays empty."""

    def __init__(self, pid: int) -> None:
        self._handle = api.create_job(None, None)
        if process := api.open_process(_SET_QUOTA_AND_TERMINATE, False, pid):
            api.assign_to_job(self._handle, process)
            api.close_handle(process)

    def set_limits(self, *, end_with_us: bool = False, memory_bytes: int = 0) -> None:
        limits = _ExtendedJobLimits(process_memory=memory_bytes)
        limits.basic.flags = (
            _ALLOW_BREAKAWAY
            | (_KILL_ON_CLOSE if end_with_us else 0)
            | (_LIMIT_PROCESS_MEMORY if memory_bytes else 0)
        )
        size = ctypes.sizeof(limits)
        api.configure_job(self._handle, _EXTENDED_LIMITS, ctypes.byref(limits), size)

    def terminate(self) -> None:
        api.terminate_job(self._handle, 1)
