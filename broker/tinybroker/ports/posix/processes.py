"""Child processes: our own, which end with their parent, and a user's command."""

import contextlib
import os
import signal
import socket
import sys
from collections.abc import Mapping, Sequence
from typing import IO, TYPE_CHECKING

if TYPE_CHECKING:
    from subprocess import Popen

assert sys.platform != "win32"

_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)


def start_python(
    arguments: Sequence[str], *, env: Mapping[str, str] | None = None, quiet: bool = False
) -> "tuple[Popen[bytes], socket.socket]":
    """Start this Python, and give a socket whose other end is the child's `parent_socket`.

    The child is to end when that closes, as it does when this process dies. It gets no Ctrl-C.
    With `quiet`, its standard output is dropped.
    """
    from subprocess import DEVNULL, Popen

    from tinybroker import forks

    ours, theirs = socket.socketpair()
    try:
        with theirs:
            for end in (ours, theirs):
                forks.keep_from_children(end)
            process = Popen(
                [sys.executable, *arguments],
                stdin=theirs.fileno(),
                stdout=DEVNULL if quiet else None,
                env=env,
                start_new_session=True,
            )
    except BaseException:
        ours.close()
        raise
    return process, ours


def parent_socket() -> socket.socket:
    return socket.socket(fileno=os.dup(0))


def resume(process: "Popen[bytes]") -> None:
    """Let it run, if somebody has suspended it."""
    process.send_signal(signal.SIGCONT)


def command_line(words: Sequence[str]) -> str:
    """The words as a user would type them."""
    import shlex

    return shlex.join(words)


class ForegroundCommand:
    """A user's command, which shares this process's streams and terminal."""

    SIGNALS = (*_FROM_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
    """Those that are meant for the command when this process gets them."""

    def __init__(self, words: Sequence[str], env: Mapping[str, str]) -> None:
        from subprocess import Popen

        # Only descriptors that this process inherited stay open, such as those of make.
        self._process = Popen(words, env=env, close_fds=False)
        self.terminate, self.kill = self._process.terminate, self._process.kill

    def wait(self) -> int:
        """Its exit status, or minus the signal that ended it."""
        return self._process.wait()

    def send_signal(self, number: int) -> None:
        self._process.send_signal(number)

    def pass_on(self, number: int) -> None:
        """Send it a signal that this process got, unless the terminal has sent it to both."""
        if not (number in _FROM_KEYBOARD and _in_foreground()):
            self.send_signal(number)


class BackgroundCommand(ForegroundCommand):
    """One that reads nothing and writes to a file. All that it starts ends with it."""

    def __init__(self, words: Sequence[str], env: Mapping[str, str], output: IO[bytes]) -> None:
        from subprocess import DEVNULL, Popen

        self._process = Popen(
            words, env=env, stdin=DEVNULL, stdout=output, stderr=output, start_new_session=True
        )
        self.terminate = lambda: self.send_signal(signal.SIGTERM)
        self.kill = lambda: self.send_signal(signal.SIGKILL)

    def wait(self) -> int:
        status = self._process.wait()
        self.kill()
        return status

    def send_signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):  # none of them is left
            os.killpg(self._process.pid, number)

    def pass_on(self, number: int) -> None:
        self.send_signal(number)


def _in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
