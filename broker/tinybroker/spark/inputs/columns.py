"""Decides the type of each CSV column, once for all files of a call, and writes cells as JSON.

No column decides anything for another.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tinybroker.spark.inputs import census, csv_rows, dates, declared, model, numbers
from tinybroker.spark.inputs.census import Census, ColumnKind
from tinybroker.spark.inputs.declared import Declared
from tinybroker.spark.inputs.model import BadValueError, Layout, ReadOptions, quoted
from tinybroker.spark.inputs.records import json_text

_ORDER_NAMES = {"dmy": "dates, day first,", "mdy": "dates, month first,"}


class Column(NamedTuple):
    """Of `spellings`, the first is the column's. With more, what could be either is refused."""

    name: str
    kind: ColumnKind
    spellings: Sequence[str]
    nulls: frozenset[str]
    prefers_point: bool  # between commas, 1.234 is hardly ever a thousand and more
    century_start: int
    declared: Declared | None
    kept: bool  # one with no name and no values is not

    @property
    def unchanged(self) -> str | None:
        """A pattern of cells that are their own JSON."""
        if (
            self.kind is not ColumnKind.NUMBER
            or self.declared
            or any(map(numbers.readings, self.nulls))
        ):
            return None
        if list(self.spellings) == ["."]:
            return r"^(0|-?[1-9]\d{0,17})$|^-?(0|[1-9]\d{0,17})\.\d+$"
        return census.WHOLE_NUMBER

    def plain(self, raw: str) -> str | None:
        """The cell's value, without the quotes that JSON gives to text."""
        cell = csv_rows.content(raw)
        if self.kind is not ColumnKind.TEXT:
            cell = cell.strip()
        try:
            if cell in self.nulls:
                if self.declared and self.declared.required:
                    raise BadValueError("it is null, which --schema does not allow")
                return None
            if (value := self._value(cell)) is not None:
                return self.declared.fitted(value) if self.declared else value
        except BadValueError as error:
            raise BadValueError(f"column {self.name!r}: {error}") from None
        raise BadValueError(
            f"column {self.name!r} holds {self.kind.value}, but here {quoted(cell)}; --null "
            f"{quoted(cell)} makes that null, and --text {self.name!r} keeps the column as text"
        )

    def as_key(self, raw: str) -> str | None:
        value = self.plain(raw)
        return numbers.as_key(value) if value and self.kind is ColumnKind.NUMBER else value

    def as_json(self, raw: str) -> str:
        value = self.plain(raw)
        if value is None:
            return "null"
        bare = self.kind in (ColumnKind.NUMBER, ColumnKind.BOOLEAN)
        return value if bare and not numbers.not_finite(value) else json_text(value)

    def _value(self, cell: str) -> str | None:
        if self.kind is ColumnKind.TEXT:
            return cell
        if self.kind is ColumnKind.BOOLEAN:
            return cell.lower() if cell.lower() in ("true", "false") else None
        if self.kind is ColumnKind.DATE:
            if not dates.is_date(cell):
                return None
            if len(self.spellings) != 1:
                unordered = dates.iso(cell, None, self.century_start)
                if not self.spellings:
                    return unordered
            return dates.iso(cell, self.spellings[0], self.century_start)
        found = numbers.readings(cell)
        return self._number(cell, found) if found else numbers.not_finite(cell)

    def _number(self, cell: str, found: dict[str, str]) -> str:
        if not self.spellings and self.prefers_point and "," not in cell and "." in found:
            return found["."]
        if len(self.spellings) != 1 and len(set(found.values())) > 1:
            raise BadValueError(
                f"{quoted(cell)} may be {' or '.join(found.values())}; "
                "name the decimal mark with --decimal . or --decimal ,"
            )
        mark = self.spellings[0] if self.spellings else next(iter(found))
        if mark not in found:
            raise BadValueError(
                f"{quoted(cell)} is not a number with the decimal mark {mark!r}; "
                "see --decimal and --text"
            )
        return found[mark]


