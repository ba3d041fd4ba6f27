"""Requests to stop, and interrupting the main thread."""

import signal
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

assert sys.platform != "win32"

STOP = (signal.SIGINT, signal.SIGTERM)
"""The signals that ask a process to stop."""
INTERRUPT = signal.SIGURG
"""For `interrupt_main_thread`. Without a handler it does nothing, so a late one is safe."""
LONGEST_WAIT_S = 0.5
"""How long the main thread may wait for a lock or a queue, and still heed a request to stop.

A signal ends no wait that begins just after it, nor if another thread takes it.
"""


def on_stop(loop: "AbstractEventLoop", callback: Callable[[], object]) -> None:
    """Call back on the loop, which is the main thread's, at each signal of `STOP`."""
    for number in STOP:
        loop.add_signal_handler(number, callback)


def interrupt_main_thread() -> None:
    """Have it run its handler of `INTERRUPT`, even in a blocking call."""
    signal.pthread_kill(threading.main_thread().ident or 0, INTERRUPT)


class Alarm:
    """Gives `ring` the main thread's frame when the time is up. A process has one at most."""

    def __init__(self, ring: Callable[[FrameType | None], object]) -> None:
        self._former_handler = signal.signal(signal.SIGALRM, lambda _, frame: ring(frame))

    def set(self, seconds: float) -> None:
        signal.setitimer(signal.ITIMER_REAL, seconds)

    def close(self) -> None:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, self._former_handler)


def end_process_after(seconds: int) -> None:
    """Whatever it is doing by then. 0 calls that off."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(seconds)
