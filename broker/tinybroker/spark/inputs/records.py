"""The rows of a block as an Arrow table of records, and what the readers build it with."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tinybroker.spark.inputs.model import BadValueError

# A row's `place` rises through the file: its line, or its number where lines do not tell rows
# apart. `text` is the row as it was written. A bad row has a `reason`, and no record.
SCHEMA = pa.schema(
    {
        "place": pa.int64(),
        "line": pa.int64(),
        "text": pa.binary(),
        "key": pa.binary(),
        "value": pa.binary(),
        "timestamp_ms": pa.int64(),
        "reason": pa.string(),
    }
)

json_text = json.JSONEncoder(ensure_ascii=False).encode


class Failures:
    """Converts columns, and keeps the first reason why each row could not be."""

    def __init__(self) -> None:
        self._reasons: list[pa.Array] = []

    def converted(
        self, cells: pa.Array, convert: Callable[[str], object], unchanged: str | None = None
    ) -> pa.Array:
        """Most cells repeat, so each distinct one is converted once.

        One that matches the pattern `unchanged` is its own result, and is not even looked at.
        """
        if unchanged is not None:
            rest = pc.invert(pc.match_substring_regex(cells, unchanged))
            changed = self.converted(pc.if_else(rest, cells, None), convert)
            return pc.if_else(rest, changed.cast(pa.string()), cells)
        distinct = cells.dictionary_encode()
        results: list[object] = []
        reasons: dict[int, str] = {}
        for at, cell in enumerate(distinct.dictionary.to_pylist()):
            try:
                results.append(convert(cell))
            except BadValueError as error:
                results.append(None)
                reasons[at] = str(error)
        if reasons:
            each = pa.array(map(reasons.get, range(len(results))), pa.string())
            self._reasons.append(each.take(distinct.indices))
        return pa.array(results).take(distinct.indices)

    def reasons(self, rows: int) -> pa.Array:
        return pc.coalesce(*self._reasons, pa.nulls(rows, pa.string()))


def objects(names: Sequence[str], fields: Sequence[pa.Array]) -> pa.Array:
    """A JSON object for each row. Each of `fields` holds JSON."""
    parts: list[object] = []
    for name, column in zip(names, fields, strict=True):
        parts += [f"{',' if parts else '{'}{json_text(name)}:", column]
    return pc.binary_join_element_wise(*parts, "}", "")


def table(*columns: Any) -> pa.Table:
    """From the columns of `SCHEMA`, each an array, a sequence, or None for nulls."""
    arrays = [
        pa.nulls(len(columns[0]), field.type)
        if column is None
        else column.cast(field.type)
        if isinstance(column, pa.Array)
        else pa.array(column, field.type)
        for field, column in zip(SCHEMA, columns, strict=True)
    ]
    return pa.table(arrays, schema=SCHEMA)


def from_rows(rows: Iterable[Sequence[object]]) -> pa.Table:
    columns = list(zip(*rows, strict=True))
    return table(*columns) if columns else SCHEMA.empty_table()


def packed(rows: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with pa.ipc.new_stream(sink, rows.schema, options=options) as writer:
        writer.write_table(rows)
    return bytes(sink.getvalue())


def unpacked(data: bytes) -> pa.Table:
    return pa.ipc.open_stream(data, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()