class CountedFile(NamedTuple):
    layout: Layout
    censuses: Sequence[Census]


def names_of(layout: Layout) -> list[str]:
    return [name or f"column_{number}" for number, name in enumerate(layout.names, 1)]


def null_cells(options: ReadOptions, name: str) -> frozenset[str]:
    return frozenset({"", *map(str.strip, options.nulls_of(name))})


def declared_types(options: ReadOptions, names: Sequence[str]) -> list[Declared | None]:
    """`--text` comes before `--schema`, and that before `--all-text`."""
    text = Declared("string")
    named = declared.parse(options.schema) | dict.fromkeys(options.text, text)
    given = {model.find_column(names, name): each for name, each in named.items()}
    return [given.get(at, text if options.all_text else None) for at in range(len(names))]


def decide(
    files: Sequence[CountedFile], options: ReadOptions, note: Callable[[str], None]
) -> list[list[Column]]:
    """Columns of one name have one type and one order of dates. Where files differ, it is text.

    The decimal mark is each file's own.
    """
    kinds: dict[str, set[ColumnKind]] = {}
    together: dict[str, Census] = {}
    paired = {}
    for layout, censuses in files:
        for name, own in zip(names_of(layout), censuses, strict=True):
            kind = census.kind_of(own)
            if kind is ColumnKind.NUMBER and _may_be_lists(own, layout, options):
                kind, paired[name] = ColumnKind.TEXT, True
            kinds.setdefault(name, set()).update([kind] if kind else [])
            together.setdefault(name, Census()).update(own)

    def column(layout: Layout, at: int, name: str, own: Census, given: Declared | None) -> Column:
        kind = next(iter(kinds[name])) if len(kinds[name]) == 1 else ColumnKind.TEXT
        kind = given.kind if given else kind
        chosen, votes = options.decimal, own
        if kind is ColumnKind.DATE:
            chosen, votes = options.date_order, together[name]
        spellings = [chosen] if chosen else census.spellings(votes, kind)
        nulls, point, kept = (
            null_cells(options, name),
            layout.delimiter == ",",
            bool(layout.names[at] or own),
        )
        return Column(name, kind, spellings, nulls, point, options.century_start, given, kept)

    decided = []
    for layout, censuses in files:
        names = names_of(layout)
        parts = zip(names, censuses, declared_types(options, names), strict=True)
        decided.append([column(layout, at, *each) for at, each in enumerate(parts)])
    every = {each.name: each for columns in decided for each in columns if each.kept}
    if every:
        note(_contents(list(every.values())))
    for name, each in every.items():
        if name in paired and not each.declared:
            note(f"column {name!r} stays text, as 1,2 may be a list; see --decimal ,")
        is_time = model.find_column([name], options.timestamp or "") is not None
        if (each.kind is ColumnKind.DATE or is_time) and any(v.short_year for v in together[name]):
            note(f"in column {name!r}, {dates.century_note(options.century_start)}")
    return decided


def _may_be_lists(own: Census, layout: Layout, options: ReadOptions) -> bool:
    """Who writes decimal commas seldom puts commas between cells too."""
    with_comma = [vote.pair for vote in own if vote.spelling == ","]
    return layout.delimiter == "," and not options.decimal and bool(with_comma) and all(with_comma)


def _contents(columns: Sequence[Column]) -> str:
    """What each column was taken for, so that a price that stayed text does not go unseen."""
    names: dict[str, list[str]] = {}
    for column in columns:
        dated = column.kind is ColumnKind.DATE and column.spellings
        order = _ORDER_NAMES.get(column.spellings[0]) if dated else None
        names.setdefault(order or column.kind.value, []).append(column.name)
    return "found " + "; ".join(f"{kind} in {', '.join(own)}" for kind, own in names.items())
