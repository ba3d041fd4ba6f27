"""`tinybroker load`."""

from pathlib import Path
from typing import Any

import click

from tinybroker.cli.options import json_option, with_session
from tinybroker.cli.output import print_json, say
from tinybroker.cli.spark_options import GetSpark, show_progress, with_spark
from tinybroker.client.session import Session
from tinybroker.spark.inputs import model

_PATH = click.Path(path_type=Path)


def _delimiter(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    return "\t" if text in ("\\t", "tab") else text


def _names(_: click.Context, __: click.Parameter, text: str | None) -> list[str]:
    return [name.strip() for name in text.split(",")] if text else []


@click.command("load")
@click.argument("files", nargs=-1, required=True, type=_PATH, metavar="FILE...")
@click.option("--topic", required=True, help="Created if it does not exist.")
@click.option("--key", metavar="COLUMN", help="The column that gives each record's key.")
@click.option("--timestamp", metavar="COLUMN", help="The column that gives its timestamp.")
@click.option("--null", multiple=True, metavar="TEXT", help="A cell that means null, such as NA.")
@click.option("--text", multiple=True, metavar="COLUMN", help="A CSV column to keep as text.")
@click.option("--rejects", type=_PATH, metavar="FILE", help="Collect bad rows here, and go on.")
@click.option("--partitions", type=click.IntRange(1), metavar="N", help="Of a new topic.")
@click.option("--label", default="", help="With a new label, a file is loaded once more.")
@click.option("--format", type=click.Choice(model.FORMATS), help="Default: by name and content.")
@click.option("--encoding", metavar="NAME", help="Default: UTF-8, UTF-16, UTF-32 or cp1252.")
@click.option("--delimiter", metavar="CHAR", callback=_delimiter, help="Default: , ; | or tab.")
@click.option("--header-line", type=click.IntRange(1), metavar="N", help="Default: sniffed.")
@click.option("--columns", metavar="NAME,...", callback=_names, help="Where there is no header.")
@click.option("--decimal", type=click.Choice(model.DECIMAL_MARKS), help="The decimal mark.")
@click.option("--date-order", type=click.Choice(model.DATE_ORDERS), help="For 01/02/2024.")
@click.option("--timezone", default="UTC", show_default=True, help="Of a timestamp without one.")
@click.option("--epoch-unit", type=click.Choice(model.EPOCH_UNITS), help="Of a numeric timestamp.")
@click.option(
    "--staging",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Where checked rows wait. A cluster's workers must see it at the same path.",
)
@json_option
@with_session
@with_spark
def command(
    spark: GetSpark,
    session: Session,
    files: tuple[Path, ...],
    topic: str,
    rejects: Path | None,
    partitions: int | None,
    label: str,
    staging: Path | None,
    as_json: bool,
    **reading: Any,
) -> None:
    """Write CSV, JSON Lines and Parquet files, or archives, to a topic exactly once."""
    from tinybroker.spark.loading import LoadOptions, load

    options = LoadOptions(model.ReadOptions(**reading), partitions, rejects, label, staging)
    loaded = load(spark, session, files, topic, options, show_progress)
    if as_json:
        print_json(loaded._asdict())
        return
    line = f"loaded {loaded.written:,} rows into {topic!r}"
    if loaded.skipped:
        line += f"; {loaded.skipped:,} were loaded before (a new --label loads them again)"
    if loaded.rejected:
        line += f"; {loaded.rejected:,} bad rows are in {rejects}"
    say(line)
