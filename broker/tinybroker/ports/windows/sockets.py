"""Sockets on Windows, which meets a refused connection by trying again for two seconds.

On loopback, where no packet is lost, that is turned off: by libuv for nodes, and here for clients.
"""

import ctypes
import socket
import struct
import sys
from ctypes.wintypes import DWORD
from typing import TYPE_CHECKING

from tinybroker.ports.windows import api

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

assert sys.platform == "win32"

CAN_RESERVE_PORTS = False

_SIO_TCP_INITIAL_RTO = 0x9800_0011
_SEND_ONE_SYN = struct.pack("HBx", 0xFFFF, 0xFE)  # the usual round trip, and no retransmission


def new_libuv_loop() -> "AbstractEventLoop":
    import winloop

    loop: AbstractEventLoop = winloop.new_event_loop()
    return loop


def allow_rebinding(listener: socket.socket) -> None:
    """It can as it is. Here `SO_REUSEADDR` would let it take the port of a live listener."""


def connect(address: tuple[str, int], timeout: float) -> socket.socket:
    *others, last = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)
    for family, *_, target in others:
        try:
            return _connect(family, target, timeout)
        except OSError:
            continue
    return _connect(last[0], last[4], timeout)


def _connect(family: int, target: tuple[object, ...], timeout: float) -> socket.socket:
    opened = socket.socket(family)
    try:
        if target[0] == "::1" or str(target[0]).startswith("127."):
            option = _SIO_TCP_INITIAL_RTO, _SEND_ONE_SYN, len(_SEND_ONE_SYN)
            api.control_socket(opened.fileno(), *option, None, 0, ctypes.byref(DWORD()), None, None)
        opened.settimeout(timeout)
        opened.connect(target)
    except BaseException:
        opened.close()
        raise
    return opened
