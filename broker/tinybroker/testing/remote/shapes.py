"""The JSON Schema of an annotation, and the reading of an argument by that schema."""

import base64
import json
import math
import os
from collections.abc import Iterable, Mapping
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from tinybroker.client.envelopes import to_record
from tinybroker.errors import ArgumentError

Schema = dict[str, Any]

NULL: Schema = {"type": "null"}
PATH: Schema = {"type": "string", "format": "path"}
BYTES: Schema = {"$ref": "#/components/schemas/Bytes"}
RECORD: Schema = {"$ref": "#/components/schemas/Record"}
# Where bytes are taken and text is not, a string stands for its UTF-8.
_TEXT_AS_BYTES: Schema = {"type": "string", "format": "utf-8"}
_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null"}
_TYPES: dict[str, tuple[type, ...]] = {name: (kind,) for kind, name in _SCALARS.items()} | {
    "number": (int, float),
    "array": (list,),
    "object": (dict,),
}
_LONGEST_SHOWN = 60


def schema_of(annotation: Any, known: Mapping[Any, Schema] = {}) -> Schema | None:
    """None for what JSON cannot hold, such as a function. A union leaves those out."""
    origin, parts = get_origin(annotation) or annotation, get_args(annotation)
    if annotation in known:
        return known[annotation]
    if annotation in (Any, object):
        return {}
    if origin in _SCALARS:
        return {"type": _SCALARS[origin]}
    if origin is Literal:
        return {"enum": list(parts)}
    if origin is os.PathLike:
        return PATH
    if origin is bytes:
        return _union([bytes], known)
    if origin in (Union, UnionType):
        return _union(parts, known)
    if not (isinstance(origin, type) and issubclass(origin, Iterable) and parts):
        return None
    inner = [schema_of(each, known) for each in parts if each is not ...]
    if None in inner:
        return None
    if issubclass(origin, Mapping):
        return {"type": "object", "additionalProperties": inner[1]}
    if origin is tuple and ... not in parts:
        return {"type": "array", "prefixItems": inner, "minItems": len(inner), "items": False}
    return {"type": "array", "items": inner[0]}


def _union(members: Iterable[Any], known: Mapping[Any, Schema]) -> Schema | None:
    found: list[Schema] = []
    for member in members:
        if member is bytes:
            found += [BYTES] if str in members else [_TEXT_AS_BYTES, BYTES]
        elif (schema := schema_of(member, known)) is not None and schema not in found:
            found.append(schema)
    if PATH in found:
        found = [each for each in found if each != {"type": "string"}]
    return {"anyOf": found} if len(found) > 1 else next(iter(found), None)


def choices(schema: Schema) -> list[Schema]:
    return list(schema.get("anyOf", [schema]))


def parse_json(text: bytes | str) -> Any:
    """`{"$base64": TEXT}` and `{"$utf8": TEXT}` are bytes."""
    try:
        value = json.loads(text, object_hook=_bytes_or_object)
        json.dumps(value, ensure_ascii=False, allow_nan=False, default=len).encode()
    except UnicodeEncodeError:
        raise ArgumentError("a string in the JSON holds half of a surrogate pair") from None
    except (ValueError, RecursionError) as error:
        raise ArgumentError(f"the JSON cannot be read: {error}") from None
    return value


def _bytes_or_object(fields: dict[str, Any]) -> object:
    match fields:
        case {"$base64": str(text)} if len(fields) == 1:
            return base64.b64decode(text, validate=True)
        case {"$utf8": str(text)} if len(fields) == 1:
            return text.encode()
    return fields


def read(name: str, value: Any, schema: Schema) -> Any:
    """The argument for a value of `parse_json`. Raises `ArgumentError` if it does not fit."""
    fitting = next((each for each in choices(schema) if _fits(value, each)), None)
    if fitting is None:
        shown = json.dumps(value, default=lambda _: "bytes")
        shown = shown if len(shown) <= _LONGEST_SHOWN else f"{shown[:_LONGEST_SHOWN]}..."
        raise ArgumentError(f"{name} must be {describe(schema)}, not {shown}")
    if fitting.get("type") == "integer":
        return int(value)
    if fitting == RECORD:
        return to_record(value)
    if fitting == _TEXT_AS_BYTES:
        return value.encode()
    if inner := fitting.get("additionalProperties"):
        return {key: read(f"{name}[{key!r}]", each, inner) for key, each in value.items()}
    if items := fitting.get("prefixItems"):
        return tuple(read(f"{name}[{n}]", each, items[n]) for n, each in enumerate(value))
    if inner := fitting.get("items"):
        return [read(f"{name}[{n}]", each, inner) for n, each in enumerate(value)]
    return value


def _fits(value: object, schema: Schema) -> bool:
    """Whether it is of the right kind. What it holds is not looked at."""
    if schema == BYTES:
        return isinstance(value, bytes)
    if schema == RECORD:
        return isinstance(value, dict)
    if "enum" in schema:
        return value in schema["enum"]
    if "prefixItems" in schema:
        return isinstance(value, list) and len(value) == len(schema["prefixItems"])
    if schema == PATH and isinstance(value, str):
        return "\0" not in value
    if schema.get("type") == "integer" and type(value) is float:
        return value.is_integer()
    if schema.get("type") == "number" and type(value) is int:
        return abs(value) < math.ldexp(1, 1023)  # or it is no float
    return "type" not in schema or type(value) in _TYPES[schema["type"]]


def describe(schema: Schema) -> str:
    """What fits, in words."""
    words = []
    for each in choices(schema):
        if each == BYTES:
            words.append('{"$base64": ...}')
        elif each == RECORD:
            words.append("a record, as /records gives it")
        elif "enum" in each:
            words += map(json.dumps, each["enum"])
        elif "prefixItems" in each:
            words.append(f"an array of {len(each['prefixItems'])}")
        else:
            kind = each.get("type", "value")
            words.append(kind if kind == "null" else f"{'an' if kind[0] in 'aio' else 'a'} {kind}")
    return " or ".join(dict.fromkeys(words))
