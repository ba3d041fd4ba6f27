"""A whole record as a JSON object, which is called its envelope.

Bytes are text where they are UTF-8, and otherwise Base64 under a name that ends in `_base64`.
"""

import base64
import json
from typing import Any

from tinybroker.client.reader import Record
from tinybroker.client.topics import check_range
from tinybroker.client.writer import ProducerRecord
from tinybroker.errors import ArgumentError

_CONTENT_FIELDS = ("key", "key_base64", "value", "value_base64")
_FIELDS = ("topic", "partition", "offset", "timestamp_ms", *_CONTENT_FIELDS, "headers")


def to_envelope(record: Record) -> dict[str, Any]:
    return {
        "topic": record.topic,
        "partition": record.partition,
        "offset": record.offset,
        "timestamp_ms": record.timestamp_ms,
        **_written("key", record.key),
        **_written("value", record.value),
        "headers": [{"key": key, **_written("value", value)} for key, value in record.headers],
    }


def from_envelope(line: bytes) -> tuple[int | None, ProducerRecord]:
    """The partition, if it names one, and the record. Only the value must be there."""
    fields = _object("it", _parse(line), _FIELDS)
    if "value" not in fields and "value_base64" not in fields:
        raise ArgumentError('it has no "value"; that of a tombstone is null')
    partition, timestamp_ms = fields.get("partition"), fields.get("timestamp_ms")
    if partition is not None:
        check_range("partition", partition, 0)
    if timestamp_ms is not None:
        check_range("timestamp_ms", timestamp_ms, -1, 2**63 - 1)  # -1 is Kafka's "none"
    headers = fields.get("headers")
    if not isinstance(headers, list | None):
        raise ArgumentError('"headers" must be a list of objects with a "key" and a "value"')
    pairs = [_header(each) for each in headers or ()]
    return partition, ProducerRecord(
        _read("value", fields), _read("key", fields), pairs, timestamp_ms
    )


def to_record(envelope: dict[str, Any]) -> Record:
    """The reverse of `to_envelope`, for reading a record's content. Its place may be left out."""
    partition, content = from_envelope(json.dumps(envelope, default=repr).encode())
    return Record(
        str(envelope.get("topic", "")),
        partition or 0,
        envelope.get("offset", 0),
        content.key,
        content.value,
        content.timestamp_ms or 0,
        tuple(content.headers),
    )


def is_envelope(line: bytes) -> bool:
    """Whether it is a line that `to_envelope` could have given."""
    try:
        return {"topic", "offset", "headers"} <= _object("it", _parse(line), _FIELDS).keys()
    except ArgumentError:
        return False


def _written(name: str, content: bytes | None) -> dict[str, str | None]:
    try:
        return {name: None if content is None else content.decode()}
    except UnicodeDecodeError:
        return {f"{name}_base64": base64.b64encode(content or b"").decode()}


def _number(text: str) -> float:
    """Data frames write a whole number as 1.0."""
    return int(number) if (number := float(text)).is_integer() else number


def _parse(line: bytes) -> object:
    try:
        return json.loads(line.decode(), parse_float=_number)
    except UnicodeDecodeError:
        raise ArgumentError("it is not UTF-8; to convert it, give --encoding") from None
    except (ValueError, RecursionError) as error:
        cause = str(error).replace("line 1 ", "")
        raise ArgumentError(f"it is not a JSON object on one line ({cause})") from None


def _object(what: str, value: object, names: tuple[str, ...]) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ArgumentError(f"{what} must be a JSON object, as `consume --json` prints")
    for name in value:
        if name not in names:
            raise ArgumentError(f"{what} has the field {name!r}, not one of {', '.join(names)}")
    return value


def _header(value: object) -> tuple[str, bytes | None]:
    fields = _object("a header", value, ("key", "value", "value_base64"))
    if (name := _read("key", fields)) is None:
        raise ArgumentError('a header has no "key"')
    return name.decode(), _read("value", fields)


def _read(name: str, fields: dict[str, Any]) -> bytes | None:
    text, encoded = fields.get(name), fields.get(f"{name}_base64")
    if text is not None and encoded is not None:
        raise ArgumentError(f'it has both "{name}" and "{name}_base64"')
    if encoded is not None:
        try:
            return base64.b64decode(encoded, validate=True)
        except (TypeError, ValueError):
            raise ArgumentError(f'"{name}_base64" is not Base64') from None
    if not isinstance(text, str | None):
        raise ArgumentError(f'"{name}" must be a string or null')
    try:
        return None if text is None else text.encode()
    except UnicodeEncodeError:
        raise ArgumentError(f'"{name}" holds half of a surrogate pair') from None
