"""Names in a file's descriptor, and walks over it."""

from collections.abc import Iterator
from typing import Any

from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    FieldDescriptorProto,
    FileDescriptorProto,
)

MAX_FIELD_NUMBER = 2**29 - 1
MAX_ENUM_NUMBER = 2**31 - 1
SCALARS = {
    name.removeprefix("TYPE_").lower(): number
    for name, number in FieldDescriptorProto.Type.items()
    if name not in ("TYPE_GROUP", "TYPE_MESSAGE", "TYPE_ENUM")
}
SCALAR_NAMES = {number: name for name, number in SCALARS.items()}

_CHILDREN = {
    "FileDescriptorProto": ("message_type", "enum_type", "service", "extension"),
    "DescriptorProto": ("field", "oneof_decl", "nested_type", "enum_type", "extension"),
    "EnumDescriptorProto": ("value",),
    "ServiceDescriptorProto": ("method",),
}


def declarations(parent: Any, scope: str = "") -> Iterator[tuple[str, Any]]:
    """All that a file declares, each with its name inside the package, such as ".Order.id"."""
    for attribute in _CHILDREN.get(type(parent).__name__, ()):
        for child in getattr(parent, attribute):
            yield f"{scope}.{child.name}", child
            yield from declarations(child, f"{scope}.{child.name}")


def package_of(file: FileDescriptorProto) -> str:
    """What precedes a name inside the package in a full name."""
    return f".{file.package}" if file.package else ""


def json_name(field_name: str) -> str:
    first, *rest = field_name.split("_")
    return first + "".join(word[:1].upper() + word[1:] for word in rest)


def map_entry_name(field_name: str) -> str:
    return json_name(f"_{field_name}") + "Entry"


def oneof_of(message: DescriptorProto, field: FieldDescriptorProto) -> str | None:
    """The field's oneof, unless that only stands for proto3's `optional`."""
    real = field.HasField("oneof_index") and not field.proto3_optional
    return message.oneof_decl[field.oneof_index].name if real else None
