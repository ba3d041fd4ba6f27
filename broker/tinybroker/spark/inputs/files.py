"""Any supported file: sniffed and cut into blocks in one place, and each block encoded anywhere."""

import codecs
import contextlib
import itertools
import re
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from zoneinfo import ZoneInfoNotFoundError

import pyarrow as pa

from tinybroker.client.topics import check_range
from tinybroker.errors import ArgumentError
from tinybroker.spark.inputs import (
    columns,
    csv_file,
    csv_rows,
    dates,
    declared,
    decoding,
    json_file,
    layout,
    model,
    parquet_file,
    workbook,
)
from tinybroker.spark.inputs.csv_file import CsvTable
from tinybroker.spark.inputs.model import Block, Constant, InputError, ReadOptions

_BY_SUFFIX = {".csv": "csv", ".tsv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl"}
_MARKUP = re.compile(r"<(?:[?!]|[A-Za-z_][\w:.-]*(?:/?>\s*(?:$|<|[^<]*</)|\s+[\w:.-]+\s*=|\s*$))")
_ENCODERS = {
    "jsonl": json_file.encode_lines,
    "array": json_file.encode_array,
    "parquet": parquet_file.encode,
}


class InputFile(NamedTuple):
    """All that is needed to encode a file's blocks. CSV and a workbook have a `table`."""

    name: str
    format: str
    constants: Sequence[Constant] = ()
    table: CsvTable | None = None


