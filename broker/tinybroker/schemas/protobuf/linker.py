"""Gives a parsed file its meaning: imports, full names of types, options, and valid numbers."""

import re
from bisect import bisect_right
from collections.abc import Callable
from itertools import accumulate
from typing import Any

from google.protobuf import descriptor_pool, message_factory, text_format
from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    EnumDescriptorProto,
    FileDescriptorProto,
    MethodDescriptorProto,
    UninterpretedOption,
)
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.message import Message

from tinybroker.schemas.protobuf.descriptors import declarations, package_of
from tinybroker.schemas.schema import InvalidSchemaError, quoted

_IMPLEMENTATION_NUMBERS = range(19_000, 20_000)


class ProtoLinker:
    """Links one file in place. Afterwards `pool` has it, and `imported` the files that it needs.

    `find` gives an imported file by its name. `lines` is the parser's, or empty for a descriptor.
    """

    def __init__(
        self,
        file: FileDescriptorProto,
        find: Callable[[str], FileDescriptorProto | None],
        lines: dict[str, int],
    ) -> None:
        self._file = file
        self._find = find
        self._lines = lines
        self._symbols: dict[str, Any] = {}  # a package's name stands for None
        self.imported: dict[str, FileDescriptorProto] = {}
        self.pool = descriptor_pool.DescriptorPool()

    def link(self) -> None:
        file = self._file
        for name in file.dependency:
            self._import(name, (name,))
        self._see(file, list(file.dependency))
        declared = [("", file), *declarations(file)]
        for name, each in declared:
            self._interpret(name, each, custom=False)
        for name, each in declared:
            if isinstance(each, Field):
                self._link_field(name, each)
            elif isinstance(each, MethodDescriptorProto):
                each.input_type = self._type(name, each.input_type)
                each.output_type = self._type(name, each.output_type)
            elif isinstance(each, DescriptorProto | EnumDescriptorProto):
                self._check_numbers(name, each)
        self._add(file)
        for name, each in declared:
            self._interpret(name, each, custom=True)

    def _error(self, problem: str, name: str) -> InvalidSchemaError:
        while name and name not in self._lines:  # a map's entry has no lines inside
            name = name.rpartition(".")[0]
        return InvalidSchemaError(problem, self._lines.get(name, 1) if self._lines else None)

    def _import(self, name: str, chain: tuple[str, ...]) -> None:
        if name in self.imported:
            return
        found = self._find(name)
        if found is None or name in chain[:-1]:
            why = "is not among the references" if found is None else "imports itself"
            raise self._error(f"the import {quoted(name)} {why}", f"import {chain[0]}")
        for other in found.dependency:
            self._import(other, (*chain, other))
        named = FileDescriptorProto()
        named.CopyFrom(found)
        named.name = name
        self._add(named, f"import {chain[0]}")
        self.imported[name] = named

    def _add(self, file: FileDescriptorProto, blamed: str = "") -> None:
        """The library checks the rest of the language's rules. Its message names the culprit."""
        try:
            self.pool.AddSerializedFile(file.SerializeToString())
        except (TypeError, KeyError, ValueError) as error:
            problem = " ".join(str(error).split("descriptor pool: ")[-1].split())[:300]
            words = set(re.findall(r"\w+", problem))
            named = [name for name in self._lines if name.rpartition(".")[2] in words]
            blamed = blamed or max(reversed(named), key=lambda name: name.count("."), default="")
            raise self._error(problem, blamed) from None

    def _see(self, file: FileDescriptorProto, imports: list[str]) -> None:
        """Note the names of the file, of its imports, and of what those import publicly."""
        visible, seen = [file], set()
        while imports:
            if (name := imports.pop()) not in seen:
                seen.add(name)
                visible.append(other := self.imported[name])
                imports += [other.dependency[index] for index in other.public_dependency]
        for each in visible:
            package = package_of(each)
            self._symbols |= {package[: m.end()]: None for m in re.finditer(r"\w+", package)}
            self._symbols |= {
                package + name: declared
                for name, declared in declarations(each)
                if isinstance(declared, DescriptorProto | EnumDescriptorProto)
                or getattr(declared, "extendee", None)
            }

    def _resolve(self, user: str, name: str) -> str:
        """The innermost scope that has the name's first part decides."""
        scope, first = package_of(self._file) + user, name.partition(".")[0]
        while first and scope:
            scope = scope.rpartition(".")[0]
            found = self._symbols.get(f"{scope}.{first}", False)
            if found or (found is None and first != name):
                return f"{scope}.{name}"
        return name

    def _type(self, user: str, name: str) -> str:
        full = self._resolve(user, name)
        if not isinstance(self._symbols.get(full), DescriptorProto | EnumDescriptorProto):
            raise self._error(f"the type {quoted(name)} is not defined here or in an import", user)
        return full

    def _link_field(self, name: str, field: Field) -> None:
        if field.type == Field.TYPE_GROUP:
            raise self._error("groups are not supported: use a nested message", name)
        if field.type_name:
            field.type_name = self._type(name, field.type_name)
            is_enum = isinstance(self._symbols[field.type_name], EnumDescriptorProto)
            field.type = Field.TYPE_ENUM if is_enum else Field.TYPE_MESSAGE
        if field.extendee:
            field.extendee = self._type(name, field.extendee)
        if field.number in _IMPLEMENTATION_NUMBERS:
            raise self._error("Protobuf keeps the numbers 19000 to 19999 for itself", name)

    def _check_numbers(self, scope: str, owner: DescriptorProto | EnumDescriptorProto) -> None:
        if isinstance(owner, DescriptorProto):
            members: Any = owner.field
            aliases, past_end = False, 0
        else:
            members, aliases, past_end = owner.value, owner.options.allow_alias, 1
            if not members or (self._file.syntax == "proto3" and members[0].number):
                raise self._error("an enum needs a value, and in proto3 the first is 0", scope)
        ranges = sorted((each.start, each.end + past_end) for each in owner.reserved_range)
        starts = [start for start, _ in ranges]
        ends = [0, *accumulate((end for _, end in ranges), max)]
        reserved = set(owner.reserved_name)
        taken: dict[int, str] = {}
        for each in members:
            name, before = f"{scope}.{each.name}", bisect_right(starts, each.number)
            if each.number in taken and not aliases:
                problem = f"{taken[each.number]!r} already has the number {each.number}"
                raise self._error(problem, name)
            if each.name in reserved or (before and each.number < ends[before]):
                raise self._error(f"the name or number of {each.name!r} is reserved", name)
            taken[each.number] = each.name

    def _interpret(self, name: str, owner: Any, *, custom: bool) -> None:
        """Set the standard options, or the custom ones, which need the pool.

        A custom option that no import defines stays as text: registries let those pass.
        """
        if not owner.options.uninterpreted_option:
            return
        pending = list(owner.options.uninterpreted_option)
        values = options_in(self.pool, owner.options) if custom else type(owner.options)()
        values.Clear()
        kept = []
        for option in pending:
            line = option.positive_int_value
            text = self._as_text_format(name, option)
            if text is None or custom != any(part.is_extension for part in option.name):
                if custom:
                    option.ClearField("positive_int_value")
                kept.append(option.SerializeToString())
                continue
            try:
                text_format.Merge(text, values, descriptor_pool=self.pool)
            except text_format.ParseError as error:
                problem = re.sub(r"^\d+:\d+ : ('.*': )?", "", str(error))[:300]
                raise InvalidSchemaError(f"an option is invalid: {problem}", line or None) from None
        owner.options.ClearField("uninterpreted_option")
        owner.options.MergeFromString(values.SerializePartialToString())
        owner.options.uninterpreted_option.extend(map(UninterpretedOption.FromString, kept))

    def _as_text_format(self, user: str, option: UninterpretedOption) -> str | None:
        names = []
        for part in option.name:
            name = part.name_part
            if part.is_extension:
                name = self._resolve(user or ".file", name)
                if not isinstance(self._symbols.get(name), Field):
                    return None
                name = f"[{name[1:]}]"
            names.append(name)
        return f"{' { '.join(names)}: {option.aggregate_value}{' }' * (len(names) - 1)}"


def options_in(pool: descriptor_pool.DescriptorPool, options: Message) -> Message:
    """A copy of `options` that knows the custom options of the pool's files."""
    try:
        kind = message_factory.GetMessageClass(
            pool.FindMessageTypeByName(options.DESCRIPTOR.full_name)
        )
    except KeyError:
        kind = type(options)
    return kind.FromString(options.SerializePartialToString())
