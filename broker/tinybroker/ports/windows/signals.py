"""Windows has only Ctrl-C and Ctrl-Break, and neither ends a wait for a lock. Threads stand in."""

import _thread
import faulthandler
import signal
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING

from tinybroker import real_time

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

assert sys.platform == "win32"

STOP = (signal.SIGINT, signal.SIGBREAK)
INTERRUPT = signal.SIGTERM  # which Windows never sends
LONGEST_WAIT_S = 0.1


def on_stop(loop: "AbstractEventLoop", callback: Callable[[], object]) -> None:
    def handle(*_: object) -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(callback)

    for number in STOP:
        signal.signal(number, handle)


def interrupt_main_thread() -> None:
    """The handler runs once that thread is back in Python."""
    _thread.interrupt_main(INTERRUPT)


class Alarm:
    def __init__(self, ring: Callable[[FrameType | None], object]) -> None:
        self._ring = ring
        self._due_s: float | None = None
        self._closed = threading.Event()
        threading.Thread(target=self._watch, name="tinybroker-alarm", daemon=True).start()

    def set(self, seconds: float) -> None:
        self._due_s = real_time.monotonic() + seconds

    def close(self) -> None:
        self._closed.set()

    def _watch(self) -> None:
        rung_s, pause_s = None, 0.0
        while not self._closed.wait(pause_s):
            due_s, pause_s = self._due_s, 0.05
            if due_s is None or due_s == rung_s:
                continue
            pause_s = max(due_s - real_time.monotonic(), 0)
            if not pause_s:
                rung_s = due_s
                self._ring(sys._current_frames().get(threading.main_thread().ident or 0))


def end_process_after(seconds: int) -> None:
    """faulthandler's thread needs no lock of the interpreter's, which a long match may hold."""
    if seconds:
        faulthandler.dump_traceback_later(seconds, exit=True)
    else:
        faulthandler.cancel_dump_traceback_later()
