"""`tinybroker run`: any command, beside a cluster that is thrown away."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence

import click

from tinybroker.cli.options import pairs
from tinybroker.cli.output import warn
from tinybroker.client.errors import CrashError
from tinybroker.testing.base import MAX_NODES
from tinybroker.testing.cluster import Cluster

# As in a shell.
_CANNOT_RUN, _NOT_FOUND, _SIGNALLED = 126, 127, 128
_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_PASSED_ON = (*_FROM_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_GRACE_RINGS = 5


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.option(
    "--nodes", type=click.IntRange(1, MAX_NODES), default=1, metavar="N", help="[default: 1]"
)
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    callback=pairs,
    help="A broker setting, by Kafka's name.",
)
@click.argument("words", metavar="-- COMMAND...", nargs=-1, type=click.UNPROCESSED)
def command(nodes: int, settings: dict[str, str], words: tuple[str, ...]) -> None:
    """Run a command beside a throwaway cluster, and exit with its status.

    The cluster's address is in KAFKA_BOOTSTRAP_SERVERS.
    """
    if not words or not words[0]:
        raise click.UsageError("Give a command, as in: tinybroker run -- npm test")
    child = _Child()
    try:
        with Cluster(nodes=nodes, broker_config=settings) as cluster:
            cluster._supervisor.alarm = child.end
            status = child.run(words, cluster.bootstrap_servers)
    except CrashError as error:
        for line in str(error).splitlines():
            warn(line)
        status = 1
    sys.exit(status)


class _Child:
    """From its making on, signals are for the command, so that the cluster is always removed."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._early: int | None = None
        self._rings = 0
        for number in _PASSED_ON:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, self._pass_on)

    def run(self, words: Sequence[str], bootstrap_servers: str) -> int:
        if self._early is not None:
            return _SIGNALLED + self._early
        environment = {**os.environ, "KAFKA_BOOTSTRAP_SERVERS": bootstrap_servers}
        try:
            # Only descriptors that this process inherited stay open, such as those of make.
            self._process = subprocess.Popen(words, env=environment, close_fds=False)
        except OSError as error:
            missing = isinstance(error, FileNotFoundError)
            warn(f"cannot run {words[0]!r}: {'no such command' if missing else error.strerror}")
            return _NOT_FOUND if missing else _CANNOT_RUN
        if self._early is not None:
            self._process.send_signal(self._early)
        status = self._process.wait()
        return status if status >= 0 else _SIGNALLED - status

    def end(self) -> None:
        """Called each second after the broker crashed, since the command may wait for it."""
        self._rings += 1
        if self._process is not None and self._rings == 1:
            self._process.terminate()
        elif self._process is not None and self._rings > _GRACE_RINGS:
            self._process.kill()

    def _pass_on(self, number: int, _: object) -> None:
        if self._process is None:
            self._early = number
        elif not (number in _FROM_KEYBOARD and _in_foreground()):  # or it has that one already
            self._process.send_signal(number)


def _in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
