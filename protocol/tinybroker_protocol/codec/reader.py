"""Compiles the reader of one version of a message.

In the compiled text `b` is the buffer, `p` the position, `n` the last length read and `left` the
number of elements that the message may still hold. A read past the end raises IndexError or
struct.error. A slice past the end is cut short, so it allocates no more than the buffer holds, and
leaves `p` beyond the end for the next read or the final check to find.
"""

import struct
from collections.abc import Callable, Generator
from functools import cache
from typing import Any, cast

from tinybroker_protocol.codec.fields import FIXED_FORMATS, Buffer, FieldSpec
from tinybroker_protocol.codec.primitives import (
    MAX_STRING_BYTES,
    DecodeError,
    ElementLimitError,
    read_string,
    read_varint,
)
from tinybroker_protocol.codec.source import Source
from tinybroker_protocol.codec.structure import Structure

# Fills an object from a buffer and a position, given `left`, and returns what remains of `left`.
Reader = Callable[[Structure, Buffer, int, int], int]
StepReader = Callable[[Structure, Buffer, int, int], Generator[None, None, int]]

# A replaced byte grows to three, so only a longer string can outgrow the limit.
_SHORT_STRING_BYTES = MAX_STRING_BYTES // 3


def build_reader(structure: type[Structure], version: int, flexible: bool) -> Reader:
    builder = _ReaderBuilder(structure.__name__, version, flexible)
    builder.structure("o", structure)
    return builder.finish()


@cache
def step_reader(structure: type[Structure], version: int, flexible: bool) -> StepReader:
    builder = _ReaderBuilder(structure.__name__, version, flexible, in_steps=True)
    builder.structure("o", structure)
    return cast(StepReader, builder.finish())


def read_tags(
    target: Structure | None, version: int, buffer: Buffer, position: int, left: int
) -> tuple[int, int]:
    """Read the tagged fields that `target` knows and skip the rest. Return position and `left`."""
    count, position = read_varint(buffer, position)
    left -= count
    if left < 0 or count > len(buffer) - position:
        raise _too_many("the list of tagged fields", count, len(buffer) - position)
    for _ in range(count):
        tag, position = read_varint(buffer, position)
        size, start = read_varint(buffer, position)
        position = start + size
        if position > len(buffer):
            raise IndexError(position)
        if target is not None and (read := _tag_readers(type(target), version).get(tag)):
            left = read(target, memoryview(buffer)[start:position], 0, left)
    return position, left


@cache
def _tag_readers(structure: type[Structure], version: int) -> dict[int, Reader]:
    readers = {}
    for field in structure.FIELDS:
        if field.tag is not None and field.exists_in(version):
            builder = _ReaderBuilder(f"{structure.__name__}.{field.name}", version, flexible=True)
            builder.field("o", field)
            readers[field.tag] = builder.finish()
    return readers


def _too_many(name: str, count: int, bytes_left: int) -> DecodeError:
    if count > bytes_left:
        return DecodeError(f"{name} claims {count} elements, with {max(bytes_left, 0)} bytes left")
    return ElementLimitError(f"{name} takes the message over the limit on elements, with {count}")


_NAMES: dict[str, object] = {
    "DecodeError": DecodeError,
    "new": object.__new__,
    "read_string": read_string,
    "read_tags": read_tags,
    "read_varint": read_varint,
    "too_many": _too_many,
    "unpack_from": struct.unpack_from,
}


class _ReaderBuilder:
    def __init__(self, name: str, version: int, flexible: bool, *, in_steps: bool = False) -> None:
        self._source = Source(f"read {name} v{version}", "o, b, p, left", _NAMES)
        self._line = self._source.line
        self._version = version
        self._flexible = flexible
        self._run: list[tuple[str, str]] = []  # Adjacent fixed values not read yet: format, target.
        self._in_steps = in_steps
        if in_steps:
            self._source.begin_steps()

    def finish(self) -> Reader:
        self._flush()
        self._line("if p > len(b): raise IndexError(p)")
        self._line("return left")
        reader: Reader = self._source.build()
        return reader

    def structure(self, owner: str, structure: type[Structure]) -> None:
        for field in structure.FIELDS:
            if field.tag is None and field.exists_in(self._version):
                self.field(owner, field)
            else:
                self._line(f"{owner}.{field.name} = {self._source.default_of(field)}")
        if self._flexible:
            self._run.append(("B", "n"))
            self._flush()
            self._line(f"if n: p, left = read_tags({owner}, {self._version}, b, p - 1, left)")

    def field(self, owner: str, field: FieldSpec) -> None:
        target = f"{owner}.{field.name}"
        nullable = field.nullable_in(self._version)
        if field.is_array:
            self._length(target, "i", field.name, nullable)
            with self._source.block("else"):
                self._array(target, field)
        elif field.is_structure and nullable:
            self._run.append(("b", "n"))
            self._flush()
            self._line(f"if n <= {field.null_marker}: {target} = None")
            with self._source.block("else"):
                self._value(target, field.kind, field.name, nullable=False)
                self._flush()
        else:
            self._value(target, field.kind, field.name, nullable)

    def _value(self, target: str, kind: Any, name: str, nullable: bool) -> None:
        if kind in FIXED_FORMATS:
            self._run.append((FIXED_FORMATS[kind], target))
        elif isinstance(kind, str):
            self._length(target, "h" if kind == "string" else "i", name, nullable)
            self._line(f"else: {target} = {_sized_value(kind, name)}; p += n")
        else:
            nested = self._source.variable()
            self._line(f"{target} = {nested} = new({self._source.constant(kind)})")
            self.structure(nested, kind)

    def _array(self, target: str, field: FieldSpec) -> None:
        self._line("left -= n")
        self._line(f"if left < 0 or n > len(b) - p: raise too_many({field.name!r}, n, len(b) - p)")
        code = FIXED_FORMATS.get(field.kind, "")
        if len(code) == 1:
            self._line(f"{target} = [*unpack_from(f'>{{n}}{code}', b, p)] if n else []")
            self._line(f"p += n * {struct.calcsize('>' + code)}")
            return
        items, item = self._source.variable(), self._source.variable()
        self._line(f"{target} = {items} = []")
        with self._source.block("for _ in range(n)"):
            self._value(item, field.kind, field.name, nullable=False)
            self._flush()
            self._line(f"{items}.append({item})")
            if self._in_steps:
                self._source.count_element()

    def _length(self, target: str, code: str, name: str, nullable: bool) -> None:
        """Read a length into `n`, and open an `if` that deals with null."""
        self._run.append(("B" if self._flexible else code, "n"))
        self._flush()
        if self._flexible:
            self._line("if n > 127: n, p = read_varint(b, p - 1)")
            self._line("n -= 1")
        on_null = f"{target} = None" if nullable else f"raise DecodeError('{name} is null')"
        self._line(f"if n < 0: {on_null}")

    def _flush(self) -> None:
        if self._run == [("B", "n")]:
            self._line("n = b[p]; p += 1")
        elif self._run:
            layout = struct.Struct(">" + "".join(code for code, _ in self._run))
            targets = ", ".join(target for _, target in self._run)
            unpack = self._source.constant(layout.unpack_from)
            self._line(f"{targets}, = {unpack}(b, p); p += {layout.size}")
        self._run = []


def _sized_value(kind: str, name: str) -> str:
    if kind == "records":
        return "memoryview(b)[p:p + n]"
    if kind == "bytes":
        return "bytes(b[p:p + n])"
    short = "str(b[p:p + n], 'utf-8', 'replace')"
    return f"{short} if n <= {_SHORT_STRING_BYTES} else read_string(b[p:p + n], {name!r})"
