"""`tinybroker groups`."""

from datetime import datetime

import click

from tinybroker.cli.options import json_option, with_session
from tinybroker.cli.output import print_json, print_table, say
from tinybroker.client import groups, topics
from tinybroker.client.errors import ArgumentError
from tinybroker.client.session import Session


@click.group("groups")
def command() -> None:
    """List, describe, reset and delete consumer groups."""


@command.command("list")
@json_option
@with_session
def list_groups(session: Session, as_json: bool) -> None:
    """List the groups."""
    found = groups.list_groups(session)
    if as_json:
        print_json([{"group": each.id, "state": each.state, "type": each.type} for each in found])
    else:
        print_table(["group", "state", "type"], found)


@command.command()
@click.argument("group")
@json_option
@with_session
def describe(session: Session, group: str, as_json: bool) -> None:
    """Show a group's members, and its offset and lag in each partition."""
    found = groups.describe_group(session, group)
    progress = groups.progress(session, found)
    lag = sum(each.lag or 0 for each in progress)
    if as_json:
        members = [
            each._asdict()
            | {"assignment": [{"topic": t, "partition": p} for t, p in each.assignment]}
            for each in found.members
        ]
        summary = {"group": group, "state": found.state, "type": found.type, "lag": lag}
        print_json(summary | {"members": members, "partitions": [p._asdict() for p in progress]})
        return
    say(f"Group {group} ({found.type}) is {found.state}, with a lag of {lag}")
    if progress:
        say()
        print_table(groups.Progress._fields, progress)
    if found.members:
        say()
        rows = ((m.id, m.client_id, m.host, len(m.assignment)) for m in found.members)
        print_table(["member", "client", "host", "partitions"], rows)


@command.command()
@click.argument("group")
@click.option(
    "--to",
    "target",
    required=True,
    metavar="earliest|latest|OFFSET|TIME",
    help="TIME is ISO 8601, such as 2026-01-31T09:00Z; without a zone it is local.",
)
@click.option(
    "--topic", "names", multiple=True, help="[default: the topics that the group has offsets in]"
)
@click.option("--partition", type=click.IntRange(0, 2**31 - 1), metavar="N", help="[default: all]")
@click.option("--dry-run", is_flag=True, help="Show the new offsets, and change nothing.")
@json_option
@with_session
def reset(
    session: Session,
    group: str,
    target: str,
    names: tuple[str, ...],
    partition: int | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Set the offsets of a group whose consumers are stopped.

    An offset outside a log becomes that log's start or end.
    """
    before = groups.committed(session, group)
    names = names or tuple(topic for topic, _ in before)
    if not names:
        raise ArgumentError(f"group {group!r} has no offsets: name a --topic to give it some")
    only = None if partition is None else [partition]
    after = {
        (topic, index): offset
        for topic in dict.fromkeys(names)
        for index, offset in _resolve(session, topic, only, target).items()
    }
    if not dry_run:
        groups.commit(session, group, after)
    columns = ("topic", "partition", "previous", "offset")
    rows = [(*where, before.get(where), offset) for where, offset in after.items()]
    if as_json:
        print_json([dict(zip(columns, row, strict=True)) for row in rows])
    else:
        print_table(columns, rows)


@command.command()
@click.argument("group")
@json_option
@with_session
def delete(session: Session, group: str, as_json: bool) -> None:
    """Delete a group whose consumers are stopped, with its offsets."""
    groups.delete_group(session, group)
    if as_json:
        print_json({"deleted": [group]})
    else:
        say(f"Deleted group {group}.")


def _resolve(session: Session, topic: str, only: list[int] | None, target: str) -> dict[int, int]:
    starts = topics.offsets(session, topic, topics.EARLIEST, partitions=only)
    ends = topics.offsets(session, topic, partitions=only)
    if target in ("earliest", "latest"):
        return starts if target == "earliest" else ends
    if target.isascii() and target.isdigit():
        return {index: max(starts[index], min(int(target), ends[index])) for index in ends}
    try:
        timestamp_ms = max(0, int(datetime.fromisoformat(target).timestamp() * 1000))
    except (ValueError, OverflowError):
        raise click.BadParameter(
            f"{target!r} is not earliest, latest, an offset or an ISO 8601 time", param_hint="--to"
        ) from None
    found = topics.offsets(session, topic, timestamp_ms, partitions=only)
    return {index: ends[index] if offset < 0 else offset for index, offset in found.items()}
