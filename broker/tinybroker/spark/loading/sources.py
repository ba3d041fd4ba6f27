"""The files that a call names, with the columns that their directories give them."""

import functools
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote

from tinybroker.spark.archive_directory import ArchiveDirectory
from tinybroker.spark.inputs import census, columns, files
from tinybroker.spark.inputs.model import BadValueError, Constant, InputError, ReadOptions
from tinybroker.spark.inputs.records import json_text
from tinybroker.spark.locations import LocalLocation, Location, locate

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_HIVE_LEVEL = re.compile(r"([^=]+)=(.*)", re.DOTALL)
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
# Their logs say which files count, so the files alone would bring deleted rows back.
_TABLES = {
    "_delta_log": "a Delta table",
    ".hoodie": "a Hudi table",
    "_spark_metadata": "the output of a streaming query",
}


class Source(NamedTuple):
    """`identity` is the same however the file was named."""

    location: Location
    identity: str
    levels: dict[str, str | None]  # of the directories `name=value` above it
    is_archive: bool = False


def find(
    given: Sequence[Location], spark: Callable[[], "SparkSession"], rejects: Location | None
) -> list[Source]:
    """In the order given, and a directory's files by name. Each comes once."""

    @functools.cache
    def refuse_table(url: str) -> None:
        if (kind := _table_kind(locate(url, spark))) is not None:
            raise InputError(
                f"{url.removeprefix('file://')} is {kind}, whose files alone are not its rows; "
                "read it with Spark, and load the DataFrame"
            )

    found: dict[str, Source] = {}
    left_out = None if rejects is None else _identity(rejects)
    for location in given:
        with files.blamed_on(str(location)):
            own = _below(location, left_out)
        for source in own:
            # A table's files lie in it, in `data`, or in the directories of its partitions.
            directory = source.location.url
            for _ in range(0 if source.is_archive else len(source.levels) + 3):
                if (directory := directory.rpartition("/")[0]).count("/") >= 2:
                    refuse_table(directory + "/" * (directory.count("/") == 2))
            found.setdefault(source.identity, source)
    if left_out in found:
        raise InputError(f"{rejects} is being loaded, so it cannot also take the rejects")
    return list(found.values())


def constants(found: Sequence[Source], options: ReadOptions) -> list[list[Constant]]:
    """A directory's value is text, unless all of that name are plain whole numbers."""

    def cell(name: str, text: str | None) -> str | None:
        return None if text is None or text in columns.null_cells(options, name) else text

    worded = {
        name
        for source in found
        for name, text in source.levels.items()
        if not re.fullmatch(census.WHOLE_NUMBER, cell(name, text) or "0", re.ASCII)
    }

    def constant(name: str, text: str | None) -> Constant:
        (given,) = columns.declared_types(options, [name])
        kind = census.ColumnKind.TEXT if name in worded else census.ColumnKind.NUMBER
        kind = given.kind if given else kind
        order = options.date_order if kind is census.ColumnKind.DATE else options.decimal
        spellings, nulls = [order] if order else [], columns.null_cells(options, name)
        column = columns.Column(
            name, kind, spellings, nulls, True, options.century_start, given, True
        )
        written = '"{}"'.format((text or "").replace('"', '""'))
        try:
            json_text(name + written).encode()
            return Constant(name, column.as_key(written), column.as_json(written))
        except (BadValueError, UnicodeError) as error:
            raise InputError(f"the directory {name}={text}: {error}") from None

    return [[constant(*level) for level in source.levels.items()] for source in found]


def _below(location: Location, left_out: str | None) -> list[Source]:
    if (status := location.stat()) is None:
        raise InputError("No such file or directory")
    if not status.is_dir:
        if isinstance(location, LocalLocation) and not location.path.is_file():
            raise InputError("it is not a regular file, which is needed to read it twice")
        return [_source(location, 0)]
    if ArchiveDirectory(location).exists:
        return [Source(location, _identity(location), {}, is_archive=True)]
    listed = location.walk(_is_hidden)
    inside = [_source(location / path, path.count("/")) for path in listed if listed[path].size]
    if not (inside := [each for each in inside if each.identity != left_out]):
        raise InputError("it is a directory with no files to load")
    return inside


def _source(location: Location, depth: int) -> Source:
    """Levels count within the directory that was named, and in an unbroken run above it."""
    levels: list[tuple[str, str | None]] = []
    for up, name in enumerate(reversed(location.url.split("/")[3:-1])):
        if level := _HIVE_LEVEL.fullmatch(name):
            levels.append(
                (unquote(level[1]), None if level[2] == _HIVE_NULL else unquote(level[2]))
            )
        elif up >= depth:
            break
    return Source(location, _identity(location), dict(reversed(levels)))


def _identity(location: Location) -> str:
    return (
        str(Path(location.path).resolve()) if isinstance(location, LocalLocation) else location.url
    )


def _is_hidden(name: str) -> bool:
    """As Spark has it, and the lock files of spreadsheets."""
    return name.startswith((".", "~$")) or (name.startswith("_") and "=" not in name)


def _table_kind(directory: Location) -> str | None:
    try:
        for marker, kind in _TABLES.items():
            if (directory / marker).exists():
                return kind
        if (status := (directory / "metadata").stat()) and status.is_dir:
            names = (directory / "metadata").children()
            if any(name.endswith(".metadata.json") for name in names):
                return "an Iceberg table"
    except OSError:
        pass  # one may be allowed to read a file, and not to look around above it
    return None
