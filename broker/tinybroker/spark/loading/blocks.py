"""What an executor does with one block: encode and check it, and then answer for its rows."""

import hashlib
import re
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tinybroker.spark.inputs import columns, decoding, files, records
from tinybroker.spark.inputs.files import InputFile
from tinybroker.spark.inputs.model import BadRow, BadValueError, Block, InputError, ReadOptions
from tinybroker.spark.loading.places import Fingerprint, Places
from tinybroker.spark.loading.target import Extent
from tinybroker.spark.loading.value_schema import ID_BYTES, ValueEncoder
from tinybroker_protocol.records.partitioner import murmur2

_HASH = pa.binary(16)
_RECORD_HEAD = struct.Struct(">iiq")
_KEYLESS_RUN = 1000
_LINE_END = re.compile(rb"\r\n?|\n")


class Rules(NamedTuple):
    files: Sequence[InputFile]
    options: ReadOptions
    max_bytes: int
    encoder: ValueEncoder | None


class Measure(NamedTuple):
    """Of the rows at some places: how many are good, the text of all, and the keys of the good."""

    rows: int = 0
    text: Fingerprint = Fingerprint()
    keys: Fingerprint = Fingerprint()

    def then(self, later: "Measure") -> "Measure":
        return Measure(
            self.rows + later.rows, self.text.then(later.text), self.keys.then(later.keys)
        )


class Summary(NamedTuple):
    """What the driver learns of a block. `holes` are the places that its bad rows take up."""

    file: int
    first: int
    stop: int = 0
    good: Measure = Measure()
    records: Fingerprint = Fingerprint()
    text: Fingerprint = Fingerprint()
    extent: Extent = Extent()
    holes: Sequence[tuple[int, int]] = ()
    first_bad: BadRow | None = None
    note: str | None = None
    failure: str | None = None


class Checked(NamedTuple):
    """A block's rows, as `records.SCHEMA` with the hashes of their text and of their keys."""

    summary: Summary
    packed: bytes


def check(rules: Rules, numbered: tuple[int, Block]) -> Checked:
    number, block = numbered
    file = rules.files[number]
    try:
        with files.blamed_on(file.name):
            rows = files.encode(file, block, rules.options)
    except InputError as error:
        return Checked(Summary(number, block.first, failure=str(error)), b"")
    note = (rows.schema.metadata or {}).get(b"note", b"").decode() or None
    rows, sizes = _fitted(rows.combine_chunks(), rules)
    is_good = rows["reason"].is_null()
    keys = rows["key"].combine_chunks().dictionary_encode()
    spreads = [murmur2(key) & 0x7FFF_FFFF for key in keys.dictionary.to_pylist()]
    rows = rows.append_column("spread", pa.array(spreads, pa.int32()).take(keys.indices))
    rows = rows.append_column("hash", _hashes(_salt(file, rules), rows["text"].to_pylist()))
    rows = _replaced(rows, "text", pc.if_else(is_good, None, rows["text"]))

    good, bad = rows.filter(is_good), rows.filter(pc.invert(is_good))
    times = pc.min_max(good["timestamp_ms"]).as_py()
    largest = pc.max(sizes.filter(is_good)).as_py() or 0
    spanned = zip(bad["place"].to_pylist(), bad["text"].to_pylist(), strict=True)
    summary = Summary(
        number,
        block.first,
        rows["place"][-1].as_py() + 1 if len(rows) else 0,
        _measure(good),
        Fingerprint.of(b"".join(hashlib.sha256(each).digest()[:16] for each in _canonical(good))),
        _fingerprint(rows["hash"]),
        Extent(len(good), good["key"].null_count, largest, times["min"], times["max"]),
        [
            (at, at + 1 + (len(_LINE_END.findall(text)) if file.table else 0))
            for at, text in spanned
        ],
        next(_bad_rows(bad.slice(0, 1)), None),
        note,
    )
    return Checked(summary, records.packed(rows))


def bad_rows(checked: Checked) -> list[BadRow]:
    rows = records.unpacked(checked.packed)
    return list(_bad_rows(rows.filter(rows["reason"].is_valid())))


def measure(checked: Checked, places: Places) -> Measure:
    return _measure(_at(checked, places))


def canonical(checked: Checked) -> bytes:
    """The good records, as release 094db85 hashed them to name a file's progress."""
    rows = records.unpacked(checked.packed)
    return b"".join(_canonical(rows.filter(rows["reason"].is_null())))


