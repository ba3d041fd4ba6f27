"""The shape that an Avro, Protobuf or JSON schema declares."""

import functools
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from tinybroker.schemas import Schema
from tinybroker.spark.typed.shapes import MAX_DECIMAL_DIGITS, MAX_DEPTH, Shape

if TYPE_CHECKING:
    from tinybroker.schemas.avro.types import AvroType
    from tinybroker.schemas.json_schema.subschema import Subschema

MAX_TYPES = 10_000  # a few named types that use each other twice unfold into very many

_AVRO_KINDS = {
    "null": "null",
    "boolean": "boolean",
    "string": "string",
    "enum": "string",
    "bytes": "binary",
    "fixed": "binary",
}
_AVRO_LOGICAL_KINDS = {
    ("int", "date"): "date",
    ("int", "time-millis"): "text",
    ("long", "time-micros"): "text",
    ("long", "timestamp-millis"): "timestamp",
    ("long", "timestamp-micros"): "timestamp",
    ("long", "local-timestamp-millis"): "timestamp_ntz",
    ("long", "local-timestamp-micros"): "timestamp_ntz",
    ("string", "uuid"): "text",
}


def declared_shape(schema: Schema, message: str) -> Shape:
    """`message` is the full name of a Protobuf message."""
    typed: Any = schema
    unfolding = _Unfolding()
    if schema.schema_type == "AVRO":
        return unfolding.avro(typed.root)
    if schema.schema_type == "JSON":
        return unfolding.json(typed.root)
    return unfolding.message(typed.descriptor(message))


def _whole(bits: int) -> Shape:
    return Shape("number", largest=2**bits, decimal=bits > 63)


def _merged(shapes: Iterable[Shape]) -> Shape:
    return functools.reduce(Shape.merge, shapes, Shape())


class _Unfolding:
    """A type becomes text where it holds itself, or is past a bound."""

    def __init__(self) -> None:
        self._outer: list[object] = []
        self._left = MAX_TYPES

    def _inside(self, identity: object, build: Callable[[], Shape]) -> Shape:
        self._left -= 1
        if identity in self._outer or len(self._outer) >= MAX_DEPTH or self._left < 0:
            return Shape("text")
        self._outer.append(identity)
        shape = build()
        self._outer.pop()
        return shape

    def avro(self, type_: "AvroType") -> Shape:
        return self._inside(type_, lambda: self._avro(type_))

    def _avro(self, type_: "AvroType") -> Shape:
        kind, logical = type_.kind, str(type_.properties.get("logicalType"))
        if kind == "record":
            return Shape("struct", {each.name: self.avro(each.type) for each in type_.fields})
        if kind == "union":
            return _merged(map(self.avro, type_.members))
        if kind in ("array", "map"):
            return Shape(kind, {"": self.avro(type_.members[0])})
        if logical == "decimal" and kind in ("bytes", "fixed"):
            precision, scale = (type_.properties.get(name, 0) for name in ("precision", "scale"))
            if not (isinstance(precision, int) and isinstance(scale, int)):
                return Shape("text")
            if not 0 <= scale <= precision <= MAX_DECIMAL_DIGITS:
                return Shape("text")
            return Shape("number", largest=10 ** (precision - scale) - 1, scale=scale, decimal=True)
        if simple := _AVRO_LOGICAL_KINDS.get((kind, logical)) or _AVRO_KINDS.get(kind):
            return Shape(simple)
        return _whole(63) if kind in ("int", "long") else Shape("number", floating=True)

    def message(self, descriptor: Any) -> Shape:
        """As `ProtoCodec` decodes it."""
        if descriptor.full_name == "google.protobuf.Timestamp":
            return Shape("timestamp")
        if descriptor.file.name == "google/protobuf/wrappers.proto":
            return self._single(descriptor.fields[0])
        if descriptor.file.package == "google.protobuf":
            return Shape("text")
        return self._inside(
            descriptor.full_name,
            lambda: Shape("struct", {each.name: self._field(each) for each in descriptor.fields}),
        )

    def _field(self, field: Any) -> Shape:
        if field.message_type and field.message_type.GetOptions().map_entry:
            return Shape("map", {"": self._single(field.message_type.fields_by_name["value"])})
        # Protobuf 7 has dropped `label`, and 5 has no `is_repeated`.
        if field.is_repeated if hasattr(field, "is_repeated") else field.label == 3:
            return Shape("array", {"": self._single(field)})
        return self._single(field)

    def _single(self, field: Any) -> Shape:
        match field.cpp_type:
            case field.CPPTYPE_MESSAGE:
                return self.message(field.message_type)
            case field.CPPTYPE_ENUM:
                return Shape("text")  # its name, or its number if the schema has none
            case field.CPPTYPE_STRING:
                return Shape("binary" if field.type == field.TYPE_BYTES else "string")
            case field.CPPTYPE_BOOL:
                return Shape("boolean")
            case field.CPPTYPE_DOUBLE | field.CPPTYPE_FLOAT:
                return Shape("number", floating=True)
        return _whole(64 if field.cpp_type == field.CPPTYPE_UINT64 else 63)

    def json(self, place: "Subschema") -> Shape:
        parts = list(place.parts(set()))
        described = tuple(id(each.keywords) for each in parts if "$ref" not in each.keywords)
        return self._inside(described, lambda: self._json(parts))

    def _json(self, parts: "list[Subschema]") -> Shape:
        from tinybroker.schemas.json_schema.subschema import types_of

        shape = _merged(
            self.json(part.at(each))
            for part in parts
            for each in (*part.keywords.get("anyOf", ()), *part.keywords.get("oneOf", ()))
        )
        if any("type" in part.keywords for part in parts):
            return _merged([*(self._json_type(name, parts) for name in types_of(parts)), shape])
        if any("properties" in part.keywords for part in parts):
            return self._json_type("object", parts).merge(shape)
        return shape

    def _json_type(self, name: str, parts: "list[Subschema]") -> Shape:
        if name == "object":
            return _merged(
                Shape("struct", {key: self.json(part.at(each)) for key, each in found.items()})
                for part in parts
                for found in [part.keywords.get("properties", {})]
            )
        if name == "array":
            items = _merged(self.json(part.at(part.keywords.get("items"))) for part in parts)
            return Shape("array", {"": items})
        if name in ("integer", "number"):
            return Shape("number", floating=name == "number")
        return Shape(name)
