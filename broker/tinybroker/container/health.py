"""The image's health check. It asks on a socket of its own, so no listener's security matters."""

import socket
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # a check runs every few seconds, and loads little
    import asyncio

# Writable by any user, also where the root file system is read-only.
SOCKET_PATH = "/dev/shm/tinybroker-health"
HEALTHY = "healthy"
_TIMEOUT_S = 10


async def answer_checks(obstacle: Callable[[], str | None]) -> "asyncio.Server | None":
    """The caller keeps the server, since uvloop lets go of one that nobody holds."""
    import asyncio

    from tinybroker.local.terminal import warn

    def answer(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.write((obstacle() or HEALTHY).encode())
        writer.close()

    try:
        return await asyncio.start_unix_server(answer, SOCKET_PATH)
    except OSError as error:
        warn(f"The health check will fail: cannot use {SOCKET_PATH}: {error.strerror}")
        return None


def ask(path: str) -> str:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(_TIMEOUT_S)
        try:
            connection.connect(path)
            return connection.recv(1024).decode() or "the node is stopping"
        except TimeoutError:
            return "the node does not answer"
        except OSError:
            return "the node is not ready"


def check() -> None:
    answer = ask(SOCKET_PATH)
    print(answer)
    sys.exit(answer != HEALTHY)
