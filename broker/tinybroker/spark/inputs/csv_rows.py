"""CSV's grammar: where rows and cells end.

A cell is kept as it was written, with its quotes, since those decide whether its spaces count.
Python's `csv` does not tell.
"""

import functools
import re
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tinybroker.spark.inputs import decoding
from tinybroker.spark.inputs.model import BadRow, Block, Layout

_UNPAIRED = 'its quotes do not pair up; a quote within quotes is written ""'
_UNDECODED = re.compile("[\ud800-\udfff]")


class Row(NamedTuple):
    line: int
    cells: list[str]  # without their quotes
    text: str

    @property
    def blank(self) -> bool:
        return not any(map(str.strip, self.cells))


class Cells(NamedTuple):
    """A block's rows of data: those that fit the layout, by column, and the others."""

    lines: pa.Array
    texts: pa.Array
    columns: list[pa.Array]
    bad: list[BadRow]


class _Grammar:
    def __init__(self, delimiter: str) -> None:
        mark = re.escape(delimiter)
        # Spaces must not hide the quote that follows them, unless they are the delimiter.
        pad = "" if delimiter == " " else " *+"
        opened = f'{pad}"[^"]*+(?:""[^"]*+)*+'
        bare = rf'(?!{pad}")[^{mark}\r\n]*+'
        cell = f'(?:{opened}"{pad}|{bare})'
        # After a quote that closes in the middle of a cell, the row ends with the line.
        row = rf'(?:{cell}{mark})*+(?:{opened}"[^\r\n]*+|{bare})'
        self._whole_rows = re.compile(rf"(?:{row}(?:\r\n?|\n))*+")
        self._row = re.compile(rf"({row}|.+?(?=(?:\r\n?|\n)?\Z))(?:\r\n?|\n|\Z)", re.DOTALL)
        self._cell = re.compile(f"({cell}){mark}")
        self._delimiter = delimiter

    def whole_rows(self, text: str) -> int:
        found = self._whole_rows.match(text) if '"' in text else None
        return len(text) if found is None else found.end()

    def split(self, text: str, first: int) -> tuple[list[int], list[str]]:
        """Each row's line and text."""
        texts = self._row.findall(text) if '"' in text else decoding.split_lines(text)
        lines = list(range(first, first + len(texts)))
        if '"' in text:
            for at, each in enumerate(texts):
                lines[at] = first
                first += 1 + decoding.count_lines(each)
        return lines, texts

    def cells(self, row: str) -> list[str] | None:
        """None if its quotes do not pair up."""
        if '"' not in row:
            return row.split(self._delimiter)
        found = self._cell.findall(row + self._delimiter)
        return found if sum(map(len, found)) + len(found) == len(row) + 1 else None


grammar = functools.cache(_Grammar)


def content(cell: str) -> str:
    """What is between the quotes or, without any, between the spaces."""
    if cell.lstrip(" ").startswith('"'):
        return cell.strip(" ")[1:-1].replace('""', '"')
    return cell.strip()


def rows(text: str, delimiter: str, first: int = 1) -> list[Row | BadRow]:
    rules = grammar(delimiter)
    return [
        BadRow(line, _UNPAIRED, row)
        if (cells := rules.cells(row)) is None
        else Row(line, list(map(content, cells)), row)
        for line, row in zip(*rules.split(text, first), strict=True)
    ]


def read_cells(block: Block, layout: Layout) -> Cells:
    rules, text = grammar(layout.delimiter), decoding.text_of(block.data)
    lines, texts = rules.split(text, block.first)
    bad = []
    if not text.isascii() and _UNDECODED.search(text):
        for at in (at for at, row in enumerate(texts) if _UNDECODED.search(row)):
            bad.append(BadRow(lines[at], decoding.OTHER_ENCODING, texts[at]))
            texts[at] = ""
    written = pa.array(texts, pa.string())
    if '"' in text:
        split = pa.array([rules.cells(row) or [] for row in texts], pa.list_(pa.string()))
    else:
        split = pc.split_pattern(written, layout.delimiter)
    counts, width = pc.list_value_length(split), len(layout.names)

    # Arrow finds the few rows that need a closer look.
    odd = pc.or_(pc.not_equal(counts, width), pc.invert(pc.match_substring_regex(written, r"\w")))
    if layout.header is not None:
        odd = pc.or_(odd, pc.match_substring(written, _UNDECODED.sub("", layout.header.strip())))
    if layout.delimiter.isalnum() or layout.delimiter == "_":
        odd = pa.repeat(True, len(texts))
    keep = [True] * len(texts)
    for at in pc.indices_nonzero(odd).to_pylist():
        cells = rules.cells(texts[at])
        if cells is not None and not any(content(cell).strip() for cell in cells):
            keep[at] = False
        elif reason := _fault(texts[at], cells, layout):
            keep[at] = False
            bad.append(BadRow(lines[at], reason, texts[at]))

    kept = pa.array(keep, pa.bool_())
    starts, counts = split.offsets[:-1].filter(kept), counts.filter(kept)
    columns = [
        split.values.take(pc.if_else(pc.greater(counts, at), pc.add(starts, at), None)).fill_null(
            ""
        )
        for at in range(width)
    ]
    return Cells(pa.array(lines, pa.int64()).filter(kept), written.filter(kept), columns, bad)


def _fault(text: str, cells: list[str] | None, layout: Layout) -> str | None:
    if cells is None:
        return _UNPAIRED
    if layout.header is not None and text.strip() == layout.header.strip():
        return "it repeats the header"
    named = max(index for index, name in enumerate(layout.names, 1) if name)
    if len(cells) < named or any(content(cell).strip() for cell in cells[len(layout.names) :]):
        return f"it has {len(cells)} fields between {layout.delimiter!r}, not {named}"
    return None
