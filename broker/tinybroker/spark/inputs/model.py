"""What a reader is told, and what it gives back."""

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from tinybroker.errors import ArgumentError

FORMATS = ("csv", "jsonl", "parquet", "xlsx")
DECIMAL_MARKS = (".", ",")
DATE_ORDERS = ("dmy", "mdy", "ymd")
EPOCH_UNITS = ("s", "ms", "us", "ns", "spreadsheet")

DEFAULT_CENTURY_START = 1969  # as POSIX has it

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
    null_in: Sequence[tuple[str, str]] = ()
    schema: str | None = None
    all_text: bool = False
    century_start: int = DEFAULT_CENTURY_START
    sheet: str | None = None

    def nulls_of(self, column: str) -> list[str]:
        own = (text for name, text in self.null_in if find_column([column], name) is not None)
        return [*self.null, *own]


class Layout(NamedTuple):
    """A CSV table begins on `first_line`, with `header` if it has one. A name may be empty."""

    delimiter: str
    first_line: int
    header: str | None
    names: list[str]


class Block(NamedTuple):
    """Whole rows of one file, which can be read without the others.

    Text is UTF-8, and `first` the line on which it begins. Anything else is an Arrow stream or a
    Parquet file, and `first` the number of its first row.
    """

    first: int
    data: bytes


class Constant(NamedTuple):
    """A column that a directory's name gives to every row below it."""

    name: str
    text: str | None
    json: str


class BadRow(NamedTuple):
    line: int
    reason: str
    text: str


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
