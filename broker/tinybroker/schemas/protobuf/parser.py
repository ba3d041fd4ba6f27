"""The grammar of .proto files: text to a descriptor whose names and options are yet to be linked.

Google's own parser is a program that reads imports from disk, so it cannot serve here.
"""

from collections.abc import Iterator
from typing import Any

from google.protobuf import text_encoding
from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    Edition,
    EnumDescriptorProto,
    FileDescriptorProto,
    ServiceDescriptorProto,
)
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field

from tinybroker.schemas.protobuf.descriptors import (
    MAX_ENUM_NUMBER,
    MAX_FIELD_NUMBER,
    SCALARS,
    map_entry_name,
)
from tinybroker.schemas.protobuf.tokens import ProtoTokens
from tinybroker.schemas.schema import InvalidSchemaError, quoted

_LABELS = {
    "optional": Field.LABEL_OPTIONAL,
    "required": Field.LABEL_REQUIRED,
    "repeated": Field.LABEL_REPEATED,
}
_MAP_KEYS = SCALARS.keys() - {"float", "double", "bytes"}


class ProtoParser:
    """Parses one text. Afterwards `lines` has the line of each declaration and import, by name.

    Each option is left as an `uninterpreted_option`, with its name and value as text, and its
    line in place of a number.
    """

    def __init__(self, text: str) -> None:
        self._tokens = ProtoTokens(text)
        self._file = FileDescriptorProto()
        self.lines: dict[str, int] = {}

    def parse(self) -> FileDescriptorProto:
        tokens, file = self._tokens, self._file
        self._syntax()
        while tokens.peek().kind != "end":
            if not file.package and tokens.accept("package"):
                file.package = tokens.dotted_name()
                tokens.expect(";")
            elif tokens.accept("import"):
                self._import()
            elif tokens.accept("option"):
                self._option(file)
                tokens.expect(";")
            elif tokens.accept("service"):
                self._service(file.service.add())
            elif not (tokens.accept(";") or self._definition(file, file.message_type, "")):
                raise tokens.unexpected("a message, an enum, an import or an option")
        return file

    def _syntax(self) -> None:
        tokens = self._tokens
        for keyword, known in (("syntax", ("proto2", "proto3")), ("edition", ("2023",))):
            if tokens.accept(keyword):
                tokens.expect("=")
                if (name := tokens.string()) not in known:
                    raise tokens.error(f"the {keyword} is {' or '.join(known)}, not {quoted(name)}")
                tokens.expect(";")
                if keyword == "edition":
                    self._file.syntax, self._file.edition = "editions", Edition.EDITION_2023
                elif name == "proto3":
                    self._file.syntax = name
                return

    def _import(self) -> None:
        tokens, file = self._tokens, self._file
        if tokens.accept("public"):
            file.public_dependency.append(len(file.dependency))
        else:
            tokens.accept("weak")
        name = tokens.string()
        if f"import {name}" in self.lines:
            raise tokens.error(f"{quoted(name)} is imported twice")
        self.lines[f"import {name}"] = tokens.peek(-1).line
        file.dependency.append(name)
        tokens.expect(";")

    def _declare(self, declaration: Any, scope: str, name: str | None = None) -> str:
        line = self._tokens.peek().line
        declaration.name = name or self._tokens.take("name")
        full = f"{scope}.{declaration.name}"
        if full in self.lines:
            problem = f"{quoted(declaration.name)} is already defined on line {self.lines[full]}"
            raise InvalidSchemaError(problem, line)
        self.lines[full] = line
        return full

    def _statements(self, owner: Any) -> Iterator[None]:
        """Stops before each statement of a block, except for options, which go to `owner`."""
        tokens = self._tokens
        tokens.expect("{")
        while not tokens.accept("}"):
            if tokens.peek().kind == "end":
                raise tokens.unexpected("'}'")
            if tokens.accept("option"):
                self._option(owner)
                tokens.expect(";")
            elif not tokens.accept(";"):
                yield

    def _definition(self, parent: Any, messages: Any, scope: str) -> bool:
        """Parse what both a file and a message may hold, if that comes next."""
        tokens = self._tokens
        if tokens.accept("message"):
            self._message(messages.add(), scope)
        elif tokens.accept("enum"):
            self._enum(parent.enum_type.add(), scope)
        elif tokens.accept("extend"):
            extendee = tokens.dotted_name()
            for _ in self._statements(DescriptorProto()):
                self._field(parent.extension.add(extendee=extendee), scope)
        else:
            return False
        return True

    def _message(self, message: DescriptorProto, outer: str) -> None:
        tokens = self._tokens
        scope = self._declare(message, outer)
        for _ in self._statements(message):
            if tokens.accept("oneof"):
                index, oneof = len(message.oneof_decl), message.oneof_decl.add()
                self._declare(oneof, scope)
                for _ in self._statements(oneof):
                    self._field(message.field.add(oneof_index=index), scope)
            elif tokens.accept("reserved"):
                self._reserved(message, 1, MAX_FIELD_NUMBER, past_end=1)
            elif tokens.accept("extensions"):
                for first, last in self._ranges(1, MAX_FIELD_NUMBER):
                    message.extension_range.add(start=first, end=last + 1)
                self._bracketed_options(DescriptorProto())  # they only guide compilers
            elif (tokens.peek().text, tokens.peek(1).text) == ("map", "<"):
                self._map(message, scope)
            elif not self._definition(message, message.nested_type, scope):
                self._field(message.field.add(), scope)
        for field in message.field:
            if field.proto3_optional:  # a descriptor spells it as a oneof of one field
                name = field.name if field.name.startswith("_") else f"_{field.name}"
                while f"{scope}.{name}" in self.lines:
                    name = f"X{name}"
                field.oneof_index = len(message.oneof_decl)
                self._declare(message.oneof_decl.add(), scope, name)

    def _field(self, field: Field, scope: str) -> None:
        tokens, syntax = self._tokens, self._file.syntax
        label, in_oneof = tokens.peek().text, field.HasField("oneof_index")
        field.label = _LABELS.get(label, Field.LABEL_OPTIONAL)
        if label in _LABELS:
            if in_oneof:
                raise tokens.error(f"a field of a oneof cannot be {label}")
            if syntax and label != "repeated" and (syntax, label) != ("proto3", "optional"):
                raise tokens.error(f"a field cannot be {label} in {syntax}")
            if (syntax, label) == ("proto3", "optional"):
                field.proto3_optional = True
            tokens.expect(label)
        elif not syntax and not in_oneof:
            raise tokens.error(
                'a field must be optional, required or repeated, unless syntax = "proto3"'
            )
        if tokens.peek().text == "group":
            raise tokens.error("groups are not supported: use a nested message")
        self._type(field)
        self._after_type(field, scope)

    def _type(self, field: Field) -> None:
        name = self._tokens.dotted_name()
        if name in SCALARS:
            field.type = SCALARS[name]
        else:
            field.type_name = name

    def _after_type(self, field: Field, scope: str) -> None:
        self._declare(field, scope)
        self._tokens.expect("=")
        field.number = self._tokens.integer(1, MAX_FIELD_NUMBER)
        self._bracketed_options(field)

    def _map(self, message: DescriptorProto, scope: str) -> None:
        tokens, entry = self._tokens, message.nested_type.add()
        entry.options.map_entry = True
        tokens.expect("map")
        tokens.expect("<")
        if tokens.peek().text not in _MAP_KEYS:
            raise tokens.unexpected("an integer type, bool or string as a map's key")
        for number, name, after in ((1, "key", ","), (2, "value", ">")):
            self._type(entry.field.add(name=name, number=number, label=Field.LABEL_OPTIONAL))
            tokens.expect(after)
        name = map_entry_name(tokens.peek().text)
        self._declare(entry, scope, name)
        self._after_type(message.field.add(label=Field.LABEL_REPEATED, type_name=name), scope)

    def _enum(self, enum: EnumDescriptorProto, outer: str) -> None:
        tokens = self._tokens
        scope = self._declare(enum, outer)
        for _ in self._statements(enum):
            if tokens.accept("reserved"):
                self._reserved(enum, -MAX_ENUM_NUMBER - 1, MAX_ENUM_NUMBER, past_end=0)
                continue
            value = enum.value.add()
            line = self.lines[self._declare(value, outer)]  # its name is beside the enum's
            self.lines[f"{scope}.{value.name}"] = line
            tokens.expect("=")
            value.number = tokens.integer(-MAX_ENUM_NUMBER - 1, MAX_ENUM_NUMBER)
            self._bracketed_options(value)

    def _service(self, service: ServiceDescriptorProto) -> None:
        tokens = self._tokens
        scope = self._declare(service, "")
        for _ in self._statements(service):
            tokens.expect("rpc")
            method = service.method.add()
            self._declare(method, scope)
            for side, streams in (("input", "client"), ("output", "server")):
                if side == "output":
                    tokens.expect("returns")
                tokens.expect("(")
                if tokens.accept("stream"):
                    setattr(method, f"{streams}_streaming", True)
                setattr(method, f"{side}_type", tokens.dotted_name())
                tokens.expect(")")
            if not tokens.accept(";"):
                for _ in self._statements(method):
                    raise tokens.unexpected("an option")

    def _reserved(self, owner: Any, lowest: int, highest: int, past_end: int) -> None:
        tokens = self._tokens
        if tokens.peek().kind in ("string", "name"):
            more = True
            while more:
                bare = tokens.peek().kind == "name"
                owner.reserved_name.append(tokens.take("name") if bare else tokens.string())
                more = tokens.accept(",")
        else:
            for first, last in self._ranges(lowest, highest):
                owner.reserved_range.add(start=first, end=last + past_end)
        tokens.expect(";")

    def _ranges(self, lowest: int, highest: int) -> Iterator[tuple[int, int]]:
        tokens, more = self._tokens, True
        while more:
            first = last = tokens.integer(lowest, highest)
            if tokens.accept("to"):
                last = highest if tokens.accept("max") else tokens.integer(first, highest)
            yield first, last
            more = tokens.accept(",")

    def _bracketed_options(self, owner: Any) -> None:
        """The end of a statement: any options in brackets, and the semicolon."""
        tokens = self._tokens
        if tokens.accept("["):
            self._option(owner)
            while tokens.accept(","):
                self._option(owner)
            tokens.expect("]")
        tokens.expect(";")

    def _option(self, owner: Any) -> None:
        tokens, line = self._tokens, self._tokens.peek().line
        parts: list[tuple[str, bool]] = []
        while not parts or tokens.accept("."):
            if tokens.accept("("):
                parts.append((tokens.dotted_name(), True))
                tokens.expect(")")
            else:
                parts.append((tokens.take("name"), False))
        tokens.expect("=")
        if isinstance(owner, Field) and parts == [("json_name", False)]:
            owner.json_name = tokens.string()
        elif isinstance(owner, Field) and parts == [("default", False)]:
            owner.default_value = self._default(owner)
        else:
            option = owner.options.uninterpreted_option.add(aggregate_value=tokens.constant())
            option.positive_int_value = line
            for name, is_extension in parts:
                option.name.add(name_part=name, is_extension=is_extension)

    def _default(self, field: Field) -> str:
        tokens = self._tokens
        if self._file.syntax == "proto3":
            raise tokens.error("a field cannot have a default in proto3")
        if field.type == Field.TYPE_STRING:
            return tokens.string()
        if field.type == Field.TYPE_BYTES:
            return text_encoding.CEscape(tokens.raw_bytes(), as_utf8=False)
        if field.type_name or field.type in (Field.TYPE_BOOL, Field.TYPE_FLOAT, Field.TYPE_DOUBLE):
            return tokens.constant()
        return str(tokens.integer(-(2**63), 2**64 - 1))
