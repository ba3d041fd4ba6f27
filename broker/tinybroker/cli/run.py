"""`tinybroker run`: any command, beside a cluster that is thrown away."""

import os
import re
import signal
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import click
from click.core import ParameterSource

from tinybroker.cli.options import snapshot_option
from tinybroker.errors import ArgumentError, CrashError
from tinybroker.local import MAX_NODES
from tinybroker.local.runners import set_flags
from tinybroker.local.terminal import pairs_option, warn
from tinybroker.ports.native import processes, signals
from tinybroker.testing import explore
from tinybroker.testing.cluster import Cluster
from tinybroker.testing.remote import URL_VARIABLE
from tinybroker.testing.remote.server import ControlServer

if TYPE_CHECKING:
    from tinybroker.testing.explore.trial import Trial

# As in a shell.
_CANNOT_RUN, _NOT_FOUND, _SIGNALLED = 126, 127, 128
_GRACE_ALARMS = 5
_SECONDS = click.FloatRange(0, min_open=True)

Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def _limit(
    name: str, kind: click.IntRange | click.FloatRange, default: int, text: str
) -> Decorator:
    text += f"  [default: {default}]"
    return click.option(f"--explore-{name}", type=kind, default=default, metavar="N", help=text)


def _topics(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, int | None]:
    wanted: dict[str, int | None] = {}
    for text in texts:
        match = re.fullmatch(r"([^:]+)(?::0*([1-9][0-9]{0,8}))?", text.strip())
        if match is None:
            raise click.BadParameter(f"{text!r} is not NAME or NAME:PARTITIONS, such as orders:3")
        if match[1] in wanted:
            raise click.BadParameter(f"{match[1]!r} is given twice")
        wanted[match[1]] = int(match[2]) if match[2] else None
    return wanted


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.option(
    "--nodes",
    type=click.IntRange(1, MAX_NODES),
    default=1,
    metavar="N",
    help="[default: 1, or 3 with faults]",
)
@pairs_option("--set", "settings", help="A broker setting, by Kafka's name.")
@click.option(
    "--topic",
    "topics",
    multiple=True,
    metavar="NAME[:PARTITIONS]",
    callback=_topics,
    help="Create this topic first.",
)
@snapshot_option("Start with what this snapshot holds.")
@click.option("--explore", is_flag=True, help="Run it again and again, with a fault in each run.")
@click.option("--explore-pairs", is_flag=True, help="Explore, and go on to pairs of faults.")
@_limit("runs", click.IntRange(1), explore.RUNS, "The most runs with a fault.")
@_limit("seconds", _SECONDS, explore.SECONDS, "Begin no further run after so long.")
@_limit("timeout", _SECONDS, explore.TIMEOUT, "Fail a run that lasts so long after its fault.")
@click.option("--at-least-once", is_flag=True, help="Leave out the faults that repeat records.")
@click.option("--fault", "--kafka-fault", metavar="NAME", help="Replay what --explore has named.")
@click.argument("words", metavar="-- COMMAND...", nargs=-1, type=click.UNPROCESSED)
def command(
    nodes: int,
    settings: dict[str, str],
    topics: dict[str, int | None],
    snapshot: str | None,
    words: tuple[str, ...],
    **exploring: Any,
) -> None:
    """Run a command beside a throwaway cluster, and exit with its status.

    The cluster's address is in KAFKA_BOOTSTRAP_SERVERS, its schema registry's URL in
    SCHEMA_REGISTRY_URL, and that of its controls in TINYBROKER_CONTROL_URL.
    """
    if not words or not words[0]:
        raise click.UsageError("Give a command, as in: tinybroker run -- npm test")
    source = click.get_current_context().get_parameter_source("nodes")
    chosen = None if source is ParameterSource.DEFAULT else nodes
    job = _CommandJob(_UserCommand(), words, chosen, settings, topics, snapshot)
    try:
        status = _run_as_asked(job, **exploring)
    except CrashError as error:
        for line in str(error).splitlines():
            warn(line)
        status = 1
    sys.exit(status)


