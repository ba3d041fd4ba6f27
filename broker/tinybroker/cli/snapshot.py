"""`tinybroker snapshot`: save a running cluster to a file."""

import signal
import sys

import click

from tinybroker.cli.options import json_option, with_session
from tinybroker.cli.output import print_result
from tinybroker.client.session import ClientSession
from tinybroker.local.snapshots.saving import save
from tinybroker.local.terminal import warn


@click.command("snapshot")
@click.argument("path", type=click.Path(readable=False))
@click.option(
    "--topic", "topics", multiple=True, metavar="NAME", help="Save only this topic; repeatable."
)
@json_option
@with_session
def command(session: ClientSession, path: str, topics: tuple[str, ...], as_json: bool) -> None:
    """Save a cluster's topics, records, committed offsets and schemas in the file PATH.

    It only reads, and works against Apache Kafka too. `serve` and `run` start from the file with
    --snapshot.
    """
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # removes the part
    counts = save(session, path, topics or None)._asdict()
    for warning in counts.pop("warnings"):
        warn(warning)
    shown = ", ".join(f"{n:,} {name[:-1] if n == 1 else name}" for name, n in counts.items())
    print_result(as_json, {"path": path, **counts}, f"Saved {path}: {shown}.")