def by_lane(
    checked: Checked, places: Places, position: int, partitions: int, lanes: int
) -> Iterator[tuple[int, bytes]]:
    """The good rows at `places`, of which `position` came in earlier blocks."""
    rows = _at(checked, places)
    rows = rows.filter(rows["reason"].is_null())
    runs = pc.divide(pa.array(range(position, position + len(rows)), pa.int64()), _KEYLESS_RUN)
    partition = _modulo(pc.coalesce(rows["spread"].cast(pa.int64()), runs), partitions)
    lane = _modulo(partition, lanes)
    rows = rows.select(["key", "value", "timestamp_ms"]).add_column(0, "partition", partition)
    for each in pc.unique(lane).to_pylist():
        yield each, records.packed(rows.filter(pc.equal(lane, each)))


def _fitted(rows: pa.Table, rules: Rules) -> tuple[pa.Table, pa.ChunkedArray]:
    """With the values that the topic will get, and their records' sizes."""
    if rules.encoder is not None:
        values, reasons = rows["value"].to_pylist(), rows["reason"].to_pylist()
        for at in (at for at, reason in enumerate(reasons) if reason is None):
            try:
                values[at] = rules.encoder.encode(values[at])
            except BadValueError as error:
                reasons[at] = str(error)
        rows = _replaced(rows, "value", pa.array(values, pa.binary()))
        rows = _replaced(rows, "reason", pa.array(reasons, pa.string()))
    sizes = pc.add(*(pc.binary_length(rows[name]).fill_null(0) for name in ("key", "value")))
    sizes = pc.add(sizes, ID_BYTES if rules.encoder else 0)
    if (pc.max(sizes).as_py() or 0) > rules.max_bytes:
        excess = [
            f"its {size:,} bytes exceed the topic's max.message.bytes"
            if size > rules.max_bytes
            else None
            for size in sizes.to_pylist()
        ]
        rows = _replaced(rows, "reason", pc.coalesce(rows["reason"], pa.array(excess)))
    return rows, sizes


def _replaced(rows: pa.Table, name: str, column: pa.Array) -> pa.Table:
    return rows.set_column(rows.column_names.index(name), name, column)


def _salt(file: InputFile, rules: Rules) -> bytes:
    """What makes other records of the same text, and not just other spellings of their values."""
    names = None if file.table is None else columns.names_of(file.table.layout)
    levels = [(each.name, each.text) for each in file.constants]
    chosen = rules.options.key, rules.options.timestamp, rules.encoder is not None
    return hashlib.sha256(ascii((names, levels, chosen)).encode()).digest()[:8]


def _hashes(salt: bytes, texts: Sequence[bytes]) -> pa.Array:
    return pa.array([hashlib.sha256(salt + text).digest()[:16] for text in texts], _HASH)


def _fingerprint(column: pa.ChunkedArray) -> Fingerprint:
    """Of a column of fixed width, without nulls."""
    if not len(column):
        return Fingerprint()
    array, width = column.combine_chunks(), column.type.byte_width
    return Fingerprint.of(
        array.buffers()[1].slice(array.offset * width, len(array) * width).to_pybytes()
    )


def _measure(rows: pa.Table) -> Measure:
    spreads = rows["spread"].filter(rows["reason"].is_null()).fill_null(-1)
    return Measure(len(spreads), _fingerprint(rows["hash"]), _fingerprint(spreads))


def _at(checked: Checked, places: Places) -> pa.Table:
    rows, summary = records.unpacked(checked.packed), checked.summary
    if places.alike(summary.first, summary.stop - 1):
        return rows if places.has(summary.first) else rows.slice(0, 0)
    return rows.filter(pa.array(map(places.has, rows["place"].to_pylist()), pa.bool_()))


def _canonical(good: pa.Table) -> Iterator[bytes]:
    listed = (good[name].to_pylist() for name in ("key", "value", "timestamp_ms"))
    for key, value, timestamp_ms in zip(*listed, strict=True):
        head = _RECORD_HEAD.pack(-1 if key is None else len(key), len(value), timestamp_ms or -1)
        yield head + (key or b"") + value


def _bad_rows(bad: pa.Table) -> Iterator[BadRow]:
    for row in bad.select(["line", "reason", "text"]).to_pylist():
        yield BadRow(row["line"], row["reason"], decoding.text_of(row["text"]))


def _modulo(numbers: pa.ChunkedArray, divisor: int) -> pa.ChunkedArray:
    return pc.subtract(numbers, pc.multiply(pc.divide(numbers, divisor), divisor))
