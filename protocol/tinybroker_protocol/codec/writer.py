"""Compiles the writer of one version of a message.

In the compiled text `out` is the list of parts so far, and `n` the last length taken.
"""

import struct
from collections.abc import Callable, Generator, Iterable
from functools import cache
from typing import Any, TypeVar, cast

from tinybroker_protocol.codec.fields import FIXED_FORMATS, FRESH, Buffer, FieldSpec
from tinybroker_protocol.codec.primitives import MAX_STRING_BYTES, fit_string, varint
from tinybroker_protocol.codec.source import Source
from tinybroker_protocol.codec.structure import Structure

# Appends the parts of an object's encoding to a list.
Writer = Callable[[Structure, list[Buffer]], None]
StepWriter = Callable[[Structure, list[Buffer]], Generator[None, None, None]]

S = TypeVar("S", bound=Structure)


class EncodedList(list[S]):
    """Elements that many messages share, with their `data` in one version. Never change one.

    Writing in steps takes that data, where the list is a field of the message itself.
    """

    __slots__ = ("data", "version")

    data: bytes
    version: int


def build_writer(structure: type[Structure], version: int, flexible: bool) -> Writer:
    builder = _WriterBuilder(structure.__name__, version, flexible)
    builder.structure("o", structure)
    return builder.finish()


@cache
def step_writer(structure: type[Structure], version: int, flexible: bool) -> StepWriter:
    builder = _WriterBuilder(structure.__name__, version, flexible, in_steps=True)
    builder.structure("o", structure)
    return cast(StepWriter, builder.finish())


def encode_list(
    items: Iterable[S], version: int, flexible: bool
) -> Generator[None, None, EncodedList[S]]:
    encoded, pieces = EncodedList(items), []
    for item in encoded:
        parts: list[Buffer] = []
        yield from step_writer(type(item), version, flexible)(item, parts)
        pieces.append(b"".join(parts))
        yield
    encoded.data, encoded.version = b"".join(pieces), version
    return encoded


def _write_tags(source: Structure, version: int, out: list[Buffer]) -> None:
    """Write the tagged fields that differ from their defaults."""
    count, count_index = 0, len(out)
    out.append(b"")
    for tag, write in _tag_writers(type(source), version):
        parts: list[Buffer] = []
        write(source, parts)
        if parts:
            count += 1
            out += (tag, varint(sum(map(len, parts))), *parts)
    out[count_index] = varint(count)


@cache
def _tag_writers(structure: type[Structure], version: int) -> list[tuple[bytes, Writer]]:
    writers = []
    for tag, field in sorted(_tagged_fields(structure, version).items()):
        builder = _WriterBuilder(f"{structure.__name__}.{field.name}", version, flexible=True)
        builder.field_unless_default("o", field)
        writers.append((varint(tag), builder.finish()))
    return writers


def _tagged_fields(structure: type[Structure], version: int) -> dict[int, FieldSpec]:
    return {f.tag: f for f in structure.FIELDS if f.tag is not None and f.exists_in(version)}


_NAMES: dict[str, object] = {
    "EncodedList": EncodedList,
    "SHORT_LENGTHS": [varint(length + 1) for length in range(127)],
    "fit_string": fit_string,
    "pack": struct.pack,
    "varint": varint,
    "write_tags": _write_tags,
}


