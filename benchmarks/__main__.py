"""`python -m benchmarks [SUITE]...`: run suites, print their tables, and keep them."""

import tempfile
from importlib import import_module
from pathlib import Path

import click

from benchmarks import report
from benchmarks.run import PEERS, Run
from tinybroker_protocol.records import COMPILED

SUITES = (
    "startup",
    "single",
    "replicated",
    "clients",
    "failover",
    "calm",
    "growth",
    "spark",
    "fixtures",
    "docker",
    "soak",
)


@click.command()
@click.argument("suites", nargs=-1, type=click.Choice(SUITES))
@click.option("--peer", "peers", multiple=True, type=click.Choice(PEERS), help="Default: all.")
@click.option("--quick", is_flag=True, help="Short runs, whose figures mean little.")
@click.option("--publish", is_flag=True, help="Also rewrite the tables in the docs.")
def main(suites: tuple[str, ...], peers: tuple[str, ...], quick: bool, publish: bool) -> None:
    if publish and (quick or peers or not COMPILED):
        raise click.UsageError("only a full run of the compiled build can be published")
    for name in suites or ("startup", "single", "replicated", "clients"):
        with tempfile.TemporaryDirectory(prefix="tinybroker-bench-") as directory:
            run = Run(Path(directory), peers or PEERS, quick)
            rows = list(import_module(f"benchmarks.{name}").measure(run))
        click.echo(f"\n{name}\n\n{report.table(rows)}")
        report.keep(name, rows, publish=publish)


main()
