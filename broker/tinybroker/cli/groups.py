"""`tinybroker groups`."""

from collections import Counter

import click

from tinybroker.cli.filters import iso_time_ms
from tinybroker.cli.options import group_argument, json_option, with_session
from tinybroker.cli.output import print_json, print_result, print_table
from tinybroker.client import groups, lag, share_groups, topics
from tinybroker.client.session import ClientSession
from tinybroker.errors import ArgumentError, BrokerError
from tinybroker.local.terminal import say
from tinybroker_protocol.errors import ErrorCode


@click.group("groups")
def command() -> None:
    """List, describe, reset and delete consumer groups and share groups."""


@command.command("list")
@json_option
@with_session
def list_groups(session: ClientSession, as_json: bool) -> None:
    """List the groups."""
    found = groups.list_groups(session)
    if as_json:
        print_json([{"group": each.id, "state": each.state, "type": each.type} for each in found])
    else:
        print_table(["group", "state", "type"], found)


@command.command()
@group_argument("group")
@json_option
@with_session
def describe(session: ClientSession, group: str, as_json: bool) -> None:
    """Show a group's members, its offset and lag in each partition, and what holds it up."""
    found = groups.describe_group(session, group)
    backlogs = lag.backlogs(session, found)
    lags = lag.count_lags(session, backlogs)
    total = lag.total(lags)
    obstacles = lag.obstacles(session, found, backlogs)
    owners: dict[groups.TopicPartition, object]
    if found.type == groups.SHARE:
        readers = Counter(each for member in found.members for each in member.assignment)
        owners = {(b.topic, b.partition): readers[b.topic, b.partition] for b in backlogs}
        columns = ("topic", "partition", "start", "end", "lag", "readers")
    else:
        owners = {each: member.id for member in found.members for each in member.assignment}
        columns = ("topic", "partition", "committed", "end", "lag", "member")
    rows = [
        (b.topic, b.partition, b.committed, b.end, each, owners.get((b.topic, b.partition)))
        for b, each in zip(backlogs, lags, strict=True)
    ]
    if as_json:
        members = [
            each._asdict()
            | {"assignment": [{"topic": t, "partition": p} for t, p in each.assignment]}
            for each in found.members
        ]
        partitions = [
            dict(zip(columns, row, strict=True)) | _lag_fields(each)
            for row, each in zip(rows, lags, strict=True)
        ]
        summary = {"group": group, "state": found.state, "type": found.type, **_lag_fields(total)}
        held = [each._asdict() for each in obstacles]
        print_json(summary | {"members": members, "partitions": partitions, "obstacles": held})
        return
    progress = f"a lag of {total}" if backlogs else "no offsets and no partitions"
    say(f"Group {group} ({found.type}) is {found.state}, with {progress}")
    for obstacle in obstacles:
        say(obstacle.message)
    if rows:
        say()
        # One word to a cell, for awk.
        cells = ([c.short if isinstance(c, lag.Lag) else c for c in row] for row in rows)
        print_table(columns, cells)
    if found.members:
        say()
        table = ((m.id, m.client_id, m.host, len(m.assignment)) for m in found.members)
        print_table(["member", "client", "host", "partitions"], table)


@command.command()
@group_argument("group")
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
@click.option("--share", is_flag=True, help="If the group does not exist, make it a share group.")
@click.option("--dry-run", is_flag=True, help="Show the new offsets, and change nothing.")
@json_option
@with_session
def reset(
    session: ClientSession,
    group: str,
    target: str,
    names: tuple[str, ...],
    partition: int | None,
    share: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Set the offsets of a group whose consumers are stopped.

    An offset outside a log becomes that log's start or end.
    """
    share = share or _is_share_group(session, group)
    before = (share_groups.start_offsets if share else groups.committed)(session, group)
    if share and not names:
        names = tuple(topic for topic, _ in share_groups.progress(session, group))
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
        (share_groups.start_at if share else groups.commit)(session, group, after)
    columns = ("topic", "partition", "previous", "offset")
    rows = [(*where, before.get(where), offset) for where, offset in after.items()]
    if as_json:
        print_json([dict(zip(columns, row, strict=True)) for row in rows])
    else:
        print_table(columns, rows)


@command.command()
@group_argument("group")
@json_option
@with_session
def delete(session: ClientSession, group: str, as_json: bool) -> None:
    """Delete a group whose consumers are stopped, with its offsets."""
    groups.delete_group(session, group)
    print_result(as_json, {"deleted": [group]}, f"Deleted group {group}.")


def _is_share_group(session: ClientSession, group: str) -> bool:
    try:
        return groups.describe_group(session, group).type == groups.SHARE
    except BrokerError as error:
        if error.code not in (ErrorCode.GROUP_ID_NOT_FOUND, ErrorCode.TOPIC_AUTHORIZATION_FAILED):
            raise
        return False


def _lag_fields(counted: lag.Lag) -> dict[str, object]:
    return {"lag": counted.records, "lag_exact": counted.exact}


def _resolve(
    session: ClientSession, topic: str, only: list[int] | None, target: str
) -> dict[int, int]:
    starts = topics.offsets(session, topic, topics.EARLIEST, partitions=only)
    ends = topics.offsets(session, topic, partitions=only)
    if target in ("earliest", "latest"):
        return starts if target == "earliest" else ends
    if target.isascii() and target.isdigit():
        return {index: max(starts[index], min(int(target), ends[index])) for index in ends}
    if (timestamp_ms := iso_time_ms(target)) is None:
        raise click.BadParameter(
            f"{target!r} is not earliest, latest, an offset or an ISO 8601 time", param_hint="--to"
        )
    found = topics.offsets(session, topic, timestamp_ms, partitions=only)
    return {index: ends[index] if offset < 0 else offset for index, offset in found.items()}
