"""What the codec knows about one field of a message."""

from typing import Any

Buffer = bytes | bytearray | memoryview

ZERO_UUID = bytes(16)

# The `struct` format of each kind of fixed size.
FIXED_FORMATS = {
    "bool": "?",
    "int8": "b",
    "int16": "h",
    "uint16": "H",
    "int32": "i",
    "uint32": "I",
    "int64": "q",
    "float64": "d",
    "uuid": "16s",
}

# The default of each primitive kind, where a schema states none.
EMPTY_VALUES: dict[str, object] = {
    **dict.fromkeys(FIXED_FORMATS, 0),
    "bool": False,
    "float64": 0.0,
    "uuid": ZERO_UUID,
    "string": "",
    "bytes": b"",
    "records": b"",
}

# As a default: a new empty list, or a new structure with its own defaults.
FRESH: Any = object()

_LAST_VERSION = 0x7FFF


def parse_versions(text: str) -> range:
    """The versions that a schema means by "none", "3", "3-5" or "3+"."""
    if text == "none":
        return range(0)
    if text.endswith("+"):
        return range(int(text[:-1]), _LAST_VERSION + 1)
    first, _, last = text.partition("-")
    return range(int(first), int(last or first) + 1)


class FieldSpec:
    """One row of a structure's field table. `kind` is that of an element, for an array."""

    __slots__ = ("_nullable", "_versions", "default", "is_array", "kind", "name", "tag")

    def __init__(
        self,
        kind: Any,
        versions: str = "0+",
        *,
        nullable: str = "none",
        tag: int | None = None,
        default: object = FRESH,
    ) -> None:
        self.name = ""  # The class that holds the field sets it.
        self.is_array = isinstance(kind, list)
        self.kind = kind[0] if self.is_array else kind
        self.tag = tag
        is_primitive = isinstance(kind, str)
        self.default = EMPTY_VALUES[kind] if is_primitive and default is FRESH else default
        self._versions = versions
        self._nullable = nullable

    @property
    def is_structure(self) -> bool:
        return not self.is_array and not isinstance(self.kind, str)

    @property
    def null_marker(self) -> int:
        """The byte that stands for a null structure. Kafka uses another one in a tagged field."""
        return -1 if self.tag is None else 0

    def exists_in(self, version: int) -> bool:
        return version in parse_versions(self._versions)

    def nullable_in(self, version: int) -> bool:
        return version in parse_versions(self._nullable)


# In a class body a field stands where its default value would, so it has to pass for any type.
Field: Any = FieldSpec
