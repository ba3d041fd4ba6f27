"""An Avro schema as a graph of types, and that graph as JSON again."""

from dataclasses import dataclass, field
from typing import Any

PRIMITIVES = ("null", "boolean", "int", "long", "float", "double", "bytes", "string")


@dataclass(eq=False, repr=False)
class AvroType:
    """One type. Every use of a name is the same object, so a recursive record is a cycle."""

    kind: str  # a primitive, or record, enum, fixed, array, map or union
    name: str = ""  # the full name of a record, an enum or a fixed
    aliases: list[str] = field(default_factory=list)  # full names
    doc: str | None = None
    fields: list["AvroField"] = field(default_factory=list)
    members: list["AvroType"] = field(default_factory=list)  # branches, or the one type of items
    symbols: list[str] = field(default_factory=list)
    size: int = 0
    properties: dict[str, Any] = field(default_factory=dict)  # logicalType, an enum's default...

    @property
    def label(self) -> str:
        """What tells this type from the other branches of a union."""
        return self.name or self.kind


@dataclass(eq=False, repr=False)
class AvroField:
    name: str
    type: AvroType
    attributes: dict[str, Any]  # doc, default, order and aliases, in this order
    properties: dict[str, Any]


class AvroWriter:
    """Writes types in the order of keys that Java's Avro uses. Those in `known` are only named.

    `bare` leaves out the attributes of fields, which the bytes of a record do not depend on.
    """

    def __init__(self, known: set[str], *, normalize: bool = False, bare: bool = False) -> None:
        self._bare = bare
        self._known = known
        self._normalize = normalize

    def write(self, type_: AvroType, namespace: str = "") -> Any:
        if type_.kind == "union":
            return [self.write(member, namespace) for member in type_.members]
        if type_.name:
            return self._named(type_, namespace)
        written: dict[str, Any] = {"type": type_.kind}
        if type_.members:
            key = "items" if type_.kind == "array" else "values"
            written[key] = self.write(type_.members[0], namespace)
        written |= self._ordered(type_.properties)
        return written if len(written) > 1 else type_.kind

    def _named(self, type_: AvroType, enclosing: str) -> Any:
        namespace, _, name = type_.name.rpartition(".")
        if type_.name in self._known:
            return name if namespace == enclosing and not self._normalize else type_.name
        self._known.add(type_.name)
        written: dict[str, Any] = {"type": type_.kind, "name": name}
        if namespace != enclosing:
            written["namespace"] = namespace
        if type_.doc is not None:
            written["doc"] = type_.doc
        if type_.kind == "record":
            written["fields"] = [self._field(each, namespace) for each in type_.fields]
        elif type_.kind == "enum":
            written["symbols"] = type_.symbols
        else:
            written["size"] = type_.size
        written |= self._ordered(type_.properties)
        if type_.aliases:
            aliases = [_relative(alias, namespace) for alias in type_.aliases]
            written["aliases"] = sorted(aliases) if self._normalize else aliases
        return written

    def _field(self, each: AvroField, namespace: str) -> dict[str, Any]:
        written = {"name": each.name, "type": self.write(each.type, namespace)}
        if self._bare:
            return written
        written |= {key: self._ordered(value) for key, value in each.attributes.items()}
        if self._normalize and "aliases" in written:
            written["aliases"] = sorted(written["aliases"])
        written |= self._ordered(each.properties)
        return written

    def _ordered(self, value: Any) -> Any:
        if self._normalize and isinstance(value, dict):
            return {key: self._ordered(value[key]) for key in sorted(value)}
        if self._normalize and isinstance(value, list):
            return [self._ordered(item) for item in value]
        return value


def _relative(full_name: str, namespace: str) -> str:
    space, _, name = full_name.rpartition(".")
    return name if space == namespace else f"{space}.{name}"
