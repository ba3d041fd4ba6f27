"""`tinybroker consume`."""

import json
import os
import sys
from typing import Any

import click

from tinybroker.cli.filters import filter_options, to_query
from tinybroker.cli.options import json_option, topic_argument, with_session
from tinybroker.cli.schemas.options import open_registry, registry_option
from tinybroker.client.envelopes import to_envelope
from tinybroker.client.reader import Record
from tinybroker.client.search import Search
from tinybroker.client.session import ClientSession
from tinybroker.local.terminal import printable


@click.command("consume")
@topic_argument("topic", required=False)
@filter_options
@click.option("--key-separator", metavar="TEXT", help="Print the key and TEXT before each value.")
@click.option("--decode", is_flag=True, help="Print each value as JSON, by its schema.")
@registry_option
@json_option
@with_session
def command(
    session: ClientSession,
    topic: str | None,
    key_separator: str | None,
    decode: bool,
    url: str | None,
    as_json: bool,
    **filters: Any,
) -> None:
    """Print a topic's values, one a line, by partition and offset. No group is joined.

    With --json each line is an object with the whole record, which `produce --from-json` takes.
    With --decode a record that cannot be decoded is named, and the command ends with status 1.
    """
    query, decoder = to_query(topic, **filters), None
    if decode:
        from tinybroker.cli.schemas.records import LineDecoder

        decoder = LineDecoder(open_registry(session, url))
        query = query._replace(where=query.where._replace(decode=decoder.value))
    elif url is not None:
        raise click.UsageError("--schema-registry needs --decode.")
    search = Search(session, query)
    output = sys.stdout.buffer
    separator = None if key_separator is None else os.fsencode(key_separator.replace("\\t", "\t"))
    on_terminal = output.isatty()

    def line(record: Record) -> bytes | None:
        if decoder is not None:
            if (value := decoder.value(record)) is None:
                return None
            if as_json:
                return json.dumps(decoder.envelope(record, value)).encode()
            key = None if separator is None else decoder.key(record)
            record = record._replace(value=value.encode(), key=key.encode() if key else record.key)
        if as_json:
            return json.dumps(to_envelope(record)).encode()
        label = f"{printable(record.topic)}: ".encode() if on_terminal and topic is None else b""
        return label + _plain(record, separator, on_terminal)

    for batch in search.batches():
        output.writelines(each + b"\n" for each in map(line, batch) if each is not None)
        output.flush()
    if decoder is not None and decoder.failures:
        sys.exit(1)


def _plain(record: Record, separator: bytes | None, escape: bool) -> bytes:
    """A pipe gets the bytes as they are. A terminal gets nothing that it would act on."""
    parts = [record.value or b""] if separator is None else [record.key or b"", record.value or b""]
    if escape:
        parts = [printable(part.decode(errors="backslashreplace")).encode() for part in parts]
    return (separator or b"").join(parts)
