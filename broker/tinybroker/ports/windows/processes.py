"""Child processes on Windows."""

import os
import socket
import sys
from collections.abc import Mapping, Sequence
from typing import IO, TYPE_CHECKING, Any

from tinybroker.ports.windows import signals
from tinybroker.ports.windows.job import WindowsJob

if TYPE_CHECKING:
    from subprocess import Popen

assert sys.platform == "win32"


def start_python(
    arguments: Sequence[str], *, env: Mapping[str, str] | None = None, quiet: bool = False
) -> "tuple[Popen[bytes], socket.socket]":
    """A socket cannot be a standard input here, so that carries a ticket for it."""
    from subprocess import CREATE_NEW_PROCESS_GROUP, DEVNULL, PIPE, Popen

    # A virtual environment's python.exe only launches the real one, whose id is what we need.
    python = getattr(sys, "_base_executable", sys.executable)
    if os.path.normcase(python) != os.path.normcase(sys.executable):
        env = {**(os.environ if env is None else env), "__PYVENV_LAUNCHER__": sys.executable}
    ours, theirs = socket.socketpair()
    try:
        with theirs:
            for end in (ours, theirs):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            process = Popen(
                [python, *arguments],
                stdin=PIPE,
                stdout=DEVNULL if quiet else None,
                env=env,
                creationflags=CREATE_NEW_PROCESS_GROUP,
            )
            assert process.stdin is not None
            with process.stdin:
                process.stdin.write(theirs.share(process.pid))
    except BaseException:
        ours.close()
        raise
    return process, ours


def parent_socket() -> socket.socket:
    return socket.fromshare(sys.stdin.buffer.read())


def resume(process: "Popen[bytes]") -> None:
    """No signal suspends a process here."""


def command_line(words: Sequence[str]) -> str:
    from subprocess import list2cmdline

    return list2cmdline(words)


class ForegroundCommand:
    """Nothing can ask this process to end, only kill it, so the command is then killed too."""

    SIGNALS = signals.STOP

    def __init__(self, words: Sequence[str], env: Mapping[str, str], **streams: Any) -> None:
        from shutil import which
        from subprocess import Popen

        # Windows itself looks only for an .exe, and npm, mvn and gradle are .cmd or .bat files.
        found = [which(words[0]) or words[0], *words[1:]]
        self._process = Popen(found, env=env, close_fds=False, **streams)
        self._job = WindowsJob(self._process.pid)
        self._job.set_limits(end_with_us=True)

    def wait(self) -> int:
        status = self._process.wait()
        self._job.set_limits()  # a daemon that it started, such as Gradle's, may stay
        return status

    def kill(self) -> None:
        self._job.terminate()
        self._process.kill()

    terminate = kill

    def send_signal(self, number: int) -> None:
        self.kill()

    def pass_on(self, number: int) -> None:
        """The console has sent it to both."""


class BackgroundCommand(ForegroundCommand):
    def __init__(self, words: Sequence[str], env: Mapping[str, str], output: IO[bytes]) -> None:
        from subprocess import DEVNULL

        super().__init__(words, env, stdin=DEVNULL, stdout=output, stderr=output)

    def wait(self) -> int:
        status = self._process.wait()
        self._job.terminate()
        return status
