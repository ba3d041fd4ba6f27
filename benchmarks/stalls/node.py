"""A node that measures its own turns, on a disk that can be made slow.

`python -m benchmarks.stalls.node GAUGES python -m tinybroker serve ...`
"""

import asyncio
import ctypes
import gc
import mmap
import os
import runpy
import sys
import time
from collections.abc import Callable
from pathlib import Path

from tinybroker.ports import os_disk
from tinybroker.ports.native import files
from tinybroker.server.node import system

COLD = "cold"  # the start of the name of a topic that is not in the page cache
_TICK_S = 0.005


class Gauges(ctypes.Structure):
    """Numbers in a file that a node and the benchmark both map."""

    _fields_ = tuple(
        (name, ctypes.c_double) for name in ("turn_s", "sync_s", "cold_read_s", "collect")
    )


def open_gauges(path: Path) -> Gauges:
    with path.open("a+b") as file:
        file.truncate(ctypes.sizeof(Gauges))
        return Gauges.from_buffer(mmap.mmap(file.fileno(), 0))


def _measure_turns(gauges: Gauges) -> None:
    """The CPU time of the loop's thread between two ticks: too high by up to one tick."""
    new_event_loop = system.new_event_loop

    def tick(before_s: float | None) -> None:
        if gauges.collect:  # no row lasts until a large node's next full pass
            gc.unfreeze()
            gc.collect()
            gc.freeze()
            gauges.collect = 0
        now_s = time.thread_time()
        if before_s is not None:
            gauges.turn_s = max(gauges.turn_s, now_s - before_s)
        asyncio.get_running_loop().call_later(_TICK_S, tick, now_s)

    def ticking_loop() -> asyncio.AbstractEventLoop:
        loop = new_event_loop()
        loop.call_soon(tick, None)
        return loop

    system.new_event_loop = ticking_loop


def _slow_down_disk(gauges: Gauges) -> None:
    warm: set[str] = set()

    def slow_sync(sync: Callable[[int], None]) -> Callable[[int], None]:
        def call(descriptor: int) -> None:
            if gauges.sync_s:
                time.sleep(gauges.sync_s)
            sync(descriptor)

        return call

    def cold_path(descriptor: int) -> str | None:
        path = os.readlink(f"/proc/self/fd/{descriptor}")
        return path if Path(path).parent.name.startswith(COLD) and path not in warm else None

    def slow_read(descriptor: int, size: int, position: int) -> bytes:
        if gauges.cold_read_s and (path := cold_path(descriptor)):
            time.sleep(gauges.cold_read_s)
            warm.add(path)
        return read(descriptor, size, position)

    def read_if_warm(descriptor: int, buffer: bytearray, position: int) -> int:
        if gauges.cold_read_s and cold_path(descriptor):
            return -1
        return read_without_waiting(descriptor, buffer, position)

    read, read_without_waiting = files.pread, os_disk.read_without_waiting
    os.fsync, os.fdatasync = slow_sync(os.fsync), slow_sync(os.fdatasync)
    files.pread, os_disk.read_without_waiting = slow_read, read_if_warm  # type: ignore[assignment]


if __name__ == "__main__":
    _, gauges_path, _, _, *sys.argv = sys.argv
    _measure_turns(shared := open_gauges(Path(gauges_path)))
    _slow_down_disk(shared)
    runpy.run_module("tinybroker", run_name="__main__")
