"""The functions of Windows that Python does not offer."""

import ctypes
import sys
from collections.abc import Callable
from ctypes import c_size_t
from ctypes.wintypes import BOOL, DWORD, HANDLE, INT, LONG, LPCWSTR, LPVOID
from typing import Any

assert sys.platform == "win32"

INVALID_HANDLE = HANDLE(-1).value


def _declare(name: str, result: Any, *arguments: Any) -> Callable[..., int]:
    library, _, function = name.partition(".")
    prototype = ctypes.WINFUNCTYPE(result, *arguments, use_last_error=True)
    declared: Callable[..., int] = prototype((function, ctypes.WinDLL(library)))
    return declared


create_file = _declare(
    "kernel32.CreateFileW", HANDLE, LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE
)
read_file = _declare("kernel32.ReadFile", BOOL, HANDLE, LPVOID, DWORD, LPVOID, LPVOID)
write_file = _declare("kernel32.WriteFile", BOOL, HANDLE, LPVOID, DWORD, LPVOID, LPVOID)
flush_file = _declare("kernel32.FlushFileBuffers", BOOL, HANDLE)
lock_file = _declare("kernel32.LockFile", BOOL, HANDLE, DWORD, DWORD, DWORD, DWORD)
unlock_file = _declare("kernel32.UnlockFile", BOOL, HANDLE, DWORD, DWORD, DWORD, DWORD)
file_information = _declare(
    "kernel32.GetFileInformationByHandleEx", BOOL, HANDLE, INT, LPVOID, DWORD
)
set_file_information = _declare(
    "kernel32.SetFileInformationByHandle", BOOL, HANDLE, INT, LPVOID, DWORD
)
free_space = _declare("kernel32.GetDiskFreeSpaceExW", BOOL, LPCWSTR, LPVOID, LPVOID, LPVOID)
close_handle = _declare("kernel32.CloseHandle", BOOL, HANDLE)
open_process = _declare("kernel32.OpenProcess", HANDLE, DWORD, BOOL, DWORD)
create_job = _declare("kernel32.CreateJobObjectW", HANDLE, LPVOID, LPCWSTR)
configure_job = _declare("kernel32.SetInformationJobObject", BOOL, HANDLE, INT, LPVOID, DWORD)
assign_to_job = _declare("kernel32.AssignProcessToJobObject", BOOL, HANDLE, HANDLE)
terminate_job = _declare("kernel32.TerminateJobObject", BOOL, HANDLE, DWORD)
system_information = _declare("ntdll.NtQuerySystemInformation", LONG, INT, LPVOID, DWORD, LPVOID)
control_socket = _declare(
    "ws2_32.WSAIoctl", INT, c_size_t, DWORD, LPVOID, DWORD, LPVOID, DWORD, LPVOID, LPVOID, LPVOID
)


def last_error(path: str | None = None) -> OSError:
    """Why this thread's last call failed, with the `errno` and the class that Linux would give."""
    code = ctypes.get_last_error()
    return OSError(None, ctypes.FormatError(code).strip(), path, code)