def check_options(options: ReadOptions) -> None:
    choices = {
        "format": model.FORMATS,
        "decimal": model.DECIMAL_MARKS,
        "date_order": model.DATE_ORDERS,
        "epoch_unit": model.EPOCH_UNITS,
    }
    for name, allowed in choices.items():
        if (value := getattr(options, name)) not in (None, *allowed):
            raise ArgumentError(f"{name} must be one of {allowed}, not {value!r}")
    if options.header_line is not None:
        check_range("header_line", options.header_line, 1, 100_000)
    check_range("century_start", options.century_start, 1000, 9900)
    delimiter = options.delimiter
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise ArgumentError(f"{delimiter!r} cannot be the delimiter, which is one character")
    if not all(options.columns):
        raise ArgumentError("a column's name cannot be empty")
    declared.parse(options.schema)
    try:
        "".encode(codecs.lookup(options.encoding or "utf-8").name)
    except LookupError:
        raise ArgumentError(f"there is no text encoding {options.encoding!r}") from None
    try:
        dates.zone(options.timezone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ArgumentError(f"there is no time zone {options.timezone!r}") from None


def check_columns(found: Sequence[InputFile], options: ReadOptions) -> None:
    """Refuse an option that names a column which is not there, or has no file to apply to."""
    every = [each.name for file in found for each in file.constants]
    for file in found:
        if file.table is not None:
            own = [*columns.names_of(file.table.layout), *(each.name for each in file.constants)]
            every += own
            with blamed_on(file.name):
                for name in filter(None, (options.key, options.timestamp)):
                    model.require_column(list(dict.fromkeys(own)), name)
    if every:
        for name in (*options.text, *declared.parse(options.schema)):
            if all(model.find_column([each], name) is None for each in every):
                model.require_column(list(dict.fromkeys(every)), name)
    elif options.schema or options.all_text:
        raise InputError("--schema and --all-text are for CSV; JSON and Parquet keep their types")
    every += filter(None, (options.key, options.timestamp))
    for name, _ in options.null_in:
        if all(model.find_column([each], name) is None for each in every):
            raise InputError(f"--null-in names {name!r}: no CSV column, nor the key or timestamp")


@contextlib.contextmanager
def blamed_on(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile, NotImplementedError) as error:
        raise InputError(f"{name}: {getattr(error, 'strerror', None) or error}") from None


def cut(
    name: str,
    path: Path,
    options: ReadOptions,
    keep: Callable[[Block], None],
    note: Callable[[str], None],
) -> InputFile:
    """Hand the file's blocks to `keep`, in order and in bounded memory."""
    with path.open("rb") as file:
        magic = file.read(4)
        if options.format == "parquet" or (not options.format and magic == parquet_file.MAGIC):
            for block in parquet_file.blocks(file):
                keep(block)
            return InputFile(name, "parquet")
    if options.format == "xlsx" or (
        not options.format and magic[:2] == b"PK" and workbook.is_workbook(path)
    ):
        with tempfile.TemporaryDirectory() as scratch:
            workbook.save_as_csv(path, options.sheet, sheet := Path(scratch, "sheet"))
            as_saved = options._replace(format="csv", encoding="utf-8", delimiter=",")
            if options.decimal == ",":
                raise InputError("a workbook's numbers have no decimal mark; leave out --decimal")
            return _cut_text(name, sheet, as_saved, keep, note)
    if options.sheet is not None:
        raise InputError("it is not a workbook, which --sheet is for")
    return _cut_text(name, path, options, keep, note)


def encode(file: InputFile, block: Block, options: ReadOptions) -> pa.Table:
    """The block's rows, good and bad, as in `records.SCHEMA`."""
    if file.table is not None:
        return csv_file.encode(block, file.table, options, file.constants)
    return _ENCODERS[file.format](block, options, file.constants)


def _cut_text(
    name: str,
    path: Path,
    options: ReadOptions,
    keep: Callable[[Block], None],
    note: Callable[[str], None],
) -> InputFile:
    encoding = options.encoding or decoding.find_encoding(path)
    if options.encoding is None and encoding == "cp1252":
        note("is not UTF-8, and is read as cp1252; --encoding names another")
    with decoding.opened(path, encoding) as text:
        file = InputFile(name, _format(name, decoding.lines(text), options))
    skipped = 0
    if file.format == "csv":
        with decoding.opened(path, encoding) as text:
            count = (options.header_line or 1) + layout.SAMPLE_LINES
            found = layout.find_layout(
                list(itertools.islice(decoding.lines(text), count)), options, note
            )
        names = columns.names_of(found)
        if any("\ud800" <= each <= "\udfff" for each in "".join(names)):
            raise InputError(f"line {found.first_line}: {decoding.OTHER_ENCODING}")
        if repeated := [each for at, each in enumerate(names) if each in names[:at]]:
            raise InputError(
                f"two columns are named {repeated[0]!r}; "
                f"rename them with --header-line {found.first_line} --columns"
            )
        file = file._replace(table=CsvTable(found))
        skipped = found.first_line - 1
        skipped += 0 if found.header is None else 1 + decoding.count_lines(found.header)
    with decoding.opened(path, encoding) as text:
        for _ in range(skipped):
            text.readline(decoding.MAX_ROW_CHARS)
        if file.format == "array":
            blocks = json_file.array_blocks(text)
        elif file.table is None:
            blocks = decoding.blocks(text, 1)
        else:
            rules = csv_rows.grammar(file.table.layout.delimiter)
            blocks = decoding.blocks(text, skipped + 1, rules.whole_rows)
        for block in blocks:
            keep(block)
    return file


def _format(name: str, lines: Iterator[str], options: ReadOptions) -> str:
    first = next(filter(None, map(str.strip, lines)), None)
    if first is None:
        raise InputError("it is empty")
    if "\0" in first:
        raise InputError("it is not text in a known encoding; see --encoding")
    if first.startswith("```"):
        raise InputError("it begins with a code fence; remove the lines with ```")
    if options.format is None and _MARKUP.match(first):
        raise InputError("it is XML or HTML; read it with Spark, and load the DataFrame")
    suffixes = map(str.lower, PurePosixPath(name).suffixes)
    named = [_BY_SUFFIX[each] for each in suffixes if each in _BY_SUFFIX]
    chosen = options.format or (named[-1] if named else "jsonl" if first[0] in "{[" else "csv")
    if chosen == "jsonl" and first == "{":
        raise InputError("it is JSON, but not one object on each line; jq -c . makes it so")
    return "array" if chosen == "jsonl" and first.startswith("[") else chosen
