"""Parquet as JSON, with its nulls, every digit of its decimals, and its nanoseconds."""

import base64
import json
import math
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from tinybroker.spark.inputs import dates, numbers
from tinybroker.spark.inputs.columns import json_text
from tinybroker.spark.inputs.model import (
    BadRow,
    BadValueError,
    Entry,
    InputError,
    Source,
    require_column,
)

_BATCH_ROWS = 2000
_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}


class _Encoder(NamedTuple):
    """`write` takes a value of the type `plain`, which Python can hold without loss."""

    plain: pa.DataType
    write: Callable[[Any], str]

    def encode(self, value: object) -> str:
        return "null" if value is None else self.write(value)


def read(source: Source) -> Iterator[Entry | BadRow]:
    try:
        # In nanoseconds, the old 96-bit timestamps wrap around outside 1677 to 2262.
        with (
            source.path.open("rb") as raw,
            pq.ParquetFile(raw, coerce_int96_timestamp_unit="us", pre_buffer=False) as file,
        ):
            yield from _entries(file, source)
    except (pa.ArrowException, OverflowError) as error:
        raise InputError(f"it cannot be read as Parquet: {error}") from None


def _entries(file: pq.ParquetFile, source: Source) -> Iterator[Entry | BadRow]:
    options, names = source.options, file.schema_arrow.names
    key_at = None if options.key is None else require_column(names, options.key)
    time_at = None if options.timestamp is None else require_column(names, options.timestamp)
    encoders = [_encoder(field.type) for field in file.schema_arrow]
    labels = [json_text(name) for name in names]

    def plain(field: str) -> str | None:
        text = json.loads(field) if field.startswith('"') else numbers.as_key(field)
        return None if field == "null" or text in options.null else text

    number = 0
    for batch in file.iter_batches(_BATCH_ROWS):
        columns = [
            map(encoder.encode, column.cast(encoder.plain).to_pylist())
            for encoder, column in zip(encoders, batch.columns, strict=True)
        ]
        for fields in zip(*columns, strict=True):
            number += 1
            text = f"{{{','.join(map('{}:{}'.format, labels, fields))}}}"
            key = None if key_at is None else plain(fields[key_at])
            try:
                ms = (
                    None if time_at is None else dates.timestamp_ms(plain(fields[time_at]), options)
                )
            except BadValueError as error:
                yield BadRow(number, str(error), text)
            else:
                yield Entry(number, None if key is None else key.encode(), text.encode(), ms)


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
