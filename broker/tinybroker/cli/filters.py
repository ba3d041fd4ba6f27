"""The options that say which records to read, for `consume` and `topics copy`."""

import os
import re
import time
from collections.abc import Callable
from datetime import datetime
from typing import Any

import click

from tinybroker.client.search import Query, RecordFilter

_NUMBER = click.IntRange(0, 2**63 - 1)
_UNIT_MS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 604_800_000}
_SPAN = re.compile(rf"([0-9]{{1,15}}(?:\.[0-9]+)?) ?({'|'.join(_UNIT_MS)}) ?")


def iso_time_ms(text: str) -> int | None:
    """An ISO 8601 time, which is local unless it has a zone. None if it is no such thing."""
    try:
        moment = datetime.fromisoformat(text.strip().upper())
        return max(0, round(moment.timestamp() * 1_000_000) // 1000)
    except (ValueError, OverflowError):
        return None


def _time(_: click.Context, __: click.Parameter, given: str | None) -> int | None:
    if given is None:
        return None
    text = given.strip()
    if re.fullmatch("[0-9]{12,18}", text):  # a shorter number may be meant as seconds, or a date
        return int(text)
    if re.fullmatch(f"(?:{_SPAN.pattern})+", text):
        ago_ms = sum(float(count) * _UNIT_MS[unit] for count, unit in _SPAN.findall(text))
        return max(0, time.time_ns() // 1_000_000 - round(ago_ms))
    if text.isdigit() or (found := iso_time_ms(text)) is None:
        raise click.BadParameter(
            f"{given!r} is not a time such as 2026-01-31T09:00Z, a span before now such as 1h30m "
            f"(in {', '.join(_UNIT_MS)}), or milliseconds since 1970"
        )
    return found


def _regex(_: click.Context, __: click.Parameter, text: str | None) -> re.Pattern[str] | None:
    try:
        return None if text is None else re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise click.BadParameter(f"{text!r} is not a regular expression: {error}") from None


def _header(text: str) -> tuple[str, bytes | None]:
    name, equals, value = text.partition("=")
    return name.strip(), os.fsencode(value) if equals else None


_OPTIONS = [
    click.option("--pattern", metavar="REGEX", callback=_regex, help="Every topic of such a name."),
    click.option(
        "--partition", type=click.IntRange(0, 2**31 - 1), metavar="N", help="[default: all]"
    ),
    click.option("--from", "start", type=_NUMBER, metavar="OFFSET", help="[default: the first]"),
    click.option("--latest", is_flag=True, help="Start at each partition's last record."),
    click.option("--last", type=_NUMBER, metavar="N", help="Only the newest N that match."),
    click.option("--since", metavar="TIME", callback=_time, help="ISO 8601, or a span such as 1h."),
    click.option("--until", metavar="TIME", callback=_time, help="Only records before this time."),
    click.option("--key", "keys", multiple=True, help="Only records with this key."),
    click.option("--grep", metavar="REGEX", callback=_regex, help="Only values that hold a match."),
    click.option(
        "--header", "headers", multiple=True, metavar="KEY[=VALUE]", help="Only with this header."
    ),
    click.option("--max", "limit", type=_NUMBER, metavar="N", help="Stop after N records."),
    click.option("--follow", is_flag=True, help="At the end, wait for more."),
    click.option("--uncommitted", is_flag=True, help="Also read open and aborted transactions."),
]


def filter_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that `to_query` takes."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def to_query(
    topic: str | None,
    *,
    pattern: re.Pattern[str] | None,
    since: int | None,
    until: int | None,
    keys: tuple[str, ...],
    grep: re.Pattern[str] | None,
    headers: tuple[str, ...],
    uncommitted: bool,
    **others: Any,
) -> Query:
    source = pattern or topic
    if source is None or (pattern is not None and topic is not None):
        raise click.UsageError("Give one topic to read, or a --pattern in its place.")
    if since is not None and until is not None and since > until:
        raise click.UsageError("--since is later than --until.")
    where = RecordFilter(
        tuple(map(os.fsencode, keys)), tuple(map(_header, headers)), grep, since, until
    )
    query = Query(source, where, committed=not uncommitted, **others)
    if query.latest + (query.start is not None) + (query.last is not None) > 1:
        raise click.UsageError("Give only one of --from, --latest and --last.")
    return query
