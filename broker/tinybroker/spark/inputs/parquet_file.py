"""Parquet as JSON, with its nulls, every digit of its decimals, and its nanoseconds."""

import base64
import contextlib
import json
import math
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import IO, Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from tinybroker.spark.inputs import dates, json_file, model, records
from tinybroker.spark.inputs.records import json_text

MAGIC = b"PAR1"

_BLOCK_ROWS = 10_000
_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}


class _Encoder(NamedTuple):
    """`write` takes a value of the type `plain`, which Python can hold without loss."""

    plain: pa.DataType
    write: Callable[[Any], str]

    def encode(self, value: object) -> str:
        return "null" if value is None else self.write(value)


def blocks(file: IO[bytes]) -> Iterator[model.Block]:
    """Row groups may be of any size, so their rows are cut anew."""
    # In nanoseconds, the old 96-bit timestamps wrap around outside 1677 to 2262.
    with (
        _explained(),
        pq.ParquetFile(file, coerce_int96_timestamp_unit="us", pre_buffer=False) as f,
    ):
        first = 1
        for batch in f.iter_batches(_BLOCK_ROWS):
            yield model.Block(first, records.packed(pa.Table.from_batches([batch])))
            first += len(batch)


def encode(
    block: model.Block, options: model.ReadOptions, constants: Sequence[model.Constant]
) -> pa.Table:
    with _explained():
        if block.data.startswith(MAGIC):
            table = pq.ParquetFile(pa.BufferReader(block.data)).read(use_threads=False)
        else:
            table = records.unpacked(block.data)
        names = table.column_names
        fields = [_fields(column.combine_chunks()) for column in table.columns]
    for constant in constants:
        if constant.name not in names:
            names.append(constant.name)
            fields.append(pa.repeat(constant.json, len(table)))
    failures = records.Failures()

    def chosen(wanted: str | None, convert: Callable[[str | None], object]) -> pa.Array | None:
        if wanted is None:
            return None
        name, path = wanted, ""
        if model.find_column(names, wanted) is None:
            for at in (at for at, each in enumerate(wanted) if each == "."):
                if model.find_column(names, wanted[:at]) is not None:
                    name, path = wanted[:at], wanted[at:]
        at, nulls = model.require_column(names, name), options.nulls_of(wanted)

        def plain(field: str) -> str | None:
            if not path and field[0] in "{[":
                return field
            return json_file.single_value({"": json_file.decode(field)}, path, nulls, wanted)

        return failures.converted(fields[at], lambda field: convert(plain(field)))

    keys = chosen(options.key, lambda text: text)
    times = chosen(options.timestamp, lambda text: dates.timestamp_ms(text, options))
    values = records.objects(names, fields)
    places = range(block.first, block.first + len(table))
    return records.table(places, places, values, keys, values, times, failures.reasons(len(table)))


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OverflowError) as error:
        raise model.InputError(f"it cannot be read as Parquet: {error}") from None


def _fields(column: pa.Array) -> pa.Array:
    """Each value as JSON."""
    if pa.types.is_integer(column.type) or pa.types.is_boolean(column.type):
        return column.cast(pa.string()).fill_null("null")
    encoder = _encoder(column.type)
    plain = column.cast(encoder.plain)
    if plain.type not in (pa.string(), pa.int64()):
        return pa.array(map(encoder.encode, plain.to_pylist()), pa.string())
    distinct = plain.dictionary_encode()
    written = pa.array(map(encoder.encode, distinct.dictionary.to_pylist()), pa.string())
    return written.take(distinct.indices).fill_null("null")


def _encoder(kind: pa.DataType) -> _Encoder:
    types = pa.types
    if types.is_dictionary(kind):
        return _encoder(kind.value_type)
    if types.is_nested(kind):
        return _nested_encoder(kind)
    if types.is_timestamp(kind):
        return _Encoder(pa.int64(), lambda count: _instant(count, kind))
    if types.is_duration(kind):
        return _Encoder(pa.int64(), str)
    if types.is_temporal(kind):
        return _Encoder(pa.string(), json_text)
    if types.is_floating(kind):
        return _Encoder(pa.string(), _float)  # as a double, a float 0.1 would grow digits
    if types.is_decimal(kind) or types.is_integer(kind):
        return _Encoder(kind, str)
    return _Encoder(kind, _scalar)


def _nested_encoder(kind: pa.DataType) -> _Encoder:
    if pa.types.is_struct(kind):
        fields = {field.name: _encoder(field.type) for field in kind}
        return _Encoder(
            pa.struct({name: each.plain for name, each in fields.items()}),
            lambda value: _object(
                (json_text(n), each.encode(value[n])) for n, each in fields.items()
            ),
        )
    if pa.types.is_map(kind):
        key, item = _encoder(kind.key_type), _encoder(kind.item_type)
        return _Encoder(
            pa.map_(key.plain, item.plain),
            lambda pairs: _object((_name(key.encode(k)), item.encode(v)) for k, v in pairs),
        )
    element = _encoder(kind.value_type)
    return _Encoder(
        pa.large_list(element.plain), lambda items: f"[{','.join(map(element.encode, items))}]"
    )


def _object(members: Iterator[tuple[str, str]]) -> str:
    return f"{{{','.join(f'{name}:{value}' for name, value in members)}}}"


def _name(field: str) -> str:
    return field if field.startswith('"') else json_text(field)


def _instant(count: int, kind: pa.TimestampType) -> str:
    digits = _DIGITS[kind.unit]
    seconds, part = divmod(count, 10**digits)
    moment = datetime(1970, 1, 1) + timedelta(seconds=seconds)
    fraction = f".{part:0{digits}}" if part else ""
    return f'"{moment.isoformat()}{fraction}{"Z" if kind.tz else ""}"'


def _float(text: str) -> str:
    """JSON has no NaN or Infinity. Spark reads them from text."""
    value = float(text)
    return repr(value) if math.isfinite(value) else f'"{json.dumps(value)}"'


def _scalar(value: object) -> str:
    if isinstance(value, bytes):
        return f'"{base64.b64encode(value).decode()}"'
    return json_text(value if isinstance(value, bool) else str(value))
