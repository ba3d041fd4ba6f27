"""Avro payloads. fastavro writes and reads the bytes; this says where a value does not fit."""

import base64
from collections.abc import Iterator, Mapping
from datetime import UTC, date, datetime, time
from decimal import Decimal
from enum import Enum
from io import BytesIO
from typing import Any
from uuid import UUID

import fastavro

from tinybroker.schemas.avro.types import AvroField, AvroType, AvroWriter
from tinybroker.schemas.schema import MAX_NESTING, InvalidRecordError, quoted
from tinybroker.schemas.values import read_long

MAX_EMPTY_ITEMS = 1_000_000  # in one record: items such as null take no bytes, but take memory

_WIDTHS = {"null": 0, "boolean": 1, "float": 4, "double": 8}
_BITS = {"int": 31, "long": 63}
_TIMES: dict[str, type[date] | type[time]] = {
    "date": date,
    "time-millis": time,
    "time-micros": time,
    "timestamp-millis": datetime,
    "timestamp-micros": datetime,
    "local-timestamp-millis": datetime,
    "local-timestamp-micros": datetime,
}
# The branches of a union that a value of each type tries first, so that it loses nothing.
_PREFERRED = {str: ("string", "enum"), int: ("int", "long"), float: ("double",)}


class AvroCodec:
    def __init__(self, root: AvroType) -> None:
        self._root = root
        try:
            self._parsed = fastavro.parse_schema(AvroWriter(set(), bare=True).write(root))
        except Exception as error:  # it has no base class for its errors
            raise InvalidRecordError(f"fastavro cannot use the schema: {error}") from None
        self._unbounded = _may_exhaust(root, [], set())

    def encode(self, value: Any) -> bytes:
        fitted, stream = _fit(self._root, value, ""), BytesIO()
        try:
            fastavro.schemaless_writer(stream, self._parsed, fitted)
        except (ValueError, TypeError, ArithmeticError) as error:
            raise InvalidRecordError(str(error)[:400]) from None
        return stream.getvalue()

    def decode(self, payload: bytes) -> Any:
        if self._unbounded:
            _AvroBounds(payload).skip(self._root, 0)
        stream = BytesIO(payload)
        try:
            value = fastavro.schemaless_reader(stream, self._parsed, None)
        except EOFError:
            raise InvalidRecordError("it ends too early") from None
        except Exception as error:  # whatever wrong bytes lead to
            raise InvalidRecordError(f"its bytes do not fit the schema ({error})") from None
        if rest := len(payload) - stream.tell():
            raise InvalidRecordError(f"{rest} bytes follow its value")
        return value


def _fit(type_: AvroType, value: Any, path: str) -> Any:
    """`value` as fastavro takes it, with each union's branch chosen."""
    if path.count("/") > MAX_NESTING:
        raise InvalidRecordError(f"it is nested over {MAX_NESTING} levels deep")
    if isinstance(value, Enum):
        value = value.name if type_.kind == "enum" and value.name in type_.symbols else value
        value = value.value if isinstance(value, Enum) and type_.kind != "union" else value
    match type_.kind, value:
        case "union", _:
            return _fit_union(type_, value, path)
        case "record", Mapping():
            known = {each.name for each in type_.fields}
            if unknown := [name for name in value if name not in known]:
                raise _misfit(path, f"{type_.name} has no field {quoted(unknown[0])}")
            return {
                each.name: _fit(each.type, _member(each, value, path), f"{path}/{each.name}")
                for each in type_.fields
            }
        case "array", list() | tuple():
            return [_fit(type_.members[0], each, f"{path}/{i}") for i, each in enumerate(value)]
        case "map", Mapping() if all(isinstance(key, str) for key in value):
            inner = type_.members[0]
            return {k: _fit(inner, v, f"{path}/{k.replace('/', '~1')}") for k, v in value.items()}
    try:
        return _fit_scalar(type_, value)
    except (ValueError, ArithmeticError):
        raise _misfit(path, f"{quoted(value)} is no {_described(type_)}") from None


def _member(field: AvroField, record: Mapping[str, Any], path: str) -> Any:
    if field.name in record:
        return record[field.name]
    if "default" in field.attributes:
        return _default(field.type, field.attributes["default"])
    if any(each.kind == "null" for each in _branches(field.type)):
        return None
    raise _misfit(path, f"the field {field.name!r} is missing, and has no default")


def _default(type_: AvroType, value: Any) -> Any:
    """A schema spells bytes with one character for each."""
    for each in _branches(type_):
        match each.kind, value:
            case "string" | "enum", str():
                break
            case "bytes" | "fixed", str():
                return value.encode("latin-1", "replace")
            case "array", list():
                return [_default(each.members[0], item) for item in value]
            case "map", dict():
                return {key: _default(each.members[0], item) for key, item in value.items()}
            case "record", dict():
                given = [f for f in each.fields if f.name in value]
                return {f.name: _default(f.type, value[f.name]) for f in given}
    return value


def _branches(type_: AvroType) -> list[AvroType]:
    return type_.members if type_.kind == "union" else [type_]


def _fit_union(union: AvroType, value: Any, path: str) -> Any:
    preferred = _PREFERRED.get(type(value), ())
    errors = []
    for member in sorted(union.members, key=lambda each: each.kind not in preferred):
        try:
            return member.label, _fit(member, value, path)
        except InvalidRecordError as error:
            if member.kind != "null":
                errors.append(error)
    if len(errors) == 1:
        raise errors[0]
    raise _misfit(path, f"{quoted(value)} is none of {', '.join(map(_described, union.members))}")


