"""What a CSV column holds, judged by all of its cells. The counts of several blocks add up."""

import collections
import enum
import functools
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tinybroker.spark.inputs import csv_rows, dates, numbers

WHOLE_NUMBER = r"^(0|-?[1-9]\d{0,17})$"

_CACHED_CELLS = 1 << 15
_LONGEST_VALUE_CHARS = 100
# These say nothing about their column. They are null only if the user says so.
_PLACEHOLDERS = frozenset({"na", "n/a", "null", "none", "nil", "-", "--", "?", "\\n", "#n/a"})


class ColumnKind(enum.Enum):
    TEXT = "text"
    CODE = "codes"
    NUMBER = "numbers"
    BOOLEAN = "true and false"
    DATE = "dates"


class Vote(NamedTuple):
    kind: ColumnKind | None
    spelling: str | None = None  # the only decimal mark, or order of a date, that fits
    pair: bool = False  # 1,2
    short_year: bool = False


Census = collections.Counter[Vote]

# The commonest cells, which Arrow counts without Python. Each has the vote that `_vote` gives it.
_PLAIN = {
    WHOLE_NUMBER: Vote(ColumnKind.NUMBER),
    r"^-?(0|[1-9]\d{0,17})\.(\d\d?|\d{4,40})$": Vote(ColumnKind.NUMBER, "."),
}


def count(cells: pa.Array, nulls: frozenset[str]) -> Census:
    census = Census()
    counted = pc.value_counts(cells)
    counted = counted.filter(pc.invert(pc.is_in(counted.field(0), pa.array(sorted(nulls)))))
    for pattern, vote in _PLAIN.items():
        plain = pc.match_substring_regex(counted.field(0), pattern)
        census[vote] += pc.sum(counted.field(1).filter(plain)).as_py() or 0
        counted = counted.filter(pc.invert(plain))
    for raw, times in zip(counted.field(0).to_pylist(), counted.field(1).to_pylist(), strict=True):
        if (cell := csv_rows.content(raw).strip()) not in nulls:
            short = len(cell) < _LONGEST_VALUE_CHARS
            census[_vote(cell) if short else Vote(ColumnKind.TEXT)] += times
    return +census


def kind_of(census: Census) -> ColumnKind | None:
    """One code makes a column text. A stray word does not: its row is at fault."""
    counts: collections.Counter[ColumnKind] = collections.Counter()
    for vote, times in census.items():
        if vote.kind is not None:
            counts[vote.kind] += times
    if not counts:
        return None
    kind, times = counts.most_common(1)[0]
    return kind if 2 * times > counts.total() and ColumnKind.CODE not in counts else ColumnKind.TEXT


def spellings(census: Census, kind: ColumnKind) -> list[str]:
    """Those that some cell needs, the commonest first."""
    counts: collections.Counter[str] = collections.Counter()
    for vote, times in census.items():
        if vote.kind is kind and vote.spelling:
            counts[vote.spelling] += times
    return [spelling for spelling, _ in counts.most_common()]


@functools.lru_cache(_CACHED_CELLS)
def _vote(cell: str) -> Vote:
    if numbers.is_code(cell):
        return Vote(ColumnKind.CODE)
    if cell.lower() in _PLACEHOLDERS or numbers.not_finite(cell) or numbers.is_doubtful(cell):
        return Vote(None)
    if marks := numbers.readings(cell):
        mark = next(iter(marks)) if len(marks) == 1 else None
        return Vote(ColumnKind.NUMBER, mark, pair=mark == "," and numbers.is_pair(cell))
    if dates.is_date(cell):
        orders = dates.readings(cell).keys() - {"ymd"}
        order = orders.pop() if len(orders) == 1 else None
        return Vote(ColumnKind.DATE, order, short_year=dates.has_short_year(cell))
    return Vote(ColumnKind.BOOLEAN if cell.lower() in ("true", "false") else ColumnKind.TEXT)
