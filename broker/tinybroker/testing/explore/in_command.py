"""Exploring and replaying under `tinybroker run`, where an exit status says how a run went."""

import os
import tempfile
from collections.abc import Callable
from typing import IO

import click

from tinybroker.local.terminal import printable, warn
from tinybroker.testing.explore import explanation, faults
from tinybroker.testing.explore.explanation import Wording
from tinybroker.testing.explore.progress import ProgressLine
from tinybroker.testing.explore.search import Exploration, SearchBudget
from tinybroker.testing.explore.trial import Trial

_SHOWN_BYTES = 16 << 10

# Runs the command on a new cluster, sets the trial's `failed`, and gives the exit status.
# Without a file for its output, the command has this process's streams.
RunCommand = Callable[[Trial, IO[bytes] | None], int]


def explore(run: RunCommand, name: str, budget: SearchBudget, wording: Wording) -> int:
    """Gives the status of the run without faults, or of the replay of a failure."""
    line = ProgressLine(name, rewrites=True)
    statuses: list[int] = []
    printed = b""

    def run_one(trial: Trial) -> None:
        nonlocal printed
        if not statuses:
            statuses.append(run(trial, None))
            return
        with tempfile.TemporaryFile() as output:
            statuses.append(run(trial, output))
            output.seek(max(0, output.seek(0, os.SEEK_END) - _SHOWN_BYTES))
            printed = output.read(_SHOWN_BYTES)

    at_least_once = wording.at_least_once is None
    try:
        result = Exploration(run_one, line.show, budget, at_least_once=at_least_once).explore()
    finally:
        line.clear()
    if result.failure is not None:
        warn(f"the command failed under {faults.name_of(result.failure.plan)}. Its last output:")
        click.echo(printed, err=True, nl=not printed.endswith(b"\n"))
        _explain(result.failure, result.baseline, wording)
    warn(result.summary())
    return statuses[-1 if result.failure else 0]


def replay(run: RunCommand, trial: Trial, wording: Wording) -> int:
    status = run(trial, None)
    if status and trial.fired:
        _explain(trial, None, wording)
    elif not trial.all_fired:
        warn(explanation.never_fired(trial))
        return status or 1
    return status


def _explain(trial: Trial, baseline: Trial | None, wording: Wording) -> None:
    warn("a fault broke this command")
    for each in explanation.explain(trial, baseline, wording).splitlines():
        click.echo(printable(each), err=True)
