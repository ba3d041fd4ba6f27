"""CSV in two passes: one to learn what the columns hold, one to write each row as JSON."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from typing import TypeVar

from tinybroker.spark.inputs import dates, decoding
from tinybroker.spark.inputs.columns import Census, Column, Kind, decide, json_text, null_cells
from tinybroker.spark.inputs.layout import Layout, Row, find_layout, rows
from tinybroker.spark.inputs.model import (
    BadRow,
    BadValueError,
    Entry,
    InputError,
    ReadOptions,
    Source,
    require_column,
)

T = TypeVar("T")

_CHUNK_CHARS = 1 << 20
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|totale|totaal|somme|suma):?", re.I)


def read(source: Source, encoding: str) -> Iterator[Entry | BadRow]:
    layout = find_layout(source, encoding)

    def chunks() -> Iterator[list[Row | BadRow]]:
        return _chunks(decoding.lines(source.path, encoding), layout)

    censuses = [Census(null_cells(source.options)) for _ in layout.names]
    last: Row | None = None
    for chunk in chunks():
        if good := [row for row in chunk if isinstance(row, Row)]:
            last = good[-1]
            for census, cells in zip(censuses, _transposed(good), strict=True):
                census.add(cells)
    table = _Table(layout, censuses, source.options)
    source.note(f"has {table.contents()}")
    totals_line = last.line if last and table.sums_up(last, chunks()) else None
    for chunk in chunks():
        yield from table.entries(chunk, totals_line)


def _chunks(lines: Iterator[str], layout: Layout) -> Iterator[list[Row | BadRow]]:
    """The rows of data, each with as many cells as there are names."""
    found = rows(lines, layout.delimiter, layout.first_line)
    header = next(found).text.strip() if layout.has_header else None
    width = len(layout.names)
    named = max(index for index, name in enumerate(layout.names, 1) if name)
    chunk: list[Row | BadRow] = []
    size = 0
    for row in found:
        if isinstance(row, Row):
            if row.blank:
                continue
            count = len(row.cells)
            if row.text.strip() == header:
                row = BadRow(row.line, "it repeats the header", row.text)
            elif count < named or (count > width and any(map(str.strip, row.cells[width:]))):
                reason = f"it has {count} fields between {layout.delimiter!r}, not {named}"
                row = BadRow(row.line, reason, row.text)
            elif count != width:
                row.cells[:] = (row.cells + [""] * width)[:width]
        chunk.append(row)
        size += len(row.text)
        if size > _CHUNK_CHARS:
            yield chunk
            chunk, size = [], 0
    yield chunk


def _transposed(good: Sequence[Row]) -> list[tuple[str, ...]]:
    return list(zip(*(row.cells for row in good), strict=True))


class _Table:
    def __init__(self, layout: Layout, censuses: Sequence[Census], options: ReadOptions) -> None:
        names = [name or f"column_{number}" for number, name in enumerate(layout.names, 1)]
        if repeated := [name for at, name in enumerate(names) if name in names[:at]]:
            raise InputError(
                f"two columns are named {repeated[0]!r}; "
                f"rename them with --header-line {layout.first_line} --columns"
            )
        as_text = {require_column(names, name) for name in options.text}
        self._columns = decide(names, censuses, options, as_text, layout.delimiter)
        self._kept = [at for at, name in enumerate(layout.names) if name or not censuses[at].empty]
        fields = (f"{json_text(names[at]).replace('%', '%%')}:%s" for at in self._kept)
        self._template = f"{{{','.join(fields)}}}"
        self._key = None if options.key is None else require_column(names, options.key)
        self._time = None if options.timestamp is None else require_column(names, options.timestamp)
        self._options = options

    def contents(self) -> str:
        """What each column was taken for, so that a price that stayed text does not go unseen."""
        names: dict[Kind, list[str]] = {}
        for column in (self._columns[at] for at in self._kept):
            names.setdefault(column.kind, []).append(column.name)
        return "; ".join(f"{kind.value} in {', '.join(own)}" for kind, own in names.items())

    def entries(
        self, chunk: Sequence[Row | BadRow], totals_line: int | None
    ) -> Iterator[Entry | BadRow]:
        good = [row for row in chunk if isinstance(row, Row)]
        cells = _transposed(good) or [()] * len(self._columns)
        failures: dict[int, str] = {}  # by line

        def converted(at: int | None, convert: Callable[[Column, str], T]) -> Sequence[T | None]:
            """Most cells repeat, so each distinct one is converted once."""
            if at is None:
                return [None] * len(good)
            done: dict[str, T] = {}
            reasons: dict[str, str] = {}
            for cell in set(cells[at]):
                try:
                    done[cell] = convert(self._columns[at], cell)
                except BadValueError as error:
                    reasons[cell] = str(error)
            for row in good if reasons else ():
                if row.cells[at] in reasons:
                    failures.setdefault(row.line, reasons[row.cells[at]])
            return list(map(done.get, cells[at]))

        if totals_line is not None:
            failures[totals_line] = "it is a row of totals"
        values = zip(*[converted(at, Column.as_json) for at in self._kept], strict=True)
        keys = converted(self._key, Column.as_key)
        times = converted(self._time, self._timestamp_ms)
        parts = zip(values, keys, times, strict=True)
        for row in chunk:
            if isinstance(row, BadRow):
                yield row
                continue
            fields, key, timestamp_ms = next(parts)
            try:
                if row.line in failures:
                    raise BadValueError(failures[row.line])
                value = decoding.utf8(self._template % fields)
                yield Entry(row.line, None if key is None else key.encode(), value, timestamp_ms)
            except BadValueError as error:
                yield BadRow(row.line, str(error), row.text)

    def sums_up(self, last: Row, chunks: Iterator[list[Row | BadRow]]) -> bool:
        """Whether the last row says that it is a total, and in some column is one."""
        if not _TOTAL.fullmatch(next(filter(None, map(str.strip, last.cells)))):
            return False
        sums = {at: Decimal() for at, each in enumerate(self._columns) if each.kind is Kind.NUMBER}
        for chunk in chunks:
            for row in chunk:
                if isinstance(row, Row) and row.line != last.line:
                    sums = {at: total + self._amount(row, at) for at, total in sums.items()}
        return any(total and total == self._amount(last, at) for at, total in sums.items())

    def _amount(self, row: Row, at: int) -> Decimal:
        with contextlib.suppress(BadValueError):
            return Decimal(self._columns[at].plain(row.cells[at]) or 0)
        return Decimal()

    def _timestamp_ms(self, column: Column, cell: str) -> int:
        return dates.timestamp_ms(column.plain(cell), self._options)
