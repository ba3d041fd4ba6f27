"""What a reader is told, and what it gives back."""

import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from tinybroker.client.errors import ArgumentError

FORMATS = ("csv", "jsonl", "parquet")
DECIMAL_MARKS = (".", ",")
DATE_ORDERS = ("dmy", "mdy", "ymd")
EPOCH_UNITS = ("s", "ms", "us", "ns", "spreadsheet")

_QUOTED_CHARS = 60


class InputError(ArgumentError):
    """A file cannot be read as a whole."""


class BadValueError(Exception):
    """One row cannot be read. The message names the cause and, if there is one, the way out."""


class ReadOptions(NamedTuple):
    key: str | None = None
    timestamp: str | None = None
    null: Sequence[str] = ()
    text: Sequence[str] = ()
    format: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    header_line: int | None = None
    columns: Sequence[str] = ()
    decimal: str | None = None
    date_order: str | None = None
    timezone: str = "UTC"
    epoch_unit: str | None = None


class Entry(NamedTuple):
    """One record. `line` is where its row begins; in Parquet, the row's number."""

    line: int
    key: bytes | None
    value: bytes
    timestamp_ms: int | None


class BadRow(NamedTuple):
    line: int
    reason: str
    text: str


class Source(NamedTuple):
    """A file, how to read it, and where to say what was guessed."""

    path: Path
    options: ReadOptions
    note: Callable[[str], None]


def quoted(value: object) -> str:
    text = str(value)
    return repr(text if len(text) <= _QUOTED_CHARS else f"{text[:_QUOTED_CHARS]}...")


def find_column(names: Sequence[str], wanted: str) -> int | None:
    """By its exact name, or else by the one name that differs only in case or composition."""
    if wanted in names:
        return names.index(wanted)
    similar = [index for index, name in enumerate(names) if _folded(name) == _folded(wanted)]
    return similar[0] if len(similar) == 1 else None


def require_column(names: Sequence[str], wanted: str) -> int:
    index = find_column(names, wanted)
    if index is None:
        raise InputError(f"there is no column {wanted!r}, only {', '.join(map(quoted, names))}")
    return index


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()
