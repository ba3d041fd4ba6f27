"""`tinybroker produce`."""

import os
import random
import sys
from collections.abc import Sequence
from io import BufferedReader
from typing import cast

import click

from tinybroker.cli.lines import read_lines
from tinybroker.cli.options import json_option, split_pair, with_session
from tinybroker.cli.output import print_json, warn
from tinybroker.client import topics
from tinybroker.client.errors import ArgumentError, BrokerError
from tinybroker.client.session import Session
from tinybroker.client.writer import TOO_LARGE, Outgoing, Writer
from tinybroker.errors import TinybrokerError
from tinybroker_protocol.records import partition_for_key

_CHUNK_BYTES = 256 << 10

_Line = tuple[int, Outgoing]


def _text_encoding(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    try:
        "a".encode(name or "utf-8")
    except (LookupError, UnicodeError):
        raise click.BadParameter(f"{name!r} is not a text encoding") from None
    return name or None


@click.command("produce")
@click.argument("topic")
@click.option(
    "--partition",
    type=click.IntRange(0, 2**31 - 1),
    metavar="N",
    help="[default: by key, as Java clients choose; without one, any]",
)
@click.option("--key", help="The key of every record.")
@click.option("--key-separator", metavar="TEXT", help="Each line is a key, TEXT, and a value.")
@click.option("--header", "headers", multiple=True, metavar="KEY=VALUE", help="For every record.")
@click.option(
    "--encoding",
    callback=_text_encoding,
    help="Convert the input from this to UTF-8.  [default: by its byte order mark, or none]",
)
@json_option
@with_session
def command(
    session: Session,
    topic: str,
    partition: int | None,
    key: str | None,
    key_separator: str | None,
    headers: tuple[str, ...],
    encoding: str | None,
    as_json: bool,
) -> None:
    """Append each line of standard input to a topic, as one record."""
    if key is not None and key_separator is not None:
        raise click.UsageError("Give --key or --key-separator, not both.")
    if key_separator == "":
        raise click.UsageError("--key-separator is empty.")
    pairs = [(name, os.fsencode(value)) for name, value in map(split_pair, headers)]
    fixed_key = None if key is None else os.fsencode(key)
    separator = None if key_separator is None else os.fsencode(key_separator.replace("\\t", "\t"))
    sender = _Sender(session, topic, partition)
    stdin = cast(BufferedReader, sys.stdin.buffer)
    number, all_utf8 = 0, True
    try:
        for lines in read_lines(iter(lambda: stdin.read1(_CHUNK_BYTES), b""), encoding):
            batch: list[_Line] = []
            for line in lines:
                number += 1
                all_utf8 = all_utf8 and _check_utf8(number, line)
                if separator is None:
                    batch.append((number, Outgoing(line, fixed_key, pairs)))
                elif separator in line:
                    line_key, value = line.split(separator, 1)
                    batch.append((number, Outgoing(value, line_key, pairs)))
                elif line:
                    sender.send(batch)
                    raise ArgumentError(f"line {number} has no {key_separator!r} after its key")
            sender.send(batch)
    except TinybrokerError as error:
        raise TinybrokerError(f"{error}; records written: {sender.count}") from None
    if as_json:
        print_json({"topic": topic, "records": sender.count, "partitions": sender.written()})
    elif sys.stderr.isatty():
        warn(f"records written to {topic}: {sender.count}")


def _check_utf8(number: int, line: bytes) -> bool:
    try:
        line.decode()
    except UnicodeDecodeError:
        warn(f"line {number} is not UTF-8 and is sent as it is; to convert it, give --encoding")
        return False
    return True


class _Sender:
    def __init__(self, session: Session, topic: str, partition: int | None) -> None:
        self.count = 0
        self._writer = Writer(session)
        self._topic = topic
        self._partitions = topics.ensure_topic(session, topic)
        if partition is not None:
            topics.offsets(session, topic, topics.EARLIEST, partitions=[partition])  # it exists
        self._partition = partition
        self._turn = random.randrange(self._partitions)
        self._extents: dict[int, tuple[int, int]] = {}

    def written(self) -> list[dict[str, int]]:
        return [
            {"partition": partition, "first_offset": first, "last_offset": last}
            for partition, (first, last) in sorted(self._extents.items())
        ]

    def send(self, lines: Sequence[_Line]) -> None:
        """Lines without a key that arrive together stay together, and so in order."""
        self._turn = (self._turn + 1) % self._partitions
        batches: dict[int, list[_Line]] = {}
        for line in lines:
            batches.setdefault(self._place(line[1].key), []).append(line)
        for partition, batch in batches.items():
            self._append(partition, batch)

    def _place(self, key: bytes | None) -> int:
        if self._partition is not None:
            return self._partition
        return self._turn if key is None else partition_for_key(key, self._partitions)

    def _append(self, partition: int, lines: Sequence[_Line]) -> None:
        try:
            offset = self._writer.append(self._topic, partition, [record for _, record in lines])
        except BrokerError as error:
            if error.code not in TOO_LARGE or len(lines) == 1:
                raise TinybrokerError(f"line {lines[0][0]}: {error}") from None
            half = len(lines) // 2
            self._append(partition, lines[:half])
            self._append(partition, lines[half:])
            return
        self.count += len(lines)
        first, _ = self._extents.get(partition, (offset, offset))
        self._extents[partition] = (first, offset + len(lines) - 1)
