"""`tinybroker consume`."""

import base64
import json
import os
import sys
import time
from collections.abc import Iterator
from itertools import islice

import click

from tinybroker.cli.options import json_option, with_session
from tinybroker.cli.output import printable
from tinybroker.client import topics
from tinybroker.client.reader import Reader, Record, latest_record
from tinybroker.client.session import Session

_FOLLOW_WAIT = 0.25
_NEW_PARTITIONS_WAIT = 1.0
_NUMBER = click.IntRange(0, 2**63 - 1)


@click.command("consume")
@click.argument("topic")
@click.option("--partition", type=click.IntRange(0, 2**31 - 1), metavar="N", help="[default: all]")
@click.option("--from", "start", type=_NUMBER, metavar="OFFSET", help="[default: the first]")
@click.option("--max", "limit", type=_NUMBER, metavar="N", help="Stop after N records.")
@click.option("--latest", is_flag=True, help="Start at each partition's last record.")
@click.option("--follow", is_flag=True, help="At the end, wait for more.")
@click.option("--key-separator", metavar="TEXT", help="Print the key and TEXT before each value.")
@click.option("--uncommitted", is_flag=True, help="Also print open and aborted transactions.")
@json_option
@with_session
def command(
    session: Session,
    topic: str,
    partition: int | None,
    start: int | None,
    limit: int | None,
    latest: bool,
    follow: bool,
    key_separator: str | None,
    uncommitted: bool,
    as_json: bool,
) -> None:
    """Print a topic's values, one a line, by partition and offset. No group is joined.

    With --json each line is an object with the whole record.
    """
    if latest and start is not None:
        raise click.UsageError("Give --from or --latest, not both.")
    only = None if partition is None else [partition]
    positions = _positions(session, topic, only, start, latest, not uncommitted)
    reader = Reader(session, topic, positions, committed=not uncommitted)
    output = sys.stdout.buffer
    separator = None if key_separator is None else os.fsencode(key_separator.replace("\\t", "\t"))
    escape = output.isatty()

    def records() -> Iterator[Record]:
        yield from reader.read_to_end()
        looked = time.monotonic()
        while follow:
            output.flush()
            if only is None and time.monotonic() - looked >= _NEW_PARTITIONS_WAIT:
                count = len(topics.describe_topic(session, topic).partitions)
                added = range(len(reader.positions), count)
                reader.positions |= topics.offsets(
                    session, topic, topics.EARLIEST, partitions=added
                )
                looked = time.monotonic()
            yield from reader.poll(_FOLLOW_WAIT)

    for record in islice(records(), limit):
        output.write((_json_line(record) if as_json else _line(record, separator, escape)) + b"\n")
    output.flush()


def _positions(
    session: Session,
    topic: str,
    only: list[int] | None,
    start: int | None,
    latest: bool,
    committed: bool,
) -> dict[int, int]:
    starts = topics.offsets(session, topic, topics.EARLIEST, partitions=only)
    if start is None and not latest:
        return starts
    ends = topics.offsets(session, topic, committed=committed, partitions=only)
    if start is None:
        last = {each: latest_record(session, topic, each, committed=committed) for each in ends}
        return {each: record.offset if record else ends[each] for each, record in last.items()}
    if start > max(ends.values()):
        return dict.fromkeys(ends, start)  # reading then says where the logs end
    return {each: min(start, end) for each, end in ends.items()}


def _line(record: Record, separator: bytes | None, escape: bool) -> bytes:
    """A pipe gets the bytes as they are. A terminal gets nothing that it would act on."""
    parts = [record.value or b""] if separator is None else [record.key or b"", record.value or b""]
    if escape:
        parts = [printable(part.decode(errors="backslashreplace")).encode() for part in parts]
    return (separator or b"").join(parts)


def _json_line(record: Record) -> bytes:
    fields = {
        "topic": record.topic,
        "partition": record.partition,
        "offset": record.offset,
        "timestamp_ms": record.timestamp_ms,
        **_content("key", record.key),
        **_content("value", record.value),
        "headers": [{"key": key, **_content("value", value)} for key, value in record.headers],
    }
    return json.dumps(fields).encode()


def _content(name: str, content: bytes | None) -> dict[str, str | None]:
    try:
        return {name: None if content is None else content.decode()}
    except UnicodeDecodeError:
        return {f"{name}_base64": base64.b64encode(content or b"").decode()}
