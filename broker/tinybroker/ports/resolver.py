"""Looking up host names, so that one which hangs holds up no other."""

import asyncio
import socket
import threading
from contextlib import suppress


class Resolver:
    """A name has at most one lookup under way, in a thread of its own.

    The loop's few threads would not do. A stopped container's name can take seconds to fail, and
    is asked for again and again, while the live nodes' names wait behind it.
    """

    def __init__(self) -> None:
        self._pending: dict[str, asyncio.Future[list[str] | OSError]] = {}

    async def resolve(self, host: str) -> list[str]:
        """At least one numeric address. Raises `OSError`."""
        with suppress(OSError, ValueError):
            socket.inet_pton(socket.AF_INET6 if ":" in host else socket.AF_INET, host)
            return [host]
        if host not in self._pending:
            loop = asyncio.get_running_loop()
            self._pending[host] = loop.create_future()
            threading.Thread(target=self._look_up, args=(loop, host), daemon=True).start()
        outcome = await asyncio.shield(self._pending[host])
        if isinstance(outcome, OSError):
            raise outcome
        return outcome

    def _look_up(self, loop: asyncio.AbstractEventLoop, host: str) -> None:
        outcome: list[str] | OSError
        try:
            found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
            outcome = list(dict.fromkeys(str(address[0]) for *_, address in found))
        except OSError as error:
            outcome = error
        except ValueError:
            outcome = OSError(f"{host!r} is no host name")
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(lambda: self._pending.pop(host).set_result(outcome))
