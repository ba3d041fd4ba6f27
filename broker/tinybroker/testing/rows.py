"""Turns the rows that a test sends into records."""

import json
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from tinybroker.client.errors import ArgumentError
from tinybroker.client.writer import Outgoing

Row = Mapping[str, object] | bytes | str | None
Key = str | bytes | Callable[[Any], object] | None
Timestamp = str | int | datetime | Callable[[Any], object] | None

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MAX_INT64 = 2**63 - 1


def to_records(rows: Iterable[Row], key: Key, timestamp: Timestamp) -> list[Outgoing]:
    if isinstance(rows, Mapping | bytes | bytearray | str) or not isinstance(rows, Iterable):
        raise ArgumentError(f"rows must be a list of dicts or bytes, not {type(rows).__name__}")
    if hasattr(rows, "columns"):  # iterating a data frame gives the names of its columns
        raise ArgumentError('rows must be a list, such as frame.to_dict("records"), not a frame')
    records = []
    for index, row in enumerate(rows):
        try:
            timestamp_ms = _milliseconds(_pick(row, "timestamp", timestamp))
            records.append(Outgoing(_value(row), _key(_pick(row, "key", key)), (), timestamp_ms))
        except (ArgumentError, UnicodeEncodeError) as error:
            raise ArgumentError(f"rows[{index}]: {error}; nothing was sent") from None
    return records


def _pick(row: Row, option: str, source: Key | Timestamp) -> object:
    """A string names a field, a function is asked, and anything else holds for every row."""
    if callable(source):
        return source(row)
    if not isinstance(source, str):
        return source
    if not isinstance(row, Mapping):
        raise ArgumentError(f"{option}={source!r} names a field, but the row is not a dict")
    if source not in row:
        raise ArgumentError(f"{option}={source!r} is not among its fields {list(row)}")
    return row[source]


def _value(row: object) -> bytes | None:
    if row is None:
        return None
    if isinstance(row, bytes | bytearray | memoryview):
        return bytes(row)
    if isinstance(row, str):
        return row.encode()
    if isinstance(row, Mapping):
        return _json(dict(row))
    raise ArgumentError(f"a row must be a dict, bytes, str or None, not {type(row).__name__}")


def _key(key: object) -> bytes | None:
    if isinstance(key, date | time | Decimal | UUID):
        key = _as_text(key)
    if key is None or isinstance(key, bytes | bytearray | memoryview | str):
        return _value(key)
    return _json(key)


def _json(value: object) -> bytes:
    try:
        text = json.dumps(
            value, separators=(",", ":"), ensure_ascii=False, allow_nan=False, default=_as_text
        )
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"it cannot be written as JSON: {error}") from None
    return text.encode()


def _as_text(value: object) -> str:
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Decimal | UUID):
        return str(value)
    raise TypeError(f"it holds a value of type {type(value).__name__}")


def _milliseconds(given: object) -> int | None:
    moment = given
    if isinstance(moment, str):
        try:
            moment = datetime.fromisoformat(moment)
        except ValueError:
            raise ArgumentError(f"the timestamp {given!r} is not in ISO 8601 form") from None
    elif isinstance(moment, date) and not isinstance(moment, datetime):
        moment = datetime.combine(moment, time())
    if isinstance(moment, datetime):
        aware = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
        moment = (aware - _EPOCH) // timedelta(milliseconds=1)
    if moment is None or (type(moment) is int and 0 <= moment <= _MAX_INT64):
        return moment
    raise ArgumentError(
        f"a timestamp is a datetime, ISO 8601 text or whole milliseconds, from 1970 on, "
        f"not {given!r}"
    )
