"""`tinybroker archive`."""

import functools
import signal
import threading
from typing import TYPE_CHECKING, Any

import click

from tinybroker.cli.options import json_option, with_session
from tinybroker.cli.output import print_result
from tinybroker.cli.schemas.options import registry_option
from tinybroker.cli.spark_options import GetSpark, show_progress, with_spark
from tinybroker.client.session import ClientSession
from tinybroker.spark.api import DEFAULT_BATCH_ROWS, DEFAULT_INTERVAL
from tinybroker.spark.locations import locate

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


@click.command("archive")
@click.argument("topic")
@click.argument("directory", type=click.Path(), metavar="DIR")
@click.option("--schema", metavar="DDL", help='Typed columns, such as "id long, name string".')
@click.option("--decode", is_flag=True, help="Typed columns, by each value's registered schema.")
@registry_option
@click.option("--by-date", is_flag=True, help="A folder for each day of the records' timestamps.")
@click.option("--follow", is_flag=True, help="Go on until Ctrl-C or SIGTERM.")
@click.option(
    "--interval",
    type=click.FloatRange(0, 86_400),
    default=DEFAULT_INTERVAL,
    show_default=True,
    metavar="SECONDS",
    help="Between batches, with --follow.",
)
@click.option(
    "--batch-rows",
    type=click.IntRange(1),
    default=DEFAULT_BATCH_ROWS,
    show_default=True,
    metavar="N",
    help="About the most that one batch commits.",
)
@click.option("--skip-expired", is_flag=True, help="Note records that expired unread, and go on.")
@json_option
@with_session
@with_spark
def command(
    spark: GetSpark,
    session: ClientSession,
    topic: str,
    directory: str,
    url: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Add a topic's committed records to a directory of Parquet files, exactly once."""
    from tinybroker.spark.archiving import ArchiveOptions, archive

    stop = threading.Event()

    @functools.cache  # a URL asks again from Spark's thread, which may set no handler
    def stoppable_spark() -> "SparkSession":
        started = spark()  # which sets a handler of its own
        if options["follow"]:
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda *_: stop.set())
        return started

    settings = ArchiveOptions(stop=stop, schema_registry=url, **options)
    path = locate(directory, stoppable_spark)
    archived = archive(stoppable_spark, session, topic, path, settings, show_progress)
    line = f"archived {archived.added:,} rows of {topic!r}; {path} has {archived.total:,}"
    if archived.errors:
        line += f"; {archived.errors:,} of the new rows have an `error`"
    print_result(as_json, {**archived._asdict(), "errors": archived.errors}, line)
