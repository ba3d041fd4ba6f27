"""`Cluster.send`: the rows of a test become records, which go to their partitions."""

import dataclasses
import json
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any, ClassVar, Literal, NamedTuple, Protocol
from uuid import UUID

from tinybroker.client.topics import check_range
from tinybroker.client.writer import TOO_LARGE, ProducerRecord, Writer
from tinybroker.errors import ArgumentError, BrokerError
from tinybroker.schemas import InvalidSchemaError, Schema, parse
from tinybroker.schemas.framing import frame
from tinybroker_protocol.records import partition_for_key


class _Dataclass(Protocol):
    __dataclass_fields__: ClassVar[dict[str, Any]]


class _PydanticModel(Protocol):
    """Of pydantic 1 or 2, which is never imported here."""

    @property
    def __fields_set__(self) -> object: ...


class _ProtobufMessage(Protocol):
    def SerializeToString(self) -> bytes: ...


Row = Mapping[str, object] | _Dataclass | _PydanticModel | _ProtobufMessage | bytes | str | None
_HeaderPairs = Mapping[str, object] | Iterable[tuple[str, object]]
RowHeaders = str | _HeaderPairs | Callable[[Any], _HeaderPairs | None] | None
Partition = str | int | Callable[[Any], int | None] | None
Partitioner = Literal["java", "librdkafka"]
SchemaType = Literal["AVRO", "PROTOBUF", "JSON"]
Key = str | bytes | Callable[[Any], object] | None
Timestamp = str | int | datetime | Callable[[Any], object] | None

_BATCH_BYTES = 256 << 10
_RECORD_OVERHEAD = 16
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MAX_INT64 = 2**63 - 1
_PARTITIONERS: dict[str, Callable[[bytes, int], int]] = {
    "java": partition_for_key,
    "librdkafka": lambda key, partitions: zlib.crc32(key) % partitions,
}


class EncodedRow(NamedTuple):
    """A row's record, and its partition if the caller chose one."""

    record: ProducerRecord
    partition: int | None


def check_partitioner(name: object) -> None:
    if not isinstance(name, str) or name not in _PARTITIONERS:
        raise ArgumentError(f"partitioner must be {' or '.join(_PARTITIONERS)}, not {name!r}")


def parse_schema(text: object, schema_type: object) -> Schema | None:
    if text is None:
        if schema_type != "AVRO":
            raise ArgumentError(f"schema_type={schema_type!r} needs a schema")
        return None
    if not isinstance(text, str):
        raise ArgumentError(f"schema must be a schema's text, not {type(text).__name__}")
    try:
        return parse(str(schema_type), text)
    except InvalidSchemaError as error:
        raise ArgumentError(f"the {schema_type} schema is invalid: {error}") from None


def encode_rows(
    rows: Iterable[Row],
    key: Key,
    timestamp: Timestamp,
    headers: RowHeaders,
    partition: Partition,
    schema: Schema | None = None,
) -> list[EncodedRow]:
    """With a schema, the values are yet to be `framed`."""
    one_row = isinstance(rows, Mapping | bytes | bytearray | str) or _field_names(rows) is not None
    if one_row or not isinstance(rows, Iterable):
        raise ArgumentError(f"rows must be a list of dicts or bytes, not {type(rows).__name__}")
    if hasattr(rows, "columns"):  # iterating a data frame gives the names of its columns
        raise ArgumentError('rows must be a list, such as frame.to_dict("records"), not a frame')
    if isinstance(headers, Iterator):  # it holds for all rows, and can be read only once
        headers = list(headers)
    encoded = []
    for index, row in enumerate(rows):
        try:
            record = ProducerRecord(
                _value(row) if schema is None or row is None else schema.encode(_plain(row)),
                _as_bytes(_pick(row, "key", key)),
                _headers(_pick(row, "headers", headers)),
                _milliseconds(_pick(row, "timestamp", timestamp)),
            )
            chosen = _pick(row, "partition", partition)
            if chosen is not None:
                check_range("partition", chosen, 0)
            encoded.append(EncodedRow(record, chosen))
        except (ArgumentError, UnicodeEncodeError, RecursionError) as error:
            raise ArgumentError(f"rows[{index}]: {error}; nothing was sent") from None
    return encoded


def framed(rows: list[EncodedRow], schema_id: int) -> list[EncodedRow]:
    return [
        row._replace(record=row.record._replace(value=frame(schema_id, row.record.value)))
        if row.record.value is not None
        else row
        for row in rows
    ]


