"""`kafka-console-producer`."""

import os
import random
import sys
from collections.abc import Iterable, Mapping

import click

from tinybroker.client import topics
from tinybroker.client.lines import read_lines
from tinybroker.client.session import ClientSession
from tinybroker.client.writer import ProducerRecord, Writer
from tinybroker.container.scripts.common import Command, is_on, with_client
from tinybroker.errors import ArgumentError, TinybrokerError
from tinybroker.local.terminal import pairs_option
from tinybroker_protocol.records import partition_for_key

_BATCH_BYTES = 16 << 10  # as Kafka's
_RECORD_BYTES = 16  # about what a record takes beyond its content
_TUNING = """batch-size max-block-ms max-memory-bytes max-partition-memory-bytes
    message-send-max-retries metadata-expiry-ms request-required-acks request-timeout-ms
    retry-backoff-ms socket-buffer-size timeout""".split()  # noqa: SIM905


class LineFormat:
    """A line is `[HEADERS<tab>][KEY<tab>]VALUE`, as Kafka's `LineMessageReader` is told."""

    def __init__(self, options: Mapping[str, str]) -> None:
        def text(name: str, default: str) -> bytes:
            if not (value := options.get(name, default)):
                raise ArgumentError(f"{name} cannot be empty")
            return os.fsencode(value)

        self._options = options
        self._key_end = text("key.separator", "\t")
        self._headers_end = text("headers.delimiter", "\t")
        self._between_headers = text("headers.separator", ",")
        self._in_header = text("headers.key.separator", ":")
        self._null = os.fsencode(options["null.marker"]) if "null.marker" in options else None

    def read(self, line: bytes) -> ProducerRecord:
        """Raises `ValueError`."""
        headers = key = None
        if is_on(self._options, "parse.headers"):
            headers, line = self._split(line, self._headers_end, "headers delimiter")
        if is_on(self._options, "parse.key"):
            key, line = self._split(line, self._key_end, "key separator")
        pairs = (
            [] if headers in (None, self._null) else (headers or b"").split(self._between_headers)
        )
        return ProducerRecord(self._value(line), self._value(key), [*map(self._header, pairs)])

    def _header(self, pair: bytes) -> tuple[str, bytes | None]:
        name, value = self._split(pair, self._in_header, "header key separator")
        if name is None:
            return pair.decode(errors="replace"), None
        return name.decode(errors="replace"), self._value(value)

    def _split(self, text: bytes, mark: bytes, what: str) -> tuple[bytes | None, bytes]:
        first, found, rest = text.partition(mark)
        if not found and not is_on(self._options, "ignore.error"):
            raise ValueError(f"No {what} found")
        return (first, rest) if found else (None, text)

    def _value(self, text: bytes | None) -> bytes | None:
        return None if text == self._null else text


def _tuning_options(command: Command) -> Command:
    """Scripts pass these, and no record depends on them."""
    for name in _TUNING:
        command = click.option(f"--{name}", hidden=True, expose_value=False)(command)
    codec = click.option("--compression-codec", is_flag=False, flag_value="", expose_value=False)
    return codec(click.option("--sync", is_flag=True, expose_value=False)(command))


@click.command()
@click.option("--topic", required=True)
@pairs_option("--reader-property", "--property", "options")
@_tuning_options
@with_client("producer")
def command(
    session: ClientSession, properties: dict[str, str], topic: str, options: dict[str, str]
) -> None:
    """Append each line of standard input, uncompressed and with acks=all."""
    layout, writer, written = LineFormat(options), Writer(session), 0
    for lines in read_lines(iter(lambda: os.read(sys.stdin.fileno(), 1 << 20), b"")):
        records, failure = [], None
        try:
            for line in lines:
                records.append(layout.read(line))
        except ValueError as error:
            failure = f"{error} on line number {written + len(records) + 1}"
        _send(writer, topic, topics.ensure_topic(session, topic), records)
        written += len(records)
        if failure:
            raise TinybrokerError(f"{failure}; records written: {written}")


def _send(writer: Writer, topic: str, partitions: int, records: Iterable[ProducerRecord]) -> None:
    """Records without a key that arrive together stay together, in order."""
    sticky = random.randrange(partitions)
    batches: dict[int, list[ProducerRecord]] = {}
    sizes: dict[int, int] = {}
    for record in records:
        partition = sticky if record.key is None else partition_for_key(record.key, partitions)
        size = _RECORD_BYTES + len(record.key or b"") + len(record.value or b"")
        if partition in batches and sizes[partition] + size > _BATCH_BYTES:
            writer.append(topic, partition, batches.pop(partition))
            del sizes[partition]
        batches.setdefault(partition, []).append(record)
        sizes[partition] = sizes.get(partition, 0) + size
    for partition, batch in batches.items():
        writer.append(topic, partition, batch)