def _fit_scalar(type_: AvroType, value: Any) -> Any:
    """Raises ValueError. A string may stand for a time, a decimal, or bytes in base64."""
    logical = str(type_.properties.get("logicalType"))
    match type_.kind, value:
        case ("null", None) | ("boolean", bool()) | ("string", str()):
            return value
        case _, bool():
            raise ValueError
        case "string", UUID() | Decimal():
            return str(value)
        case "string", date() | time():
            return value.isoformat()
        case "enum", str() if value in type_.symbols:
            return value
        case "int" | "long", int() if -(2 ** _BITS[type_.kind]) <= value < 2 ** _BITS[type_.kind]:
            return value
        case "int" | "long", str() | date() | time() if logical in _TIMES:
            return _moment(logical, value)
        case "float" | "double", int() | float() | Decimal() | "NaN" | "Infinity" | "-Infinity":
            return float(value)
        case "bytes" | "fixed", str() | int() | float() | Decimal() if logical == "decimal":
            return _decimal(type_, Decimal(str(value)))
        case "bytes" | "fixed", str() | bytes() | bytearray():
            raw = base64.b64decode(value, validate=True) if isinstance(value, str) else bytes(value)
            if type_.kind == "bytes" or len(raw) == type_.size:
                return raw
    raise ValueError


def _moment(logical: str, value: str | date | time) -> date | time:
    kind = _TIMES[logical]
    moment = kind.fromisoformat(value) if isinstance(value, str) else value
    if not isinstance(moment, kind) or (kind is date and isinstance(moment, datetime)):
        raise ValueError
    if isinstance(moment, datetime) and moment.tzinfo is None and logical.startswith("timestamp"):
        return moment.replace(tzinfo=UTC)
    return moment


def _decimal(type_: AvroType, number: Decimal) -> bytes:
    scale, precision = type_.properties.get("scale", 0), type_.properties.get("precision", 0)
    if not number.is_finite() or (number and not -scale <= number.adjusted() < precision - scale):
        raise ValueError
    numerator, denominator = number.as_integer_ratio()
    unscaled, rest = divmod(numerator * 10**scale, denominator)
    if rest:
        raise ValueError
    size = type_.size or (unscaled if unscaled >= 0 else ~unscaled).bit_length() // 8 + 1
    return int(unscaled).to_bytes(size, signed=True)


def _described(type_: AvroType) -> str:
    logical = type_.properties.get("logicalType")
    if logical == "decimal":
        return f"decimal({type_.properties.get('precision')}, {type_.properties.get('scale', 0)})"
    if type_.kind == "enum":
        return f"symbol of {quoted(type_.symbols)}"
    return str(logical or {"bytes": "bytes (or base64)"}.get(type_.kind, type_.label))


def _misfit(path: str, problem: str) -> InvalidRecordError:
    return InvalidRecordError(f"at {path}: {problem}" if path else problem)


def _inner(type_: AvroType) -> list[AvroType]:
    return type_.members or [each.type for each in type_.fields]


def _may_exhaust(type_: AvroType, outer: list[AvroType], seen: set[AvroType]) -> bool:
    """Whether a few bytes could fill memory, or overflow fastavro's stack and end the process."""
    if type_ in seen:
        return type_ in outer
    seen.add(type_)
    if len(outer) > MAX_NESTING or (type_.kind == "array" and _may_be_empty(type_.members[0])):
        return True
    return any(_may_exhaust(each, [*outer, type_], seen) for each in _inner(type_))


def _may_be_empty(type_: AvroType) -> bool:
    def sized(each: AvroType) -> bool:
        return each.kind not in ("null", "fixed", "record") or each.size > 0

    return not sized(type_) and not any(sized(each.type) for each in type_.fields)


class _AvroBounds:
    """Walks a payload without building it, and refuses too much depth or too many items."""

    def __init__(self, payload: bytes) -> None:
        self._stream = BytesIO(payload)
        self._items_left = len(payload) + MAX_EMPTY_ITEMS

    def skip(self, type_: AvroType, depth: int) -> None:
        if depth > MAX_NESTING:
            raise InvalidRecordError(f"it is nested over {MAX_NESTING} levels deep")
        if type_.kind == "record":
            for each in type_.fields:
                self.skip(each.type, depth + 1)
        elif type_.kind == "union":
            if not 0 <= (index := read_long(self._stream)) < len(type_.members):
                raise InvalidRecordError(f"a union has no branch {index}")
            self.skip(type_.members[index], depth)
        elif type_.members:
            for _ in self._items():
                if type_.kind == "map":
                    self._pass(read_long(self._stream))
                self.skip(type_.members[0], depth + 1)
        elif type_.kind in ("string", "bytes"):
            self._pass(read_long(self._stream))
        elif type_.kind in ("int", "long", "enum"):
            read_long(self._stream)
        else:
            self._pass(_WIDTHS.get(type_.kind, type_.size))

    def _items(self) -> Iterator[int]:
        while count := read_long(self._stream):
            if count < 0:  # the block's size follows
                read_long(self._stream)
            self._items_left -= abs(count)
            if self._items_left < 0:
                raise InvalidRecordError("it claims more items than it can hold")
            yield from range(abs(count))

    def _pass(self, size: int) -> None:
        if not 0 <= size < 2**31 or len(self._stream.read(size)) < size:
            raise InvalidRecordError("it ends too early")
