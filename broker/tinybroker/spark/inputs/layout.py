"""Finds the table in a CSV file: its delimiter, its header, and what stands above that."""

import collections
import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import clevercsv

from tinybroker.spark.inputs import dates, decoding, numbers
from tinybroker.spark.inputs.model import BadRow, InputError, Source, quoted

_DELIMITERS = ",;\t|"
_SAMPLE_LINES = 200
_SNIFFED_CHARS = 16 << 10
_DECLARATION = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_HEADER_ADVICE = "give the header's line with --header-line, or the names with --columns"


class Row(NamedTuple):
    line: int
    cells: list[str]
    text: str

    @property
    def blank(self) -> bool:
        return not any(map(str.strip, self.cells))


class Layout(NamedTuple):
    """The table begins on `first_line`, with its header if it has one. A name may be empty."""

    delimiter: str
    first_line: int
    has_header: bool
    names: list[str]


def rows(lines: Iterable[str], delimiter: str, first_line: int = 1) -> Iterator[Row | BadRow]:
    held: list[str] = []

    def holding() -> Iterator[str]:
        for line in itertools.islice(lines, first_line - 1, None):
            held.append(line)
            yield line

    csv.field_size_limit(max(csv.field_size_limit(), decoding.MAX_LINE_CHARS))
    # A space that is not the delimiter must not hide the quote that follows it.
    reader = csv.reader(
        holding(), delimiter=delimiter, strict=True, skipinitialspace=delimiter != " "
    )
    while True:
        line = first_line + reader.line_num
        try:
            yield Row(line, next(reader), "".join(held))
        except StopIteration:
            return
        except csv.Error as error:
            reason = f'its quotes do not pair up ({error}); a quote within quotes is written ""'
            yield BadRow(line, reason, "".join(held))
        held.clear()


def find_layout(source: Source, encoding: str) -> Layout:
    options = source.options
    start = options.header_line or 1
    sample = list(itertools.islice(decoding.lines(source.path, encoding), start + _SAMPLE_LINES))
    declared = _DECLARATION.fullmatch(sample[0])
    if declared and options.header_line is None:
        start = 2
    delimiter = options.delimiter or (declared[1] if declared else _sniff(sample[start - 1 :]))
    table = [row for row in rows(sample, delimiter, start) if isinstance(row, Row)]
    if options.columns:
        return Layout(delimiter, start, options.header_line is not None, list(options.columns))
    if all(row.blank for row in table):
        raise InputError(f"it has no header; {_HEADER_ADVICE}")
    header = table[0] if options.header_line else _find_header(table)
    if header.blank or header.line != (options.header_line or header.line):
        raise InputError(f"line {start} is not a header")
    for row in rows(sample[: header.line - 1], delimiter, start):
        if isinstance(row, BadRow):
            raise InputError(f"line {row.line}: {row.reason}")
    if any(not row.blank for row in table if row.line < header.line):
        source.note(f"has its header on line {header.line}, and what is above is left out")
    return Layout(delimiter, header.line, True, [cell.strip() for cell in header.cells])


def _sniff(sample: Sequence[str]) -> str:
    """The library chooses among the delimiters that split most rows alike."""
    fitting = [each for each in _DELIMITERS if _splits_evenly(sample, each)]
    if len(fitting) > 1:
        text = "".join(sample)[:_SNIFFED_CHARS].rpartition("\n")[0].replace("\0", "")
        dialect = clevercsv.Sniffer().detect(text, delimiters=fitting)
        if dialect is None or dialect.delimiter not in fitting:
            choice = " or ".join(map(repr, fitting))
            raise InputError(f"its delimiter may be {choice}; say which with --delimiter")
        return str(dialect.delimiter)
    return fitting[0] if fitting else max(_DELIMITERS, key="".join(sample[:1]).count)


def _splits_evenly(sample: Sequence[str], delimiter: str) -> bool:
    table = [row for row in rows(sample, delimiter) if isinstance(row, Row) and not row.blank]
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
