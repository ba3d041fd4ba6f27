"""`kafka-consumer-groups`."""

import re
import time
from datetime import UTC, datetime
from typing import Any

import click

from tinybroker.client import groups, lag, topics
from tinybroker.client.groups import GroupDescription, TopicPartition
from tinybroker.client.session import ClientSession
from tinybroker.container.scripts.common import flags, one_of, print_columns, with_cluster
from tinybroker.errors import ArgumentError, BrokerError
from tinybroker.local.terminal import say
from tinybroker_protocol.errors import ErrorCode

_ACTIONS = ("list", "describe", "delete", "reset-offsets", "delete-offsets")
_MOVES = (
    "to-earliest",
    "to-latest",
    "to-current",
    "to-offset",
    "shift-by",
    "to-datetime",
    "by-duration",
)
_DURATION = re.compile(r"P(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?)?")
_UNITS_S = (86_400, 3600, 60, 1)


@click.command()
@flags(*_ACTIONS, "all-groups", "offsets", "members", "verbose")
@click.option("--group", "names", multiple=True)
@click.option("--state", is_flag=False, flag_value="", help="With --list, only these states.")
@click.option("--topic", multiple=True, metavar="NAME[:PARTITION,...]")
@flags("all-topics", *_MOVES[:3], "dry-run", "execute", "export")
@click.option("--to-offset", type=int)
@click.option("--shift-by", type=int)
@click.option("--to-datetime", metavar="YYYY-MM-DDThh:mm:ss.sss", help="Without a zone, UTC.")
@click.option("--by-duration", metavar="PnDTnHnMnS")
@click.option("--timeout", type=int, hidden=True, expose_value=False)
@with_cluster
def command(session: ClientSession, names: tuple[str, ...], **options: Any) -> None:
    """List, describe or delete consumer groups, and reset or delete their offsets."""
    action = one_of(options, *_ACTIONS)
    if action == "list":
        _list(session, options["state"])
        return
    if bool(names) == options["all_groups"]:
        raise click.UsageError(f"--{action} needs either --group or --all-groups.")
    names = names or tuple(each.id for each in _consumer_groups(session))
    for group in names:
        if action == "describe":
            _describe(session, groups.describe_group(session, group), options)
        elif action == "delete":
            groups.delete_group(session, group)
        elif action == "reset-offsets":
            _reset(session, group, options, several=len(names) > 1)
        else:
            _delete_offsets(session, group, options)
    if action == "delete":
        listed = ", ".join(f"'{group}'" for group in names)
        say(f"Deletion of requested consumer groups ({listed}) was successful.")


def _consumer_groups(session: ClientSession) -> list[groups.GroupListing]:
    return [each for each in groups.list_groups(session) if each.type in ("classic", "consumer")]


def _list(session: ClientSession, states: str | None) -> None:
    found = _consumer_groups(session)
    if states is None:
        for each in found:
            say(each.id)
        return
    wanted = states.lower().replace(",", " ").split()
    rows = [(each.id, each.state) for each in found if not wanted or each.state.lower() in wanted]
    print_columns("GROUP STATE", rows, gap=False)


def _describe(session: ClientSession, group: GroupDescription, options: dict[str, Any]) -> None:
    if not group.members:
        click.echo(f"\nConsumer group {group.id!r} has no active members.", err=True)
    if options["state"] is not None:
        node_id, address = session.retry("find the group", lambda: session.coordinator(group.id))
        state = (group.id, address, f"({node_id})", group.assignor or None, group.state)
        head = "GROUP COORDINATOR (ID) ASSIGNMENT-STRATEGY STATE #MEMBERS"
        print_columns(head, [(*state, len(group.members))])
    elif options["members"]:
        rows: list[list[object]] = [
            [group.id, each.id, each.host, each.client_id, len(each.assignment)]
            + [_spell(each.assignment)] * options["verbose"]
            for each in group.members
        ]
        head = "GROUP CONSUMER-ID HOST CLIENT-ID #PARTITIONS" + " ASSIGNMENT" * options["verbose"]
        if rows:
            print_columns(head, rows)
    else:
        _describe_offsets(session, group)


def _describe_offsets(session: ClientSession, group: GroupDescription) -> None:
    """Lag is a difference of offsets, as in Kafka. `tinybroker groups describe` counts records."""
    owners = {at: (m.id, m.host, m.client_id) for m in group.members for at in m.assignment}
    rows = []
    for topic, index, offset, end, *_ in lag.backlogs(session, group):
        if offset is not None or (topic, index) in owners:
            behind = None if offset is None or end is None else end - offset
            owner = owners.get((topic, index), (None,) * 3)
            rows.append((group.id, topic, index, offset, end, behind, *owner))
    head = "GROUP TOPIC PARTITION CURRENT-OFFSET LOG-END-OFFSET LAG CONSUMER-ID HOST CLIENT-ID"
    if rows:
        print_columns(head, rows)


