"""Sockets, and the event loop that serves them."""

import socket
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

assert sys.platform != "win32"

CAN_RESERVE_PORTS = sys.platform == "linux"
"""Whether a socket that is only bound lets a listener share its port, and refuses connections."""


def new_libuv_loop() -> "AbstractEventLoop":
    """Raises `ImportError` where there is none."""
    import uvloop

    return uvloop.new_event_loop()


def allow_rebinding(listener: socket.socket) -> None:
    """Let it take a port on which connections of an earlier listener linger."""
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)


def connect(address: tuple[str, int], timeout: float) -> socket.socket:
    """A blocking connection. One to this machine is refused at once if nothing listens."""
    return socket.create_connection(address, timeout)
