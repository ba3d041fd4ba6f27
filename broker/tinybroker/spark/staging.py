"""Checks a user's file and writes its records as Parquet, from which Spark takes them."""

import hashlib
import json
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TextIO

import pyarrow as pa
import pyarrow.parquet as pq

from tinybroker.spark.inputs.files import read_file
from tinybroker.spark.inputs.model import BadRow, Entry, InputError, Source
from tinybroker_protocol.records.partitioner import murmur2

# `spread`, modulo the number of partitions, is a record's partition.
SCHEMA = "position long, spread long, key binary, value binary, timestamp_ms long"
_ARROW_SCHEMA = pa.schema(
    {
        "position": pa.int64(),
        "spread": pa.int64(),
        "key": pa.binary(),
        "value": pa.binary(),
        "timestamp_ms": pa.int64(),
    }
)
_GROUP_BYTES = 8 << 20
_ENTRY_BYTES = 200
_KEYLESS_RUN = 1000
_NOTE_EVERY_GROUPS = 8
_ENTRY_HEAD = struct.Struct(">iiq")


class Extent(NamedTuple):
    """What decides whether a topic can take some records."""

    rows: int = 0
    keyless: int = 0
    largest_bytes: int = 0
    oldest_ms: int | None = None
    newest_ms: int | None = None

    def merged(self, other: "Extent") -> "Extent":
        times = [self.oldest_ms, self.newest_ms, other.oldest_ms, other.newest_ms]
        known = [each for each in times if each is not None]
        return Extent(
            self.rows + other.rows,
            self.keyless + other.keyless,
            max(self.largest_bytes, other.largest_bytes),
            min(known, default=None),
            max(known, default=None),
        )


class Staged(NamedTuple):
    """`digest` is of the records, so it is the same whatever the file is called."""

    path: Path
    digest: str
    extent: Extent
    rejected: int


def stage(source: Source, path: Path, max_bytes: int, rejects: TextIO | None) -> Staged:
    rejected = 0

    def accepted() -> Iterator[Entry]:
        nonlocal rejected
        for row in read_file(source):
            if isinstance(row, Entry):
                if (size := _size(row)) <= max_bytes:
                    yield row
                    continue
                reason = f"its {size:,} bytes exceed the topic's max.message.bytes"
                row = BadRow(row.line, reason, row.value.decode())
            if rejects is None:
                raise InputError(
                    f"{source.path}:{row.line}: {row.reason} (--rejects FILE collects bad rows)"
                )
            rejected += 1
            row = row._replace(text=row.text.removesuffix("\n"))
            print(json.dumps({"file": str(source.path), **row._asdict()}), file=rejects)

    digest = hashlib.sha256()
    extent = Extent()
    with path.open("wb") as file, pq.ParquetWriter(file, _ARROW_SCHEMA) as writer:
        for count, group in enumerate(_groups(accepted()), 1):
            writer.write_table(_table(group, extent.rows))
            digest.update(b"".join(map(_canonical, group)))
            extent = extent.merged(_extent(group))
            if count % _NOTE_EVERY_GROUPS == 0:
                source.note(f"has {extent.rows:,} good rows so far")
    return Staged(path, digest.hexdigest(), extent, rejected)


def _size(entry: Entry) -> int:
    return len(entry.key or b"") + len(entry.value)


def _groups(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    group: list[Entry] = []
    size = 0
    for entry in entries:
        group.append(entry)
        size += _ENTRY_BYTES + len(entry.value)
        if size > _GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _table(group: list[Entry], first_position: int) -> pa.Table:
    _, keys, values, timestamps = zip(*group, strict=True)
    hashes = {key: murmur2(key) & 0x7FFF_FFFF for key in set(keys) if key is not None}
    positions = range(first_position, first_position + len(group))
    spreads = [hashes.get(key, at // _KEYLESS_RUN) for key, at in zip(keys, positions, strict=True)]
    return pa.table([positions, spreads, keys, values, timestamps], schema=_ARROW_SCHEMA)


def _canonical(entry: Entry) -> bytes:
    _, key, value, timestamp_ms = entry
    head = _ENTRY_HEAD.pack(-1 if key is None else len(key), len(value), timestamp_ms or -1)
    return head + (key or b"") + value


def _extent(group: list[Entry]) -> Extent:
    times = [entry.timestamp_ms for entry in group if entry.timestamp_ms is not None]
    keyless = sum(entry.key is None for entry in group)
    largest = max(map(_size, group))
    return Extent(len(group), keyless, largest, min(times, default=None), max(times, default=None))