def _spell(partitions: list[TopicPartition]) -> str | None:
    return (
        ";".join(
            f"{topic}:{','.join(str(index) for name, index in partitions if name == topic)}"
            for topic in dict(partitions)
        )
        or None
    )


def _partitions(session: ClientSession, texts: tuple[str, ...]) -> list[TopicPartition]:
    found = []
    for text in texts:
        if not (match := re.fullmatch(r"([^:]+)(?::([0-9]{1,9}(?:,[0-9]{1,9})*))?", text)):
            raise click.UsageError(f"--topic {text!r} is not NAME[:PARTITION,...].")
        every = range(len(topics.describe_topic(session, match[1]).partitions))
        found += [(match[1], int(index)) for index in (match[2].split(",") if match[2] else every)]
    return found


def _delete_offsets(session: ClientSession, group: str, options: dict[str, Any]) -> None:
    if not (partitions := _partitions(session, options["topic"])):
        raise click.UsageError("--delete-offsets needs --topic.")
    groups.delete_offsets(session, group, partitions)
    say(f"Request succeeded for deleting offsets from group {group}.")
    print_columns("TOPIC PARTITION STATUS", ((*each, "Successful") for each in partitions))


def _reset(session: ClientSession, group: str, options: dict[str, Any], several: bool) -> None:
    move = one_of(options, *_MOVES)
    if bool(options["topic"]) == options["all_topics"] or (
        options["execute"] and options["dry_run"]
    ):
        raise click.UsageError("Give either --topic or --all-topics, and --execute or --dry-run.")
    try:
        if (found := groups.describe_group(session, group)).members:
            raise ArgumentError(
                f"Assignments can only be reset if the group {group!r} is inactive, but the "
                f"current state is {found.state}."
            )
    except BrokerError as error:
        if error.code != ErrorCode.GROUP_ID_NOT_FOUND:
            raise
    before = groups.committed(session, group)
    partitions = _partitions(session, options["topic"]) or list(before)
    after: dict[TopicPartition, int] = {}
    for topic in dict(partitions):
        current = {index: before.get((name, index)) for name, index in partitions if name == topic}
        moved = _move(session, topic, current, move, options[move.replace("-", "_")])
        after |= {(topic, index): offset for index, offset in moved.items()}
    if options["execute"]:
        groups.commit(session, group, after)
    elif not options["dry_run"]:
        click.echo("WARN: Nothing is changed without --execute.", err=True)
    rows = [(group, *place, offset) for place, offset in sorted(after.items())]
    if not options["export"]:
        print_columns("GROUP TOPIC PARTITION NEW-OFFSET", rows)
        return
    for row in rows:
        say(",".join(map(str, row if several else row[1:])))


def _move(
    session: ClientSession, topic: str, current: dict[int, int | None], move: str, value: Any
) -> dict[int, int]:
    """An offset outside a log becomes that log's start or end."""

    def offsets(at: int) -> dict[int, int]:
        return topics.offsets(session, topic, at, committed=False, partitions=current)

    starts, ends = offsets(topics.EARLIEST), offsets(topics.LATEST)
    if move in ("to-earliest", "to-latest"):
        return starts if move == "to-earliest" else ends
    if move in ("to-datetime", "by-duration"):
        found = offsets(max(0, _timestamp_ms(move, value)))
        return {index: ends[index] if at < 0 else at for index, at in found.items()}
    wanted = {}
    for index, at in current.items():
        if move == "shift-by" and at is None:
            raise ArgumentError(f"partition {index} of {topic!r} has no committed offset to shift")
        at = ends[index] if at is None else at
        wanted[index] = value if move == "to-offset" else at + value * (move == "shift-by")
    return {index: max(starts[index], min(at, ends[index])) for index, at in wanted.items()}


def _timestamp_ms(move: str, text: str) -> int:
    try:
        if move == "to-datetime":
            moment = datetime.fromisoformat(text)
            return round(1000 * moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
        if not (match := _DURATION.fullmatch(text.upper())) or not any(match.groups()):
            raise ValueError
        parts = zip(match.groups("0"), _UNITS_S, strict=True)
        return round(1000 * (time.time() - sum(float(count) * unit for count, unit in parts)))
    except (ValueError, OverflowError):
        raise click.UsageError(f"--{move} {text!r} is not in the form of ISO 8601.") from None
