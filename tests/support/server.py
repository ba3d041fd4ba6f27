"""`tinybroker serve` as a real process, which a test can kill, pause and restart."""

import re
import sys
from pathlib import Path

from tests.support.processes import Process
from tinybroker.local.runners import serve_command, set_flags

_READY_LINE = re.compile(r"tinybroker is ready on (\S+?):(\d+)\b.*\n")


class Server:
    """One node. Its data and its log live under `directory`; a restart keeps both and the port.

    `prefix` goes before the command (`ip netns exec NAME`, `taskset -c 0`), `arguments` after it.
    """

    def __init__(
        self,
        directory,
        *,
        settings=None,
        join=None,
        host="127.0.0.1",
        port=0,
        arguments=(),
        prefix=(),
        env=None,
    ):
        self.data_dir = Path(directory) / "data"
        self.log_path = Path(directory) / "server.log"
        self.settings = dict(settings or {})
        self.host = host
        self.port = port
        self.process = None
        self._arguments = [*(["--join", join] if join else []), *arguments]
        self._prefix = prefix
        self._env = env

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    @property
    def bootstrap_servers(self):
        return f"{self.host}:{self.port}"

    @property
    def log(self):
        """What every run of this node has printed."""
        return self.log_path.read_text(errors="replace")

    def start(self, *, wait=True):
        """Start the process. Without `wait`, call `wait_until_ready` later."""
        assert not (self.process and self.process.running), "the server is already running"
        command = [*self._prefix, sys.executable, "-m"]
        command += serve_command(self.host, self.port, self.data_dir)
        command += set_flags({name: setting_text(value) for name, value in self.settings.items()})
        self.process = Process([*command, *self._arguments], self.log_path, env=self._env)
        if wait:
            self.wait_until_ready()
        return self

    def wait_until_ready(self):
        try:
            ready = self.process.wait_for(
                lambda: _READY_LINE.search(self.process.log), "the ready line"
            )
        except BaseException:
            self.kill()
            raise
        self.port = int(ready[2])

    def restart(self):
        """Kill the process if it still runs, and start it again."""
        self.kill()
        return self.start()

    def kill(self):
        if self.process:
            self.process.kill()

    def terminate(self):
        """Send SIGTERM, and return the exit status."""
        return self.process.terminate()

    def pause(self):
        self.process.pause()

    def resume(self):
        self.process.resume()


def setting_text(value):
    """A value as a properties file spells it."""
    return str(value).lower() if isinstance(value, bool) else str(value)
