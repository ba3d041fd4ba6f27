"""CSV in two passes over its blocks: one to learn what the columns hold, one to write JSON."""

import contextlib
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tinybroker.spark.inputs import census, columns, csv_rows, dates, decoding, model, records
from tinybroker.spark.inputs.columns import Column
from tinybroker.spark.inputs.model import BadRow, Block, Constant, Layout, ReadOptions

_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|totale|totaal|somme|suma):?", re.I)


class LastRow(NamedTuple):
    line: int
    cells: list[str]

    @property
    def says_total(self) -> bool:
        words = (csv_rows.content(cell).strip() for cell in self.cells)
        return _TOTAL.fullmatch(next(filter(None, words))) is not None


class Counted(NamedTuple):
    censuses: list[census.Census]
    last: LastRow | None

    def then(self, later: "Counted") -> "Counted":
        added = [one + other for one, other in zip(self.censuses, later.censuses, strict=True)]
        return Counted(added, later.last or self.last)


class CsvTable(NamedTuple):
    layout: Layout
    columns: Sequence[Column] = ()
    totals_line: int | None = None


def count(block: Block, layout: Layout, options: ReadOptions) -> Counted:
    found = csv_rows.read_cells(block, layout)
    censuses = [
        census.count(cells, columns.null_cells(options, name))
        for name, cells in zip(columns.names_of(layout), found.columns, strict=True)
    ]
    if not len(found.lines):
        return Counted(censuses, None)
    cells = [column[-1].as_py() for column in found.columns]
    return Counted(censuses, LastRow(found.lines[-1].as_py(), cells))


def sums(block: Block, table: CsvTable) -> list[Decimal]:
    found = csv_rows.read_cells(block, table.layout)
    return [
        sum((_amount(column, cell) for cell in cells.to_pylist()), Decimal())
        for column, cells in zip(table.columns, found.columns, strict=True)
    ]


def sums_up(last: LastRow, table: CsvTable, with_it: Sequence[Decimal]) -> bool:
    """Whether in some column the last row is the sum of the others."""
    own = map(_amount, table.columns, last.cells)
    return any(total and total == 2 * each for total, each in zip(with_it, own, strict=True))


def encode(
    block: Block, table: CsvTable, options: ReadOptions, constants: Sequence[Constant]
) -> pa.Table:
    found, failures = csv_rows.read_cells(block, table.layout), records.Failures()
    rows, own = len(found.lines), [column.name for column in table.columns]
    added = [each for each in constants if each.name not in own]
    names = [*own, *(each.name for each in added)]
    fields = {
        column.name: failures.converted(cells, column.as_json, column.unchanged).cast(pa.string())
        for column, cells in zip(table.columns, found.columns, strict=True)
        if column.kept
    }
    fields |= {each.name: pa.repeat(each.json, rows) for each in added}

    keys = times = None
    if options.key is not None:
        at = model.require_column(names, options.key)
        if at < len(own):
            keys = failures.converted(found.columns[at], table.columns[at].as_key)
        else:
            keys = [added[at - len(own)].text] * rows
    if options.timestamp is not None:
        at = model.require_column(names, options.timestamp)
        cells = found.columns[at] if at < len(own) else pa.repeat("", rows)

        def timestamp_ms(cell: str) -> int:
            plain = table.columns[at].plain(cell) if at < len(own) else added[at - len(own)].text
            return dates.timestamp_ms(plain, options)

        times = failures.converted(cells, timestamp_ms)

    reasons = failures.reasons(rows)
    if table.totals_line is not None:
        reasons = pc.if_else(
            pc.equal(found.lines, table.totals_line), "it is a row of totals", reasons
        )
    values = records.objects(list(fields), list(fields.values()))
    good = records.table(found.lines, found.lines, found.texts, keys, values, times, reasons)
    if not found.bad:
        return good
    return pa.concat_tables([good, records.from_rows(map(_rejected, found.bad))]).sort_by("place")


def _rejected(row: BadRow) -> tuple[object, ...]:
    return row.line, row.line, decoding.as_written(row.text), None, None, None, row.reason


def _amount(column: Column, cell: str) -> Decimal:
    if column.kind is census.ColumnKind.NUMBER:
        with contextlib.suppress(model.BadValueError):
            if (amount := Decimal(column.plain(cell) or 0)).is_finite():
                return amount
    return Decimal()
