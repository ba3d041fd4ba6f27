"""`tinybroker sql`."""

from typing import TYPE_CHECKING

import click

from tinybroker.cli.options import with_session
from tinybroker.cli.output import print_table
from tinybroker.cli.schemas.options import registry_option
from tinybroker.cli.spark_options import GetSpark, show_progress, with_spark
from tinybroker.client.session import ClientSession
from tinybroker.local.terminal import warn
from tinybroker.spark.failures import one_line

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_TABLE_ROWS = 1000


@click.command("sql")
@click.argument("query")
@click.option("--json", "as_json", is_flag=True, help="Print every row, as a line of JSON.")
@registry_option
@with_session
@with_spark
def command(
    spark: GetSpark, session: ClientSession, query: str, as_json: bool, url: str | None
) -> None:
    """Run Spark SQL in which topics are tables, with the fields of their values as columns."""
    from tinybroker.spark.querying import sql

    result = sql(spark, session, query, url, show_progress)
    if result.columns:
        with one_line("run the query"):
            (_print_lines if as_json else _print_table)(result)


def _print_lines(result: "DataFrame") -> None:
    from pyspark.sql import functions as f

    from tinybroker.spark.tables import TO_MICROSECONDS

    options = {"ignoreNullFields": "false", **TO_MICROSECONDS}
    for (line,) in result.select(f.to_json(f.struct("*"), options)).toLocalIterator():
        try:
            click.echo(line.encode())
        except BrokenPipeError:
            return


def _print_table(result: "DataFrame") -> None:
    from tinybroker.spark.tables import as_cell

    numbered = result.toDF(*(f"c{number}" for number in range(len(result.columns))))
    texts = numbered.select(
        *(as_cell(numbered[each.name], each.dataType) for each in numbered.schema)
    )
    rows = texts.take(_TABLE_ROWS + 1)
    print_table(result.columns, rows[:_TABLE_ROWS])
    if len(rows) > _TABLE_ROWS:
        warn(f"these are the first {_TABLE_ROWS:,} rows; --json prints them all")
