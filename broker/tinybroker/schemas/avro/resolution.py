"""Avro's rules of schema resolution: whether a reader's type can read a writer's."""

from collections.abc import Iterator
from itertools import islice

from tinybroker.schemas.avro.types import AvroType
from tinybroker.schemas.compatibility import MAX_REASONS
from tinybroker.schemas.schema import Incompatibility, Sides, quoted

_PROMOTIONS = {
    "int": ("long", "float", "double"),
    "long": ("float", "double"),
    "float": ("double",),
    "string": ("bytes",),
    "bytes": ("string",),
}


class AvroResolution:
    """One comparison. Each pair of types is compared once, so recursive records end."""

    def __init__(self, sides: Sides) -> None:
        self._reader, self._writer = sides
        self._found: dict[tuple[AvroType, AvroType], list[Incompatibility]] = {}

    def compare(self, reader: AvroType, writer: AvroType, path: str) -> list[Incompatibility]:
        pair = (reader, writer)
        if pair not in self._found:
            self._found[pair] = []
            reasons = islice(self._reasons(reader, writer, path), MAX_REASONS)
            self._found[pair] = list(dict.fromkeys(reasons))
        return self._found[pair]

    def _reasons(self, reader: AvroType, writer: AvroType, path: str) -> Iterator[Incompatibility]:
        def reason(kind: str, in_reader: object, in_writer: object) -> Incompatibility:
            what = f"{self._reader} has {in_reader}, and cannot read {in_writer} of {self._writer}"
            return Incompatibility(kind, path or "/", what)

        if writer.kind == "union":
            for member in writer.members:
                yield from self.compare(reader, member, path)
        elif reader.kind == "union":
            found = [self.compare(m, writer, path) for m in reader.members if _matches(m, writer)]
            if all(found):
                yield from found[0] if found else ()
                yield reason("MISSING_UNION_BRANCH", "a union", f"the {writer.label}")
        elif not _matches(reader, writer):
            kind = "NAME_MISMATCH" if reader.kind == writer.kind else "TYPE_MISMATCH"
            yield reason(kind, reader.label, f"the {writer.label}")
        elif reader.kind == "record":
            yield from self._fields(reader, writer, path)
        elif reader.kind == "enum":
            missing = sorted(set(writer.symbols) - set(reader.symbols))
            if missing and "default" not in reader.properties:
                symbols = f"the symbols {quoted(missing)}"
                yield reason("MISSING_ENUM_SYMBOLS", "an enum without a default", symbols)
        elif reader.size != writer.size:
            yield reason("FIXED_SIZE_MISMATCH", f"{reader.size} bytes", f"the {writer.size}")
        elif reader.members:
            inner = "items" if reader.kind == "array" else "values"
            yield from self.compare(reader.members[0], writer.members[0], f"{path}/{inner}")

    def _fields(self, reader: AvroType, writer: AvroType, path: str) -> Iterator[Incompatibility]:
        written = {each.name: each for each in writer.fields}
        for each in reader.fields:
            names = [each.name, *each.attributes.get("aliases", ())]
            if source := next((written[name] for name in names if name in written), None):
                yield from self.compare(each.type, source.type, f"{path}/{each.name}")
            elif "default" not in each.attributes:
                yield Incompatibility(
                    "READER_FIELD_MISSING_DEFAULT_VALUE",
                    f"{path}/{each.name}",
                    f"the field {each.name!r} has no default in {self._reader},"
                    f" and is missing from {self._writer}",
                )


def _matches(reader: AvroType, writer: AvroType) -> bool:
    """Whether the two are of one kind and name, or the writer's is promoted to the reader's."""
    if reader.kind != writer.kind:
        return reader.kind in _PROMOTIONS.get(writer.kind, ())
    same_name = reader.name.rpartition(".")[2] == writer.name.rpartition(".")[2]
    return same_name or writer.name in reader.aliases