def send_rows(
    writer: Writer, topic: str, partitions: int, rows: list[EncodedRow], partitioner: Partitioner
) -> None:
    place = _PARTITIONERS[partitioner]
    placed: dict[int, list[ProducerRecord]] = {}
    for index, (record, partition) in enumerate(rows):
        if partition is None:
            partition = 0 if record.key is None else place(record.key, partitions)
        elif partition >= partitions:
            raise ArgumentError(
                f"rows[{index}]: topic {topic!r} has no partition {partition}, only 0 to "
                f"{partitions - 1}; nothing was sent"
            )
        placed.setdefault(partition, []).append(record)
    for partition, batch in placed.items():
        _append(writer, topic, partition, batch)


def _append(writer: Writer, topic: str, partition: int, batch: list[ProducerRecord]) -> None:
    if sum(map(_size, batch)) <= _BATCH_BYTES or len(batch) == 1:
        try:
            writer.append(topic, partition, batch)
            return
        except BrokerError as error:
            if error.code not in TOO_LARGE or len(batch) == 1:
                raise
    half = len(batch) // 2
    _append(writer, topic, partition, batch[:half])
    _append(writer, topic, partition, batch[half:])


def _size(record: ProducerRecord) -> int:
    headers = sum(len(name) + len(value or b"") for name, value in record.headers)
    return len(record.value or b"") + len(record.key or b"") + headers + _RECORD_OVERHEAD


def _field_names(row: object) -> list[str] | None:
    """Those of a dataclass or a pydantic model, as Python spells them. None for anything else."""
    kind = type(row)
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    if hasattr(kind, "model_dump") or hasattr(kind, "__fields_set__"):
        return list(vars(row))
    return None


def _pick(row: Any, option: str, source: object) -> Any:
    """A string names a field, a function is asked, and anything else holds for every row."""
    if callable(source):
        return source(row)
    if not isinstance(source, str):
        return source
    if isinstance(row, Mapping):
        if source in row:
            return row[source]
        names = list(row)
    elif (fields := _field_names(row)) is not None:
        if source in fields or isinstance(getattr(type(row), source, None), property):
            return getattr(row, source)
        names = fields
    else:
        raise ArgumentError(f"{option}={source!r} names a field, but the row is not a dict")
    raise ArgumentError(f"{option}={source!r} is not among its fields {names}")


def _value(row: object) -> bytes | None:
    if row is None:
        return None
    if isinstance(row, bytes | bytearray | memoryview):
        return bytes(row)
    if isinstance(row, str):
        return row.encode()
    if isinstance(row, Mapping) or _field_names(row) is not None:
        return _json(row)
    raise ArgumentError(
        "a row must be a dict, a dataclass, a pydantic model, bytes, str or None, "
        f"not {type(row).__name__}"
    )


def _plain(value: Any) -> Any:
    """Dataclasses and models as dicts. Unlike in JSON, bytes, times and decimals stay."""
    if (names := _field_names(value)) is not None:
        if dataclasses.is_dataclass(value):
            value = {name: getattr(value, name) for name in names}
        else:
            value = (getattr(value, "model_dump", None) or value.dict)(by_alias=True)
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    return [*map(_plain, value)] if isinstance(value, list | tuple | set | frozenset) else value


def _as_bytes(given: object) -> bytes | None:
    """A key, or the value of a header."""
    if isinstance(given, date | time | Decimal | UUID | Enum):
        given = _simplified(given)
    if given is None or isinstance(given, bytes | bytearray | memoryview | str):
        return _value(given)
    return _json(given)


def _headers(given: object) -> list[tuple[str, bytes | None]]:
    if given is None:
        return []
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        raise ArgumentError(f"headers must be a dict or pairs, not {type(given).__name__}")
    pairs = []
    for pair in given.items() if isinstance(given, Mapping) else given:
        if not (isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[0], str)):
            raise ArgumentError(f"a header is a name (str) and a value, not {pair!r}")
        pair[0].encode()  # a name that cannot be sent is refused before any row is
        pairs.append((pair[0], _as_bytes(pair[1])))
    return pairs


def _json(value: object) -> bytes:
    try:
        text = json.dumps(
            value, separators=(",", ":"), ensure_ascii=False, allow_nan=False, default=_simplified
        )
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"it cannot be written as JSON: {error}") from None
    return text.encode()


def _simplified(value: Any) -> object:
    """What stands in JSON for a value of a type that JSON lacks."""
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Decimal | UUID):
        return str(value)
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, Mapping):
        return dict(value)
    if (names := _field_names(value)) is not None:
        if dataclasses.is_dataclass(value):
            return {name: getattr(value, name) for name in names}
        # By alias, as the model reads it back.
        if hasattr(value, "model_dump"):
            return value.model_dump(mode="json", by_alias=True)
        return json.loads(value.json(by_alias=True))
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
