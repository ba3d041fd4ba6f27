"""The image's health check. It asks on a socket of its own, so no listener's security matters."""

import socket
import sys

# Writable by any user, also where the root file system is read-only.
SOCKET_PATH = "/dev/shm/tinybroker-health"
HEALTHY = "healthy"
_TIMEOUT_S = 10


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
