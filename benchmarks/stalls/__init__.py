"""Whether a node's own work ever looks like a failure: to the other nodes, or to a light client."""

import time
from collections.abc import Iterator

import click

from benchmarks.run import Row, Run


def measure(run: Run) -> Iterator[Row]:
    # A measured node imports this package, and is to load none of these.
    from benchmarks import report
    from benchmarks.stalls import apis, disk, work

    rows = {each.__name__.replace("_", "-"): each for each in (*work.ROWS, *disk.ROWS, apis.apis)}
    if not set(run.rows) <= set(rows):
        raise click.UsageError(f"the rows are: {', '.join(rows)}")
    for name in run.rows or rows:
        started_s = time.monotonic()
        try:
            for row in rows[name](run):
                click.echo(report.table([row]).splitlines()[-1], err=True)
                yield row
        except (AssertionError, OSError) as error:  # as when a node is fenced in the middle
            yield Row(f"`{name}` did not finish, **missed**: {error!r:.200}", {})
        click.echo(f"{name} took {time.monotonic() - started_s:.0f} s", err=True)
