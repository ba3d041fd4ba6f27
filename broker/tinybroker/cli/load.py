"""`tinybroker load`."""

from pathlib import Path
from typing import Any

import click

from tinybroker.cli.options import json_option, with_session
from tinybroker.cli.output import print_result
from tinybroker.cli.schemas.options import file_options, registry_option
from tinybroker.cli.spark_options import GetSpark, show_progress, with_spark
from tinybroker.client.session import ClientSession
from tinybroker.local.terminal import split_pair
from tinybroker.spark.inputs import model

_PATH = click.Path(path_type=Path)


def _delimiter(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    return "\t" if text in ("\\t", "tab") else text


def _names(_: click.Context, __: click.Parameter, text: str | None) -> list[str]:
    return [name.strip() for name in text.split(",")] if text else []


def _pairs(_: click.Context, __: click.Parameter, texts: list[str]) -> list[tuple[str, str]]:
    return list(map(split_pair, texts))


@click.command("load")
@click.argument(
    "files", nargs=-1, required=True, type=click.Path(readable=False), metavar="FILE..."
)
@click.option("--topic", required=True, help="Created if it does not exist.")
@click.option("--key", metavar="COLUMN", help="The column that gives each record's key.")
@click.option("--timestamp", metavar="COLUMN", help="The column that gives its timestamp.")
@click.option("--null", multiple=True, metavar="TEXT", help="A cell that means null, such as NA.")
@click.option(
    "--null-in", multiple=True, metavar="COLUMN=TEXT", callback=_pairs, help="In one column only."
)
@click.option("--text", multiple=True, metavar="COLUMN", help="A CSV column to keep as text.")
@click.option("--all-text", is_flag=True, help="Keep every CSV column as text.")
@click.option("--schema", metavar="DDL", help='Types of CSV columns, as "id long, zip string".')
@click.option("--rejects", type=_PATH, metavar="FILE", help="Collect bad rows here, and go on.")
@click.option("--partitions", type=click.IntRange(1), metavar="N", help="Of a new topic.")
@click.option("--label", default="", help="With a new label, a file is loaded once more.")
@click.option("--format", type=click.Choice(model.FORMATS), help="Default: by name and content.")
@click.option("--sheet", metavar="NAME", help="Of a workbook that has several.")
@click.option("--encoding", metavar="NAME", help="Default: UTF-8, UTF-16, UTF-32 or cp1252.")
@click.option("--delimiter", metavar="CHAR", callback=_delimiter, help="Default: , ; | or tab.")
@click.option("--header-line", type=click.IntRange(1), metavar="N", help="Default: sniffed.")
@click.option("--columns", metavar="NAME,...", callback=_names, help="Where there is no header.")
@click.option("--decimal", type=click.Choice(model.DECIMAL_MARKS), help="The decimal mark.")
@click.option("--date-order", type=click.Choice(model.DATE_ORDERS), help="For 01/02/2024.")
@click.option(
    "--century-start",
    type=int,
    metavar="YEAR",
    default=model.DEFAULT_CENTURY_START,
    show_default=True,
    help="The earliest year that two digits can mean.",
)
@click.option("--timezone", default="UTC", show_default=True, help="Of a timestamp without one.")
@click.option("--epoch-unit", type=click.Choice(model.EPOCH_UNITS), help="Of a numeric timestamp.")
@click.option(
    "--staging",
    type=click.Path(file_okay=False),
    help="A directory or URL where the files wait, which a cluster's workers must see too.",
)
@click.option("--value-schema", metavar="FILE", help="Write each row with this schema.")
@file_options
@registry_option
@json_option
@with_session
@with_spark
def command(
    spark: GetSpark,
    session: ClientSession,
    files: tuple[str, ...],
    topic: str,
    rejects: Path | None,
    partitions: int | None,
    label: str,
    staging: str | None,
    value_schema: str | None,
    schema_type: str | None,
    references: tuple[str, ...],
    url: str | None,
    as_json: bool,
    **reading: Any,
) -> None:
    """Write CSV, JSON, Parquet and .xlsx files, directories or archives to a topic exactly once."""
    from tinybroker.spark.loading.job import LoadOptions, load
    from tinybroker.spark.loading.value_schema import SchemaOptions
    from tinybroker.spark.locations import locate

    typed = SchemaOptions(value_schema, schema_type, references, url)
    options = LoadOptions(model.ReadOptions(**reading), partitions, rejects, label, staging, typed)
    given = [locate(each, spark) for each in files]
    loaded = load(spark, session, given, topic, options, show_progress)
    line = f"loaded {loaded.written:,} rows into {topic!r}"
    if loaded.skipped:
        line += f"; {loaded.skipped:,} were loaded before (a new --label loads them again)"
    if loaded.rejected:
        line += f"; {loaded.rejected:,} bad rows are in {rejects}"
    print_result(as_json, loaded._asdict(), line)
