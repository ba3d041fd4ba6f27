"""What a CSV column holds, judged by all of its cells, and each cell as JSON."""

import collections
import enum
import functools
import json
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tinybroker.spark.inputs import dates, numbers
from tinybroker.spark.inputs.model import BadValueError, ReadOptions, quoted

_CACHED_CELLS = 1 << 15
_CACHED_CHARS = 100
# These say nothing about their column. They are null only if the user says so.
_PLACEHOLDERS = frozenset(
    {"na", "n/a", "nan", "null", "none", "nil", "-", "--", "?", "\\n", "#n/a", "inf", "-inf"}
)


class Kind(enum.Enum):
    TEXT = "text"
    CODE = "codes"
    NUMBER = "numbers"
    BOOLEAN = "true and false"
    DATE = "dates"


class _Vote(NamedTuple):
    kind: Kind | None
    spelling: str | None = None  # the only decimal mark, or order of a date, that fits


class Census:
    """Counts the kinds of cell in one column."""

    def __init__(self, nulls: frozenset[str]) -> None:
        self._nulls = nulls
        self._votes: collections.Counter[_Vote] = collections.Counter()

    def add(self, cells: Iterable[str]) -> None:
        for raw, count in collections.Counter(cells).items():
            if (cell := raw.strip()) not in self._nulls:
                self._votes[_vote(cell) if len(cell) < _CACHED_CHARS else _Vote(Kind.TEXT)] += count

    @property
    def empty(self) -> bool:
        return not self._votes

    @property
    def kind(self) -> Kind:
        """One code makes a column text. A stray word does not: its row is at fault."""
        counts: collections.Counter[Kind] = collections.Counter()
        for vote, count in self._votes.items():
            if vote.kind is not None:
                counts[vote.kind] += count
        if not counts or Kind.CODE in counts:
            return Kind.TEXT
        kind, count = counts.most_common(1)[0]
        return kind if 2 * count > counts.total() else Kind.TEXT

    def spellings(self, kind: Kind) -> collections.Counter[str]:
        votes = self._votes.items() if self.kind is kind else ()
        return collections.Counter(
            {vote.spelling: count for vote, count in votes if vote.kind is kind and vote.spelling}
        )


class Column(NamedTuple):
    name: str
    kind: Kind
    spelling: str | None
    nulls: frozenset[str]
    prefers_point: bool  # between commas, 1.234 is hardly ever a thousand and more

    def plain(self, raw: str) -> str | None:
        """The cell's value, without the quotes that JSON gives to text."""
        cell = raw.strip()
        if cell in self.nulls:
            return None
        if self.kind is Kind.TEXT:
            return cell
        if self.kind is Kind.BOOLEAN and cell.lower() in ("true", "false"):
            return cell.lower()
        try:
            if self.kind is Kind.DATE and dates.is_date(cell):
                return dates.iso(cell, self.spelling)
            if self.kind is Kind.NUMBER and (found := numbers.readings(cell)):
                return self._number(cell, found)
        except BadValueError as error:
            raise BadValueError(f"column {self.name!r}: {error}") from None
        raise BadValueError(
            f"column {self.name!r} holds {self.kind.value}, but here {quoted(cell)}; --null "
            f"{quoted(cell)} makes that null, and --text {self.name!r} keeps the column as text"
        )

    def as_key(self, raw: str) -> str | None:
        value = self.plain(raw)
        return numbers.as_key(value) if value and self.kind is Kind.NUMBER else value

    def as_json(self, raw: str) -> str:
        value = self.plain(raw)
        if value is None:
            return "null"
        return value if self.kind in (Kind.NUMBER, Kind.BOOLEAN) else json_text(value)

    def _number(self, cell: str, found: dict[str, str]) -> str:
        if self.spelling in found:
            return found[self.spelling]
        if self.spelling is not None:
            raise BadValueError(
                f"{quoted(cell)} is not a number with the decimal mark {self.spelling!r}; "
                "see --decimal and --text"
            )
        if self.prefers_point and "," not in cell and "." in found:
            return found["."]
        if len(values := set(found.values())) > 1:
            raise BadValueError(
                f"{quoted(cell)} may be {' or '.join(found.values())}; "
                "name the decimal mark with --decimal . or --decimal ,"
            )
        return values.pop()


json_text = json.JSONEncoder(ensure_ascii=False).encode


def decide(
    names: Sequence[str],
    censuses: Sequence[Census],
    options: ReadOptions,
    as_text: set[int],
    delimiter: str,
) -> list[Column]:
    """A column whose own cells leave its spelling open follows the others, if those agree."""
    nulls = null_cells(options)
    columns = []
    for index, (name, census) in enumerate(zip(names, censuses, strict=True)):
        kind = Kind.TEXT if index in as_text else census.kind
        spelling = options.decimal if kind is Kind.NUMBER else options.date_order
        if spelling is None and (own := census.spellings(kind)):
            spelling = own.most_common(1)[0][0]
        if spelling is None:
            typed = (each for at, each in enumerate(censuses) if at not in as_text)
            others = {found for each in typed for found in each.spellings(kind)}
            spelling = others.pop() if len(others) == 1 else None
        columns.append(Column(name, kind, spelling, nulls, prefers_point=delimiter == ","))
    return columns


def null_cells(options: ReadOptions) -> frozenset[str]:
    return frozenset({"", *map(str.strip, options.null)})


@functools.lru_cache(_CACHED_CELLS)
def _vote(cell: str) -> _Vote:
    if numbers.is_code(cell):
        return _Vote(Kind.CODE)
    if cell.lower() in _PLACEHOLDERS or numbers.is_doubtful(cell):
        return _Vote(None)
    if marks := numbers.readings(cell):
        return _Vote(Kind.NUMBER, next(iter(marks)) if len(marks) == 1 else None)
    if dates.is_date(cell):
        orders = dates.readings(cell).keys() - {"ymd"}
        return _Vote(Kind.DATE, orders.pop() if len(orders) == 1 else None)
    return _Vote(Kind.BOOLEAN if cell.lower() in ("true", "false") else Kind.TEXT)
