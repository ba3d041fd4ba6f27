"""Finds the table in a CSV file: its delimiter, its header, and what stands above that."""

import collections
import itertools
import re
from collections.abc import Callable, Sequence

from tinybroker.spark.inputs import csv_rows, dates, numbers
from tinybroker.spark.inputs.csv_rows import Row
from tinybroker.spark.inputs.model import BadRow, InputError, Layout, ReadOptions, quoted

SAMPLE_LINES = 200

_DELIMITERS = ",;\t|"
_LINE_ENDS = "\r\n"
_SNIFFED_CHARS = 16 << 10
_DECLARATION = re.compile(r'"?sep=([^"\r\n])"?\s*', re.IGNORECASE)
_HEADER_ADVICE = "give the header's line with --header-line, or the names with --columns"


def find_layout(sample: Sequence[str], options: ReadOptions, note: Callable[[str], None]) -> Layout:
    """`sample` has the file's first lines."""
    start = options.header_line or 1
    declared = _DECLARATION.fullmatch(sample[0])
    if declared and options.header_line is None:
        start = 2
    delimiter = options.delimiter or (declared[1] if declared else _sniff(sample[start - 1 :]))
    if options.columns and options.header_line is None:
        return Layout(delimiter, start, None, list(options.columns))
    found = csv_rows.rows("".join(sample[start - 1 :]), delimiter, start)
    table = [row for row in found if isinstance(row, Row)]
    if all(row.blank for row in table):
        raise InputError(f"it has no header; {_HEADER_ADVICE}")
    header = table[0] if options.header_line else _find_header(table)
    if (header.blank and not options.columns) or header.line != (
        options.header_line or header.line
    ):
        raise InputError(f"line {start} is not a header")
    for row in found:
        if isinstance(row, BadRow) and row.line < header.line:
            raise InputError(f"line {row.line}: {row.reason}")
    if any(not row.blank for row in table if row.line < header.line):
        note(f"has text above its header on line {header.line}, which is left out")
    names = options.columns or [re.sub("\r\n?", "\n", cell.strip()) for cell in header.cells]
    return Layout(delimiter, header.line, header.text, list(names))


def _sniff(sample: Sequence[str]) -> str:
    """The library chooses among the delimiters that split most rows alike."""
    fitting = [each for each in _DELIMITERS if _splits_evenly(sample, each)]
    if len(fitting) > 1:
        import clevercsv

        lines = "".join(f"{line.rstrip(_LINE_ENDS)}\n" for line in sample)
        text = lines[:_SNIFFED_CHARS].rpartition("\n")[0].replace("\0", "")
        dialect = clevercsv.Sniffer().detect(text, delimiters=fitting)
        if dialect is None or dialect.delimiter not in fitting:
            choice = " or ".join(map(repr, fitting))
            raise InputError(f"its delimiter may be {choice}; say which with --delimiter")
        return str(dialect.delimiter)
    return fitting[0] if fitting else max(_DELIMITERS, key="".join(sample[:1]).count)


def _splits_evenly(sample: Sequence[str], delimiter: str) -> bool:
    found = csv_rows.rows("".join(sample), delimiter)
    table = [row for row in found if isinstance(row, Row) and not row.blank]
    width = _usual_width(table)
    alike = sum(len(row.cells) == width for row in table)
    return width > 1 and (alike > 1 or len(table) == 1)


def _usual_width(table: Sequence[Row]) -> int:
    """That of most cells, so that a long title does not outvote a short table."""
    counts = collections.Counter(len(row.cells) for row in table if not row.blank)
    repeated = [width for width, count in counts.items() if count > 1]
    return max(repeated, key=lambda width: width * counts[width], default=next(iter(counts), 0))


def _find_header(table: Sequence[Row]) -> Row:
    """The first row that names the columns, if all before it is plainly not part of the table."""
    width = _usual_width(table)
    used = set().union(*(_filled(row) for row in table if len(row.cells) == width))
    doubtful: Row | None = None
    for row, following in itertools.zip_longest(table, table[1:]):
        filled = _filled(row)
        if not filled:
            doubtful = None  # an empty row sets a title or an export's details apart
            continue
        worded = not any(_is_data(cell.strip()) for cell in row.cells)
        # An index that a data frame wrote has no name.
        complete = used - {0} <= filled or (len(row.cells) != width and 2 * len(filled) > len(used))
        if complete and worded:
            if doubtful is None:
                return row
            break
        if complete and not (following and following.blank):
            doubtful = doubtful or row
            if len(used) > 2:
                break
        elif len(row.cells) > 1 and 2 * len(filled) >= len(used):
            doubtful = doubtful or row
    row = doubtful or next(row for row in table if not row.blank)
    raise InputError(
        f"line {row.line}, {quoted(row.text.strip())}, may not be the header; {_HEADER_ADVICE}"
    )


def _filled(row: Row) -> set[int]:
    return {index for index, cell in enumerate(row.cells) if cell.strip()}


def _is_data(cell: str) -> bool:
    return bool(numbers.readings(cell)) or dates.is_date(cell)
