"""`tinybroker audit`."""

import click

from tinybroker.cli.options import json_option, with_session
from tinybroker.cli.output import print_json, print_table
from tinybroker.cli.spark_options import GetSpark, show_progress, with_spark
from tinybroker.client.session import ClientSession
from tinybroker.local.terminal import say
from tinybroker.spark.locations import locate
from tinybroker.spark.results import Audit, Finding


@click.command("audit")
@click.argument("topic")
@click.argument("directory", type=click.Path(), metavar="DIR")
@click.option("--allow-pending", is_flag=True, help="Leave out records newer than the archive.")
@json_option
@with_session
@with_spark
def command(
    spark: GetSpark,
    session: ClientSession,
    topic: str,
    directory: str,
    allow_pending: bool,
    as_json: bool,
) -> None:
    """Compare a topic with its archive, and exit with 1 if they differ."""
    from tinybroker.spark.auditing import audit

    result = audit(spark, session, topic, locate(directory, spark), allow_pending, show_progress)
    if as_json:
        findings = [each._asdict() for each in result.findings]
        print_json({"ok": result.ok, **result._asdict(), "findings": findings})
    else:
        _print(result)
    if not result.ok:
        raise SystemExit(1)


def _print(result: Audit) -> None:
    if result.findings:
        print_table(Finding._fields, result.findings)
    if (unlisted := sum(result.faults.values()) - sum(each.rows for each in result.findings)) > 0:
        say(f"and {unlisted:,} more rows")
    parts = [f"{result.matched:,} rows match"]
    if result.archive_only:
        parts.append(f"{result.archive_only:,} are now only in the archive")
    parts += [f"{count:,} {kind}" for kind, count in result.faults.items()]
    say(f"{'ok' if result.ok else 'failed'}: {', '.join(parts)}")
