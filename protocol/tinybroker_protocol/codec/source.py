"""Builds a Python function line by line. Only field tables feed it, never a peer's bytes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tinybroker_protocol.codec.fields import FRESH, FieldSpec
from tinybroker_protocol.codec.primitives import ELEMENTS_PER_STEP


class Source:
    """The text of one function, and the objects that the text names."""

    def __init__(self, title: str, parameters: str, names: dict[str, object]) -> None:
        self._title = title
        self._names = dict(names)
        self._lines = [f"def run({parameters}):"]
        self._indent = " "
        self._count = 0

    def line(self, text: str) -> None:
        self._lines.append(self._indent + text)

    @contextmanager
    def block(self, opening: str) -> Iterator[None]:
        self.line(f"{opening}:")
        self._indent += " "
        yield
        self._indent = self._indent[:-1]

    def count_element(self) -> None:
        """In a loop of a function that works in steps, and counts elements in `k`."""
        self.line("k += 1")
        self.line(f"if k == {ELEMENTS_PER_STEP}: k = 0; yield")

    def begin_steps(self) -> None:
        self.line("k = 0")
        self.line("if k: yield")  # a generator, even for a message without arrays

    def variable(self) -> str:
        self._count += 1
        return f"_{self._count}"

    def constant(self, value: object) -> str:
        name = self.variable()
        self._names[name] = value
        return name

    def default_of(self, field: FieldSpec) -> str:
        """An expression for the field's default, which shares nothing mutable."""
        if field.default is not FRESH:
            return repr(field.default)
        return "[]" if field.is_array else f"{self.constant(field.kind)}()"

    def build(self) -> Any:
        if len(self._lines) == 1:
            self.line("pass")
        exec(compile("\n".join(self._lines), f"<{self._title}>", "exec"), self._names)
        return self._names["run"]
