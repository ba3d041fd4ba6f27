"""A linked descriptor as .proto text."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from google.protobuf import text_encoding, text_format
from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    Edition,
    EnumDescriptorProto,
    FileDescriptorProto,
    ServiceDescriptorProto,
)
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import Message

from tinybroker.schemas.protobuf.descriptors import (
    MAX_ENUM_NUMBER,
    MAX_FIELD_NUMBER,
    SCALAR_NAMES,
    json_name,
    map_entry_name,
    oneof_of,
    package_of,
)
from tinybroker.schemas.protobuf.linker import options_in


class ProtoPrinter:
    """Types get their full names, so a text and the descriptor compiled from it print alike.

    Every message keeps its index among its siblings, since records name it by that.
    """

    def __init__(self, file: FileDescriptorProto, pool: DescriptorPool, *, normalize: bool) -> None:
        self._file = file
        self._pool = pool
        self._normalize = normalize

    def text(self) -> str:
        file = self._file
        if file.syntax == "editions":
            head = [f'edition = "{Edition.Name(file.edition).removeprefix("EDITION_")}";']
        else:
            head = [f'syntax = "{file.syntax or "proto2"}";']
        imports = [
            f"import {'public ' * (index in file.public_dependency)}{_string(name)};"
            for index, name in enumerate(file.dependency)
        ]
        parts: list[Iterable[str]] = [
            head + [f"package {file.package};"] * bool(file.package),
            sorted(imports) if self._normalize else imports,
            self._statements(file),
            *(self._message(each, package_of(file)) for each in file.message_type),
            *map(self._enum, self._sorted(file.enum_type, "name")),
            self._extensions(file),
            *map(self._service, self._sorted(file.service, "name")),
        ]
        return "\n\n".join(filter(None, map("\n".join, parts))) + "\n"

    def _sorted(self, items: Iterable[Any], key: str) -> list[Any]:
        return sorted(items, key=lambda each: getattr(each, key)) if self._normalize else [*items]

    def _block(self, head: str, owner: Any, lines: Iterable[str]) -> list[str]:
        inner = [*(self._statements(owner) if owner else ()), *lines]
        return [f"{head} {{", *(f"  {line}" for line in inner), "}"] if inner else [f"{head} {{}}"]

    def _message(self, message: DescriptorProto, outer: str) -> list[str]:
        body = self._message_body(message, f"{outer}.{message.name}")
        return self._block(f"message {message.name}", message, body)

    def _message_body(self, message: DescriptorProto, scope: str) -> Iterator[str]:
        yield from self._reserved(message, MAX_FIELD_NUMBER, past_end=1)
        for each in self._sorted(message.extension_range, "start"):
            yield f"extensions {_range(each.start, each.end - 1, MAX_FIELD_NUMBER)};"
        entries = {f"{scope}.{n.name}": n for n in message.nested_type if n.options.map_entry}
        maps = {
            field.name: entries[field.type_name]
            for field in message.field
            if field.type_name in entries
            and field.type_name == f"{scope}.{map_entry_name(field.name)}"
        }
        unprinted = {entry.name for entry in maps.values()}
        nested = iter(message.nested_type)

        def messages_before_next_map() -> Iterator[str]:
            for each in nested:  # a map declares a nested message where it stands
                if each.name in unprinted:
                    return
                yield from self._message(each, scope)

        groups: dict[str, list[Field]] = {}
        for field in self._sorted(message.field, "number"):
            groups.setdefault(oneof_of(message, field) or field.name, []).append(field)
        for name, fields in groups.items():
            first = fields[0]
            if oneof_of(message, first):
                members = [self._field(each, _type(each)) for each in fields]
                yield from self._block(
                    f"oneof {name}", message.oneof_decl[first.oneof_index], members
                )
            elif name in maps:
                yield from messages_before_next_map()
                yield self._field(first, f"map<{', '.join(map(_type, maps[name].field))}>")
            else:
                yield self._field(first, self._label(first) + _type(first))
        yield from messages_before_next_map()
        for enum in self._sorted(message.enum_type, "name"):
            yield from self._enum(enum)
        yield from self._extensions(message)

    def _label(self, field: Field) -> str:
        if field.label == Field.LABEL_OPTIONAL:
            proto2 = self._file.syntax in ("", "proto2")
            return "optional " if proto2 or field.proto3_optional else ""
        return "repeated " if field.label == Field.LABEL_REPEATED else "required "

    def _field(self, field: Field, type_: str) -> str:
        options = []
        if field.HasField("default_value"):
            value = field.default_value
            spelt = {Field.TYPE_STRING: _string(value), Field.TYPE_BYTES: f'"{value}"'}
            options.append(f"default = {spelt.get(field.type, value)}")
        if field.json_name not in ("", json_name(field.name)):
            options.append(f"json_name = {_string(field.json_name)}")
        return f"{type_} {self._numbered(field, options)}"

    def _numbered(self, owner: Any, first_options: Iterable[str] = ()) -> str:
        options = ", ".join([*first_options, *self._options(owner)])
        return f"{owner.name} = {owner.number}{f' [{options}]' if options else ''};"

    def _enum(self, enum: EnumDescriptorProto) -> list[str]:
        values = [*enum.value[:1], *self._sorted(enum.value[1:], "number")]  # the first is default
        body = [*self._reserved(enum, MAX_ENUM_NUMBER, past_end=0), *map(self._numbered, values)]
        return self._block(f"enum {enum.name}", enum, body)

    def _extensions(self, owner: FileDescriptorProto | DescriptorProto) -> Iterator[str]:
        fields = self._sorted(self._sorted(owner.extension, "number"), "extendee")
        for extendee, group in groupby(fields, lambda each: each.extendee):
            lines = [self._field(each, self._label(each) + _type(each)) for each in group]
            yield from self._block(f"extend {extendee}", None, lines)

    def _service(self, service: ServiceDescriptorProto) -> list[str]:
        body = []
        for each in service.method:
            takes = "stream " * each.client_streaming + each.input_type
            gives = "stream " * each.server_streaming + each.output_type
            body += self._block(f"rpc {each.name}({takes}) returns ({gives})", each, ())
        return self._block(f"service {service.name}", service, body)

    def _reserved(self, owner: Any, highest: int, past_end: int) -> Iterator[str]:
        for each in self._sorted(owner.reserved_range, "start"):
            yield f"reserved {_range(each.start, each.end - past_end, highest)};"
        for name in sorted(owner.reserved_name) if self._normalize else owner.reserved_name:
            bare = self._file.syntax == "editions" and name.isidentifier()
            yield f"reserved {name if bare else _string(name)};"

    def _statements(self, owner: Any) -> list[str]:
        return [f"option {option};" for option in self._options(owner)]

    def _options(self, owner: Any) -> Iterator[str]:
        if not owner.HasField("options"):
            return
        for field, value in options_in(self._pool, owner.options).ListFields():
            if field.name == "uninterpreted_option":
                continue
            name = f"({field.full_name})" if field.is_extension else field.name
            single = isinstance(value, Message | str | bytes | int | float)
            for each in [value] if single else value:
                yield f"{name} = {_constant(field, each)}"
        undefined = [
            ".".join(f"({p.name_part})" if p.is_extension else p.name_part for p in each.name)
            + f" = {each.aggregate_value}"
            for each in owner.options.uninterpreted_option
        ]
        yield from sorted(undefined) if self._normalize else undefined


def _type(field: Field) -> str:
    return field.type_name or SCALAR_NAMES[field.type]


def _range(first: int, last: int, highest: int) -> str:
    return str(first) if first == last else f"{first} to {'max' if last >= highest else last}"


def _string(text: str | bytes) -> str:
    raw = text.encode() if isinstance(text, str) else text
    return f'"{text_encoding.CEscape(raw, as_utf8=False)}"'


def _constant(field: Any, value: Any) -> str:
    if isinstance(value, Message):
        return f"{{ {text_format.MessageToString(value, as_one_line=True, as_utf8=True)} }}"
    if isinstance(value, str | bytes):
        return _string(value)
    if field.enum_type is not None and value in field.enum_type.values_by_number:
        return str(field.enum_type.values_by_number[value].name)
    return str(value).lower()
