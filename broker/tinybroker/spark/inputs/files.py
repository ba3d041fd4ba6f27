"""Any supported file as records and bad rows."""

import codecs
import zipfile
import zlib
from collections.abc import Iterator
from zoneinfo import ZoneInfoNotFoundError

from tinybroker.client.errors import ArgumentError
from tinybroker.client.topics import check_range
from tinybroker.spark.inputs import csv_file, dates, decoding, json_file, model, parquet_file
from tinybroker.spark.inputs.model import BadRow, Entry, InputError, ReadOptions, Source

_BY_SUFFIX = {".csv": "csv", ".tsv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl"}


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
    delimiter = options.delimiter
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise ArgumentError(f"{delimiter!r} cannot be the delimiter, which is one character")
    if not all(options.columns):
        raise ArgumentError("a column's name cannot be empty")
    try:
        "".encode(codecs.lookup(options.encoding or "utf-8").name)
    except LookupError:
        raise ArgumentError(f"there is no text encoding {options.encoding!r}") from None
    try:
        dates.zone(options.timezone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ArgumentError(f"there is no time zone {options.timezone!r}") from None


def read_file(source: Source) -> Iterator[Entry | BadRow]:
    """In the file's order, and in bounded memory."""
    try:
        yield from _read(source)
    except InputError as error:
        raise InputError(f"{source.path}: {error}") from None
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile, NotImplementedError) as error:
        raise InputError(f"{source.path}: {getattr(error, 'strerror', None) or error}") from None


def _read(source: Source) -> Iterator[Entry | BadRow]:
    path, wanted = source.path, source.options.format
    if path.is_dir():
        raise InputError("it is a directory, but not an archive; name the files in it")
    if path.exists() and not path.is_file():
        raise InputError("it is not a regular file, which is needed to read it twice")
    with path.open("rb") as file:
        magic = file.read(4)
    if wanted == "parquet" or (wanted is None and magic == b"PAR1"):
        return parquet_file.read(source)
    encoding = decoding.find_encoding(source)
    first = next(filter(None, map(str.strip, decoding.lines(path, encoding))), None)
    if first is None:
        raise InputError("it is empty")
    if "\0" in first:
        raise InputError("it is not text in a known encoding; see --encoding")
    if first.startswith("```"):
        raise InputError("it begins with a code fence; remove the lines with ```")
    named = [_BY_SUFFIX[each] for each in map(str.lower, path.suffixes) if each in _BY_SUFFIX]
    chosen = wanted or (named[-1] if named else "jsonl" if first[0] in "{[" else "csv")
    read = json_file.read if chosen == "jsonl" else csv_file.read
    return read(source, encoding)
