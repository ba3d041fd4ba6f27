"""Shows which run an exploration is at."""

import shutil
import sys

from tinybroker import real_time
from tinybroker.local.terminal import printable

_LOG_INTERVAL_S = 10.0


class ProgressLine:
    """On standard error: one line that is rewritten, or else a new one every few seconds."""

    def __init__(self, subject: str, *, rewrites: bool, every_run: bool = False) -> None:
        self._subject = subject
        self._rewrites = rewrites and not every_run and sys.stderr.isatty()
        self._interval_s = 0 if every_run else _LOG_INTERVAL_S
        self._due_s = 0.0
        self._length = 0

    def show(self, text: str) -> None:
        line = printable(f"exploring {self._subject}, {text}")
        if self._rewrites:
            line = line[: shutil.get_terminal_size().columns - 1]
            _write(f"\r{line.ljust(self._length)}")
            self._length = len(line)
        elif (now_s := real_time.monotonic()) >= self._due_s:
            self._due_s = now_s + self._interval_s
            _write(f"{line}\n")

    def clear(self) -> None:
        if self._length:
            _write(f"\r{' ' * self._length}\r")
            self._length = 0


def _write(text: str) -> None:
    sys.stderr.write(text)
    sys.stderr.flush()
