"""A child process for Python that may run long, where it holds no lock that the loop needs.

Run as a program, this module is that child. It has a socket to the parent.
"""

import asyncio
import os
import pickle
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from subprocess import Popen
from typing import TypeVar

from tinybroker.ports.native import machine, processes, signals

T = TypeVar("T")

DEADLINE_S = 10
IDLE_S = 60
MEMORY_BYTES = 1 << 30

_SIZE = struct.Struct(">Q")


class IsolatedWorkError(Exception):
    """Isolated work gave no result. The message says why, and starts with "it"."""


class IsolatedProcess:
    """Does one piece of work at a time. It starts when it is needed, and ends when it is idle."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._process: Popen[bytes] | None = None
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None
        self._idle: asyncio.TimerHandle | None = None

    async def run(self, work: Callable[[], T]) -> T:
        async with self._turn:
            if self._idle is not None:
                self._idle.cancel()
            try:
                async with asyncio.timeout(DEADLINE_S):
                    answer = await self._exchange(pickle.dumps(work))
            except BaseException as error:
                self.close()
                if isinstance(error, TimeoutError):
                    raise IsolatedWorkError(f"it took over {DEADLINE_S} s") from None
                if isinstance(error, OSError | EOFError):
                    raise IsolatedWorkError(f"its process failed: {error}") from None
                raise
            self._idle = asyncio.get_running_loop().call_later(IDLE_S, self.close)
        failure, result = pickle.loads(answer)
        if failure is not None:
            raise IsolatedWorkError(failure)
        done: T = result
        return done

    def close(self) -> None:
        if self._idle is not None:
            self._idle.cancel()
        if self._streams is not None:
            self._streams[1].transport.abort()
        if self._process is not None:
            self._process.kill()
            self._process.wait()
        self._process = self._streams = self._idle = None

    async def _exchange(self, message: bytes) -> bytes:
        if self._streams is None or self._streams[0].at_eof():
            self.close()
            self._streams = await self._start()
        reader, writer = self._streams
        writer.writelines([_SIZE.pack(len(message)), message])
        (size,) = _SIZE.unpack(await reader.readexactly(_SIZE.size))
        return await reader.readexactly(size)

    async def _start(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        env = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        self._process, ours = processes.start_python(["-P", "-m", __name__], env=env, quiet=True)
        try:
            return await asyncio.open_connection(sock=ours)
        except BaseException:
            ours.close()
            raise


def _serve_parent() -> None:
    machine.limit_memory(MEMORY_BYTES)
    with suppress(ConnectionError), processes.parent_socket().makefile("rwb") as parent:
        while head := parent.read(_SIZE.size):
            signals.end_process_after(2 * DEADLINE_S)  # in case the parent dies meanwhile
            answer = _attempt(parent.read(*_SIZE.unpack(head)))
            signals.end_process_after(0)
            parent.write(_SIZE.pack(len(answer)) + answer)
            parent.flush()


def _attempt(message: bytes) -> bytes:
    try:
        return pickle.dumps((None, pickle.loads(message)()))
    except MemoryError:
        failure = f"it needs over {MEMORY_BYTES >> 20} MiB of memory"
    except Exception as error:
        failure = f"it failed with {type(error).__name__}: {str(error)[:200]}"
    return pickle.dumps((failure, None))


if __name__ == "__main__":
    _serve_parent()
