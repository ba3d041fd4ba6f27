"""Child processes: run one to its end, or keep one in the background with a captured log."""

import contextlib
import os
import shlex
import signal
import socket
import subprocess
import sys
from pathlib import Path

from tests.support.waiting import wait_until

_LOG_TAIL_CHARS = 4000


def free_ports(count):
    """Return `count` different loopback ports that nothing listens on."""
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for each in sockets:
            each.bind(("127.0.0.1", 0))
        return [each.getsockname()[1] for each in sockets]


def run(command, *, stdin="", timeout=120, check=True, env=None, cwd=None):
    """Run a command to its end. With `check`, a failure shows all that it printed."""
    command = [str(word) for word in command]
    result = subprocess.run(
        command,
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        timeout=timeout,
        env={**os.environ, **(env or {})},
        cwd=cwd,
    )
    if check and result.returncode != 0:
        raise AssertionError(
            f"{shlex.join(command)} exited with {result.returncode}\n{result.stdout}{result.stderr}"
        )
    return result


class Process:
    """A background process whose output and errors are appended to one file.

    It leads a process group, so that signals also reach what a wrapper command started.
    """

    def __init__(self, command, log_path, *, env=None, cwd=None):
        self._log_path = Path(log_path)
        self._log_path.parent.mkdir(parents=True, exist_ok=True)
        with self._log_path.open("ab") as log:
            self._log_start = log.tell()
            self._child = subprocess.Popen(
                [str(word) for word in command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                env={**os.environ, **(env or {})},
                cwd=cwd,
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def pid(self):
        return self._child.pid

    @property
    def running(self):
        return self._child.poll() is None

    @property
    def log(self):
        """What this process has printed so far."""
        return self._log_path.read_bytes()[self._log_start :].decode(errors="replace")

    def wait_for(self, condition, what, timeout=60):
        """Like `wait_until`, but fail at once if the process ends, and show its log."""

        def check():
            was_running = self.running
            value = condition()
            assert value or was_running, f"exit status {self._child.returncode} before {what}"
            return value

        try:
            return wait_until(check, what, timeout)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.log[-_LOG_TAIL_CHARS:]}") from None

    def wait(self, timeout=60):
        """Wait for the process to end, and return its exit status."""
        return self._child.wait(timeout)

    def send_signal(self, number):
        if self.running:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, number)

    def kill(self):
        if sys.platform == "win32":
            self._child.kill()
        else:
            self.send_signal(signal.SIGKILL)
        self.wait()

    def terminate(self, timeout=60):
        """Send SIGTERM, and return the exit status."""
        self.send_signal(signal.SIGTERM)
        return self.wait(timeout)

    def pause(self):
        self.send_signal(signal.SIGSTOP)

    def resume(self):
        self.send_signal(signal.SIGCONT)
