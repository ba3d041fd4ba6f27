"""`tinybroker produce`."""

import itertools
import os
import sys
from collections.abc import Callable
from io import BufferedReader
from typing import cast

import click

from tinybroker.cli.options import json_option, topic_argument, with_session
from tinybroker.cli.output import print_json
from tinybroker.cli.schemas.options import file_options, open_registry, registry_option
from tinybroker.cli.sender import Outgoing, Sender, repartition_option
from tinybroker.client import topics
from tinybroker.client.envelopes import from_envelope, is_envelope
from tinybroker.client.lines import read_lines
from tinybroker.client.session import ClientSession
from tinybroker.client.writer import ProducerRecord
from tinybroker.errors import ArgumentError
from tinybroker.local.terminal import split_pair, warn

_CHUNK_BYTES = 256 << 10

_Encode = Callable[[str, bytes], bytes | None]  # given what to call the line, and its value


def _text_encoding(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    try:
        "a".encode(name or "utf-8")
    except (LookupError, UnicodeError):
        raise click.BadParameter(f"{name!r} is not a text encoding") from None
    return name or None


@click.command("produce")
@topic_argument("topic")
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
@click.option("--from-json", is_flag=True, help="Each line is a record from `consume --json`.")
@click.option(
    "--value-schema",
    type=click.Path(readable=False),
    metavar="FILE",
    help="Each value is JSON, and is written with this schema.",
)
@file_options
@registry_option
@repartition_option
@json_option
@with_session
def command(
    session: ClientSession,
    topic: str,
    partition: int | None,
    key: str | None,
    key_separator: str | None,
    headers: tuple[str, ...],
    encoding: str | None,
    from_json: bool,
    value_schema: str | None,
    schema_type: str | None,
    references: tuple[str, ...],
    url: str | None,
    repartition: bool,
    as_json: bool,
) -> None:
    """Append each line of standard input to a topic, as one record."""
    if (key is not None) + (key_separator is not None) + from_json > 1:
        raise click.UsageError("Give only one of --key, --key-separator and --from-json.")
    if key_separator == "":
        raise click.UsageError("--key-separator is empty.")
    if repartition and (partition is not None or not from_json):
        raise click.UsageError("--repartition needs --from-json, and takes no --partition.")
    pairs = [(name, os.fsencode(value)) for name, value in map(split_pair, headers)]
    encode = _encoder(session, topic, value_schema, schema_type, references, url, from_json)
    parse = _envelopes(repartition) if from_json else _PlainLines(key, key_separator, encode)
    sender = Sender(session, topic)
    if partition is not None:
        topics.offsets(session, topic, topics.EARLIEST, partitions=[partition])  # it exists
    stdin = cast(BufferedReader, sys.stdin.buffer)
    numbers = itertools.count(1)
    with sender.counting():
        for lines in read_lines(iter(lambda: stdin.read1(_CHUNK_BYTES), b""), encoding):
            batch: list[Outgoing] = []
            try:
                for line in lines:
                    if item := parse(f"line {next(numbers)}", line):
                        batch.append(_with(item, pairs, partition))
            except ArgumentError:
                sender.send(batch)  # all that came before the bad line
                raise
            sender.send(batch)
    if as_json:
        print_json(sender.summary())
    elif sys.stderr.isatty():
        warn(f"records written to {topic}: {sender.count}")


def _encoder(
    session: ClientSession,
    topic: str,
    path: str | None,
    schema_type: str | None,
    references: tuple[str, ...],
    url: str | None,
    from_json: bool,
) -> _Encode | None:
    if path is None:
        if schema_type or references or url is not None:
            raise click.UsageError(
                "--schema-type, --reference and --schema-registry need --value-schema."
            )
        return None
    if from_json:
        raise click.UsageError("Give only one of --value-schema and --from-json.")
    from tinybroker.cli.schemas.records import LineEncoder

    return LineEncoder(open_registry(session, url), topic, path, schema_type, references).encode


def _with(item: Outgoing, headers: list[tuple[str, bytes]], partition: int | None) -> Outgoing:
    if headers:
        item = item._replace(record=item.record._replace(headers=[*item.record.headers, *headers]))
    return item if partition is None else item._replace(partition=partition)


def _envelopes(repartition: bool) -> Callable[[str, bytes], Outgoing | None]:
    def parse(origin: str, line: bytes) -> Outgoing | None:
        if not line.strip():
            return None
        try:
            partition, record = from_envelope(line)
        except ArgumentError as error:
            raise ArgumentError(f"{origin}: {error}") from None
        return Outgoing(origin, record, None if repartition else partition)

    return parse


class _PlainLines:
    """Makes a record of each line, and warns once of each sign of a mistake."""

    def __init__(self, key: str | None, separator: str | None, encode: _Encode | None) -> None:
        self._encode = encode
        self._key = None if key is None else os.fsencode(key)
        self._separator_text = separator
        self._separator = None if separator is None else os.fsencode(separator.replace("\\t", "\t"))
        self._first = True
        self._all_utf8 = True

    def __call__(self, origin: str, line: bytes) -> Outgoing | None:
        if self._encode is None:
            self._warn_of_mistakes(origin, line)
        elif not line.strip():
            return None
        key, value = self._key, line
        if self._separator is not None:
            key, found, value = line.partition(self._separator)
            if not line:
                return None
            if not found:
                raise ArgumentError(f"{origin} has no {self._separator_text!r} after its key")
        content = value if self._encode is None else self._encode(origin, value)
        return Outgoing(origin, ProducerRecord(content, key))

    def _warn_of_mistakes(self, origin: str, line: bytes) -> None:
        if self._first and line:
            self._first = False
            if is_envelope(line):
                warn(
                    f"{origin} looks like a record from `consume --json`, and is sent as plain "
                    "text; to copy the records themselves, give --from-json"
                )
        if self._all_utf8:
            try:
                line.decode()
            except UnicodeDecodeError:
                self._all_utf8 = False
                warn(f"{origin} is not UTF-8 and is sent as it is; to convert it, give --encoding")
