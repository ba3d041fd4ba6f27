"""`python -m benchmarks [SUITE]...`: run suites, print their tables, and keep them."""

import tempfile
import time
from importlib import import_module
from pathlib import Path

import click

from benchmarks import report
from benchmarks.run import OURS, PEERS, Row, Run, median_of_runs
from tests.releases.history import UnknownCommitError, install
from tinybroker_protocol.records import COMPILED

SUITES = (
    "everyday",
    "startup",
    "single",
    "replicated",
    "clients",
    "failover",
    "calm",
    "stalls",
    "growth",
    "spark",
    "load",
    "fixtures",
    "explore",
    "snapshots",
    "registry",
    "console",
    "docker",
    "soak",
)
USUAL_SUITES = ("everyday", "startup", "single", "replicated", "clients")
WATCHES = ("calm", "soak")  # each is one long observation, which is not repeated
PUBLISHED_RUNS = 3


@click.command()
@click.argument("suites", nargs=-1, type=click.Choice(SUITES))
@click.option("--peer", "peers", multiple=True, type=click.Choice(PEERS), help="Default: all.")
@click.option("--against", metavar="COMMIT", help="Also run this commit, and compare with it.")
@click.option("--row", "names", multiple=True, help="Only this row of stalls; `list` names them.")
@click.option(
    "--runs",
    type=click.IntRange(1),
    help=f"Whole runs of each suite. Default: 1, or {PUBLISHED_RUNS} with --publish.",
)
@click.option("--quick", is_flag=True, help="Short runs, whose figures mean little.")
@click.option("--publish", is_flag=True, help="Also rewrite the tables in the docs.")
def main(
    suites: tuple[str, ...],
    peers: tuple[str, ...],
    names: tuple[str, ...],
    against: str | None,
    runs: int | None,
    quick: bool,
    publish: bool,
) -> None:
    if names and suites != ("stalls",):
        raise click.UsageError("--row works with the suite stalls alone")
    if publish and (quick or peers or names or against or not COMPILED):
        raise click.UsageError(
            "only a full run of the compiled build, without --against, can be published"
        )
    runs = runs or (PUBLISHED_RUNS if publish else 1)
    if publish and runs < PUBLISHED_RUNS:
        raise click.UsageError(f"a published figure is the median of {PUBLISHED_RUNS} runs or more")
    suites, peers = suites or USUAL_SUITES, peers or PEERS
    if against:
        _check_comparable(against, suites, peers)
        peers = (OURS, against, *(each for each in peers if each != OURS))
    for name in suites:
        run = Run(Path(), peers, quick, against, names, 1 if name in WATCHES else runs)
        rows = median_of_runs([_measure(name, run._replace(number=n)) for n in range(run.runs)])
        if against:
            rows = report.against(against, rows)
        click.echo(f"\n{name}\n\n{report.table(rows)}")
        report.keep(name, rows, publish=publish)


def _measure(suite: str, run: Run) -> list[Row]:
    started = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="tinybroker-bench-") as directory:
        run = run._replace(directory=Path(directory))
        rows = list(import_module(f"benchmarks.{suite}").measure(run))
    took = f"{time.monotonic() - started:.0f} s"
    click.echo(f"{suite}: run {run.number + 1} of {run.runs} took {took}", err=True)
    return rows


def _check_comparable(commit: str, suites: tuple[str, ...], peers: tuple[str, ...]) -> None:
    if not set(suites) <= set(USUAL_SUITES):
        raise click.UsageError(f"--against works with these suites: {', '.join(USUAL_SUITES)}")
    if OURS not in peers:
        raise click.UsageError(f"--against needs --peer {OURS}")
    try:
        release = install(commit)
    except UnknownCommitError as error:
        raise click.UsageError(str(error)) from None
    if not (COMPILED and "(compiled)" in release.command("--version")):
        raise click.UsageError("--against needs both builds compiled: use `make bench`, with gcc")


main()
