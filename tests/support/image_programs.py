"""The image's programs without Docker: as processes, or for speed inside this one."""

import shlex
import signal
import sys
import tempfile
from unittest import mock

from tinybroker.container import main

# The health socket moves to the working directory, so that tests do not share one.
_SCRIPT = """
import sys
from tinybroker.container import health, main
health.SOCKET_PATH = "health"
del sys.argv[0]
main()
"""


def command(line):
    return [sys.executable, "-c", _SCRIPT, *shlex.split(line)]


class Scripts:
    """Runs Kafka's scripts, named without `kafka-`, as `tests.compat.tools.runner.Tools` does."""

    def __init__(self, bootstrap_servers, capfd):
        self._servers = ["--bootstrap-server", bootstrap_servers]
        self._capfd = capfd

    def __call__(self, line, *, stdin="", status=0):
        name, *arguments = shlex.split(line)
        return self.run([f"kafka-{name}", *self._servers, *arguments], stdin=stdin, status=status)

    def run(self, words, *, stdin="", status=0):
        """The standard output, and after a failure the errors too."""
        self._capfd.readouterr()
        handler = signal.getsignal(signal.SIGTERM)
        with tempfile.TemporaryFile("w+") as file:
            file.buffer.write(stdin if isinstance(stdin, bytes) else stdin.encode())
            file.seek(0)
            try:
                with mock.patch.multiple(sys, argv=words, stdin=file):
                    main()
            except SystemExit as end:
                code = end.code
            finally:
                signal.signal(signal.SIGTERM, handler)
        output, errors = self._capfd.readouterr()
        assert code == status, f"{words} exited with {code}\n{output}{errors}"
        return output + errors if status else output