class _WriterBuilder:
    def __init__(self, name: str, version: int, flexible: bool, *, in_steps: bool = False) -> None:
        self._source = Source(f"write {name} v{version}", "o, out", _NAMES)
        self._line = self._source.line
        self._version = version
        self._flexible = flexible
        self._run: list[tuple[str, str]] = []  # Adjacent fixed values not written yet.
        self._in_steps = in_steps
        if in_steps:
            self._source.begin_steps()

    def finish(self) -> Writer:
        self._flush()
        writer: Writer = self._source.build()
        return writer

    def structure(self, owner: str, structure: type[Structure]) -> None:
        for field in structure.FIELDS:
            if field.tag is None and field.exists_in(self._version):
                self._field(owner, field)
        if tagged := _tagged_fields(structure, self._version).values():
            self._flush()
            any_set = " or ".join(self._differs(owner, field) for field in tagged)
            self._line(f"if {any_set}: write_tags({owner}, {self._version}, out)")
            self._line(r"else: out.append(b'\0')")
        elif self._flexible:
            self._run.append(("B", "0"))

    def field_unless_default(self, owner: str, field: FieldSpec) -> None:
        with self._source.block(f"if {self._differs(owner, field)}"):
            self._field(owner, field)
            self._flush()

    def _differs(self, owner: str, field: FieldSpec) -> str:
        """An expression that is true when the field does not hold its default."""
        value = f"{owner}.{field.name}"
        if field.default is not FRESH:
            return f"{value} != {field.default!r}"
        if field.is_array:
            return f"{value} != []" if field.nullable_in(self._version) else value
        members = [self._differs(value, f) for f in field.kind.FIELDS if f.exists_in(self._version)]
        return " or ".join([f"{value} is None", *members])

    def _field(self, owner: str, field: FieldSpec) -> None:
        if field.kind in FIXED_FORMATS and not field.is_array:
            self._run.append((FIXED_FORMATS[field.kind], f"{owner}.{field.name}"))
            return
        value = self._source.variable()
        self._line(f"{value} = {owner}.{field.name}")
        if not field.nullable_in(self._version):
            self._line(f"if {value} is None: {value} = {self._empty(field)}")
            self._present(value, field, may_be_encoded=self._in_steps and owner == "o")
            return
        self._flush()
        self._line(f"if {value} is None: out.append({self._null(field)!r})")
        with self._source.block("else"):
            if field.is_structure:
                self._run.append(("b", "1"))
            self._present(value, field)
            self._flush()

    def _empty(self, field: FieldSpec) -> str:
        if field.is_array:
            return "()"
        if isinstance(field.kind, str):
            return "''" if field.kind == "string" else "b''"
        return f"{self._source.constant(field.kind)}()"

    def _null(self, field: FieldSpec) -> bytes:
        if field.is_structure:
            return field.null_marker.to_bytes(signed=True)
        if self._flexible:
            return b"\x00"
        return b"\xff" * (2 if field.kind == "string" and not field.is_array else 4)

    def _present(self, value: str, field: FieldSpec, *, may_be_encoded: bool = False) -> None:
        if not field.is_array:
            self._value(value, field.kind, field.name)
            return
        self._length(value, "i")
        code = FIXED_FORMATS.get(field.kind, "")
        if len(code) == 1:
            self._line(f"if n: out.append(pack(f'>{{n}}{code}', *{value}))")
            return
        if may_be_encoded:
            fits = f"type({value}) is EncodedList and {value}.version == {self._version}"
            self._line(f"if {fits}: out.append({value}.data); {value} = ()")
        item = self._source.variable()
        with self._source.block(f"for {item} in {value}"):
            self._value(item, field.kind, field.name)
            self._flush()
            if self._in_steps:
                self._source.count_element()
            else:
                self._line("pass")  # An element may have no field in this version.

    def _value(self, value: str, kind: Any, name: str) -> None:
        if kind in FIXED_FORMATS:
            self._run.append((FIXED_FORMATS[kind], value))
        elif isinstance(kind, str):
            if kind == "string":
                fit = f"{value} = fit_string({value}, {name!r})"
                self._line(f"{value} = {value}.encode()")
                self._line(f"if len({value}) > {MAX_STRING_BYTES}: {fit}")
            self._length(value, "h" if kind == "string" else "i")
            self._line(f"out.append({value})")
        else:
            self.structure(value, kind)

    def _length(self, value: str, code: str) -> None:
        self._line(f"n = len({value})")
        if self._flexible:
            self._flush()
            self._line("out.append(SHORT_LENGTHS[n] if n < 127 else varint(n + 1))")
        else:
            self._run.append((code, "n"))
            self._flush()

    def _flush(self) -> None:
        if self._run == [("B", "0")]:
            self._line(r"out.append(b'\0')")
        elif self._run:
            layout = struct.Struct(">" + "".join(code for code, _ in self._run))
            values = ", ".join(value for _, value in self._run)
            self._line(f"out.append({self._source.constant(layout.pack)}({values}))")
        self._run = []
