"""Protobuf's rules for changing a message, as Confluent's registry applies them."""

from collections.abc import Iterable, Iterator

from google.protobuf.descriptor_pb2 import DescriptorProto, FeatureSet, FileDescriptorProto
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field

from tinybroker.schemas.protobuf.descriptors import SCALAR_NAMES, declarations, oneof_of, package_of
from tinybroker.schemas.schema import Incompatibility, Sides

# The types of one group read each other's bytes.
_GROUPS = {
    name: group
    for group in (
        ("int32", "uint32", "int64", "uint64", "bool", "enum"),
        ("sint32", "sint64"),
        ("fixed32", "sfixed32"),
        ("fixed64", "sfixed64"),
        ("string", "bytes"),
        ("float",),
        ("double",),
    )
    for name in group
}


class ProtoMessages:
    """The messages of a file and its imports. A package is not on the wire, so names omit it."""

    def __init__(self, file: FileDescriptorProto, imported: Iterable[FileDescriptorProto]) -> None:
        self.by_full_name = {
            package_of(each) + name: (name[1:], message)
            for each in (*imported, file)
            for name, message in declarations(each)
            if isinstance(message, DescriptorProto)
        }
        self.own = {
            name[1:]: package_of(file) + name
            for name, message in declarations(file)
            if isinstance(message, DescriptorProto) and not message.options.map_entry
        }

    def map_entry(self, field: Field) -> DescriptorProto | None:
        found = self.by_full_name.get(field.type_name)
        return found[1] if found and found[1].options.map_entry else None

    def type_of(self, field: Field) -> str:
        if field.type != Field.TYPE_MESSAGE:
            return SCALAR_NAMES.get(field.type, "enum")
        return (
            "map" if self.map_entry(field) else f"message {self.by_full_name[field.type_name][0]}"
        )


class ProtoEvolution:
    """One comparison. Messages are matched by name, and their fields by number."""

    def __init__(self, reader: ProtoMessages, writer: ProtoMessages, sides: Sides) -> None:
        self._reader, self._writer, self._sides = reader, writer, sides
        self._pending: list[tuple[str, str]] = []

    def reasons(self) -> Iterator[Incompatibility]:
        for name, full_name in self._writer.own.items():
            if name in self._reader.own:
                self._pending.append((self._reader.own[name], full_name))
            else:
                yield self._reason("MESSAGE_REMOVED", name, "is missing", "is a message")
        seen = set()
        for pair in self._pending:  # it grows by the imported messages that fields use
            if pair not in seen:
                seen.add(pair)
                name, reader = self._reader.by_full_name[pair[0]]
                writer = self._writer.by_full_name[pair[1]][1]
                yield from self._fields(name, reader, writer)
                yield from self._oneofs(name, reader, writer)

    def _reason(self, kind: str, path: str, in_reader: str, in_writer: str) -> Incompatibility:
        what = f"it {in_reader} in {self._sides.reader}, and {in_writer} in {self._sides.writer}"
        return Incompatibility(kind, path, what)

    def _fields(
        self, name: str, reader: DescriptorProto, writer: DescriptorProto
    ) -> Iterator[Incompatibility]:
        written = {field.number: field for field in writer.field}
        for field in reader.field:
            path, old = f"{name}.{field.name}", written.pop(field.number, None)
            if _required(field) and not (old and _required(old)):
                was = "is not" if old else "is missing"
                yield self._reason("REQUIRED_FIELD_ADDED", path, "is required", was)
            if old:
                yield from self._types(path, field, old)
        for old in filter(_required, written.values()):
            path = f"{name}.{old.name}"
            yield self._reason("REQUIRED_FIELD_REMOVED", path, "is missing", "is required")

    def _types(self, path: str, reader: Field, writer: Field) -> Iterator[Incompatibility]:
        read, written = self._reader.type_of(reader), self._writer.type_of(writer)
        entries = self._reader.map_entry(reader), self._writer.map_entry(writer)
        kind = None
        if entries[0] and entries[1]:
            for ours, theirs in zip(entries[0].field, entries[1].field, strict=True):
                yield from self._types(f"{path}.{ours.name}", ours, theirs)
        elif read in _GROUPS and written in _GROUPS:
            if written not in _GROUPS[read]:
                kind = "FIELD_SCALAR_KIND_CHANGED"
            elif _repeated(reader) != _repeated(writer) and read not in _GROUPS["string"]:
                kind = "FIELD_NUMERIC_LABEL_CHANGED"  # repeated numbers are packed
        elif read == written:
            self._pending.append((reader.type_name, writer.type_name))
        elif read.startswith("message ") and written.startswith("message "):
            kind = "FIELD_NAMED_TYPE_CHANGED"
        else:
            kind = "FIELD_KIND_CHANGED"
        if kind:
            ours_, theirs_ = (
                f"is {'repeated ' * (_repeated(field) and type_ != 'map')}{type_}"
                for field, type_ in ((reader, read), (writer, written))
            )
            yield self._reason(kind, path, ours_, theirs_)

    def _oneofs(
        self, name: str, reader: DescriptorProto, writer: DescriptorProto
    ) -> Iterator[Incompatibility]:
        ours, theirs = _oneof_members(reader), _oneof_members(writer)
        places = {field.number: oneof_of(writer, field) or field.name for field in writer.field}
        for oneof, numbers in ours.items():
            path, old = f"{name}.{oneof}", theirs.get(oneof, [])
            if removed := sorted(set(old) - set(numbers)):
                yield self._reason("ONEOF_FIELD_REMOVED", path, f"lacks {removed}", "has them")
            moved = [number for number in numbers if places.get(number, oneof) != oneof]
            if old and moved:
                kind = "FIELD_MOVED_TO_EXISTING_ONEOF"
            elif len({places[number] for number in moved}) > 1:
                kind = "MULTIPLE_FIELDS_MOVED_TO_ONEOF"
            else:
                continue
            yield self._reason(kind, path, f"holds the fields {moved}", "they are outside it")


def _oneof_members(message: DescriptorProto) -> dict[str, list[int]]:
    members: dict[str, list[int]] = {}
    for field in message.field:
        if oneof := oneof_of(message, field):
            members.setdefault(oneof, []).append(field.number)
    return members


def _required(field: Field) -> bool:
    legacy = field.options.features.field_presence == FeatureSet.LEGACY_REQUIRED
    return legacy or field.label == Field.LABEL_REQUIRED


def _repeated(field: Field) -> bool:
    return field.label == Field.LABEL_REPEATED
