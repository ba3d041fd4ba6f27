"""Values that all formats share: their form in JSON, and Avro's variable-length integers."""

import base64
import json
import math
from collections.abc import Mapping
from datetime import UTC, date, datetime, time
from decimal import Decimal
from enum import Enum
from io import BytesIO
from typing import Any
from uuid import UUID

from tinybroker.schemas.schema import InvalidRecordError


def as_json_data(value: Any, *, utc: bool = False) -> Any:
    """Bytes become base64, times ISO 8601, and decimals, UUIDs, NaN and infinities strings.

    With `utc`, a datetime without a zone is taken as UTC. Every `encode` reads these forms back.
    """
    match value:
        case Enum():
            return as_json_data(value.value, utc=utc)
        case float() if not math.isfinite(value):
            return json.dumps(value)
        case None | str() | int() | float():
            return value
        case Mapping():
            return {_key(key): as_json_data(each, utc=utc) for key, each in value.items()}
        case list() | tuple():
            return [as_json_data(each, utc=utc) for each in value]
        case bytes() | bytearray():
            return base64.b64encode(value).decode()
        case datetime() if utc and value.tzinfo is None:
            return value.replace(tzinfo=UTC).isoformat()
        case date() | time():
            return value.isoformat()
        case Decimal() | UUID():
            return str(value)
    raise InvalidRecordError(f"it holds a value of type {type(value).__name__}")


def _key(key: object) -> str:
    data = as_json_data(key)
    return data if isinstance(data, str) else json.dumps(data)


def json_line(value: Any) -> str:
    """A decoded value as one line of JSON."""
    text = json.dumps(as_json_data(value), ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace").decode()


def read_long(stream: BytesIO) -> int:
    """A zigzag varint."""
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := stream.read(1)):
            raise InvalidRecordError("it ends too early")
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return (value >> 1) ^ -(value & 1)
    raise InvalidRecordError("it holds a number of over 64 bits")


def write_long(number: int) -> bytes:
    """A zigzag varint, of a number that is not negative."""
    rest, written = number << 1, bytearray()
    while rest > 0x7F:
        written.append(rest & 0x7F | 0x80)
        rest >>= 7
    return bytes([*written, rest])