def _run_as_asked(
    job: "_CommandJob",
    *,
    explore: bool,
    explore_pairs: bool,
    explore_runs: int,
    explore_seconds: float,
    explore_timeout: float,
    at_least_once: bool,
    fault: str | None,
) -> int:
    explores = explore or explore_pairs
    if explores and fault is not None:
        raise click.UsageError("--fault replays one fault: leave out --explore")
    if not explores:
        source = click.get_current_context().get_parameter_source
        idle = ["explore_runs", "explore_seconds", "at_least_once"]
        for name in idle if fault is not None else [*idle, "explore_timeout"]:
            if source(name) is not ParameterSource.DEFAULT:
                raise click.UsageError(f"--{name.replace('_', '-')} needs --explore")
        if fault is None:
            return job.run()

    from tinybroker.testing.explore import explanation, faults, in_command, search, trial

    hint = None if at_least_once else "--at-least-once"
    wording = explanation.Wording(job.replay_line, hint)
    if fault is None:
        budget = search.SearchBudget(explore_runs, explore_seconds, explore_timeout, explore_pairs)
        return in_command.explore(job.run, job.words[0], budget, wording)
    try:
        plan = faults.parse(fault)
    except ArgumentError as error:
        raise click.BadParameter(str(error), param_hint="--fault") from None
    return in_command.replay(job.run, trial.Trial(plan, explore_timeout), wording)


class _CommandJob(NamedTuple):
    """The command, and the cluster that each run of it gets."""

    child: "_UserCommand"
    words: Sequence[str]
    nodes: int | None
    settings: dict[str, str]
    topics: dict[str, int | None]
    snapshot: str | None

    def run(self, trial: "Trial | None" = None, output: IO[bytes] | None = None) -> int:
        nodes = self.nodes or (1 if trial is None else explore.NODES)
        with Cluster(nodes=nodes, broker_config=self.settings, snapshot=self.snapshot) as cluster:
            cluster._supervisor.alarm = self.child.end
            for name, partitions in self.topics.items():
                cluster.create_topic(name, partitions=partitions)
            with closing(ControlServer(lambda: cluster, crash_is_fatal=True)) as controls:
                variables = {"KAFKA_BOOTSTRAP_SERVERS": cluster.bootstrap_servers}
                if cluster._config.http_enable:
                    variables["SCHEMA_REGISTRY_URL"] = cluster.schema_registry_url
                variables[URL_VARIABLE] = controls.url
                run = partial(self.child.run, self.words, variables, output)
                return run() if trial is None else self._under(trial, cluster, run)

    def _under(self, trial: "Trial", cluster: Cluster, run: Callable[[], int]) -> int:
        from tinybroker.testing.watch import watching

        def end() -> None:
            trial.note_hang()
            self.child.kill()

        trial.attach(cluster._running)
        with watching(trial.overdue, end):
            status = run()
        if self.child.stop_signal is not None:  # it is no verdict on the fault
            sys.exit(_SIGNALLED + self.child.stop_signal)
        trial.failed = status != 0
        trial.finish()
        return status

    def replay_line(self, fault: str) -> str:
        flags = ["--nodes", str(self.nodes)] if self.nodes else []
        flags += set_flags(self.settings)
        for name, partitions in self.topics.items():
            flags += ["--topic", f"{name}:{partitions}" if partitions else name]
        flags += ["--snapshot", self.snapshot] if self.snapshot else []
        words = ["tinybroker", "run", f"--fault={fault}", *flags, "--", *self.words]
        return processes.command_line(words)


class _UserCommand:
    """The command that runs beside the cluster.

    Once this exists, signals go to the command and not to us, so the cluster is always removed.
    """

    def __init__(self) -> None:
        self._process: processes.ForegroundCommand | None = None
        self._early_signal: int | None = None
        self._alarms = 0
        self.stop_signal: int | None = None  # the last that asked this process to stop
        for number in processes.ForegroundCommand.SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, self._pass_on)

    def run(
        self, words: Sequence[str], variables: Mapping[str, str], output: IO[bytes] | None
    ) -> int:
        if self._early_signal is not None:
            return _SIGNALLED + self._early_signal
        environment = {**os.environ, **variables}
        try:
            if output is None:
                self._process = processes.ForegroundCommand(words, environment)
            else:
                self._process = processes.BackgroundCommand(words, environment, output)
        except OSError as error:
            missing = isinstance(error, FileNotFoundError)
            warn(f"cannot run {words[0]!r}: {'no such command' if missing else error.strerror}")
            return _NOT_FOUND if missing else _CANNOT_RUN
        if self._early_signal is not None:
            self._process.send_signal(self._early_signal)
        status = self._process.wait()
        self._process = None
        return status if status >= 0 else _SIGNALLED - status

    def kill(self) -> None:
        if process := self._process:
            process.kill()

    def end(self) -> None:
        """Called each second after the broker crashed, since the command may wait for it."""
        self._alarms += 1
        if (process := self._process) and self._alarms == 1:
            process.terminate()
        elif self._alarms > _GRACE_ALARMS:
            self.kill()

    def _pass_on(self, number: int, _: object) -> None:
        if self._process is None or number in signals.STOP:
            self.stop_signal = number
        if self._process is None:
            self._early_signal = number
        else:
            self._process.pass_on(number)
