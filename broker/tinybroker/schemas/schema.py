"""What the three formats have in common: a parsed schema, its errors and its limits."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, NamedTuple, Self

from tinybroker.errors import ArgumentError, TinybrokerError

MAX_SCHEMA_LENGTH = 1024 * 1024  # characters
MAX_NESTING = 100  # brackets inside each other
MAX_REFERENCE_DEPTH = 32  # schemas in a chain of references, not counting the first
MAX_REFERENCES = 1000  # schemas that one reaches, directly or not


class InvalidSchemaError(ArgumentError):
    """A schema does not parse, or is past a limit. `line` counts from 1, if there is one."""

    def __init__(self, problem: str, line: int | None = None) -> None:
        super().__init__(problem, line)
        self.problem = problem
        self.line = line

    def __str__(self) -> str:
        return self.problem if self.line is None else f"line {self.line}: {self.problem}"


class InvalidRecordError(ArgumentError):
    """A value does not fit its schema, or bytes cannot be decoded with it."""


class MissingLibraryError(TinybrokerError):
    """The libraries of a format are not installed. The message says what to install."""


class Incompatibility(NamedTuple):
    """One reason why a reader cannot read a writer's data. `kind` is Confluent's name for it."""

    kind: str
    path: str
    description: str

    def __str__(self) -> str:
        return f"{self.kind} at {self.path}: {self.description}"


class Sides(NamedTuple):
    """What a reason calls the two schemas, such as "the new schema" and "version 3"."""

    reader: str
    writer: str


class Schema(ABC):
    """A valid schema, with those that it refers to. It never changes, so threads may share it."""

    schema_type: ClassVar[str]

    def __init__(self, text: str, references: Mapping[str, Self]) -> None:
        self.text = text
        self.references = dict(references)
        self.depth: int = max((other.depth + 1 for other in references.values()), default=0)
        if self.depth > MAX_REFERENCE_DEPTH:
            raise InvalidSchemaError(f"a chain of references is over {MAX_REFERENCE_DEPTH} long")
        # Every schema that this one reaches, each after those that it needs. Of two with one
        # name, the nearer wins.
        self.reachable: dict[str, Self] = {}
        for other in references.values():
            self.reachable |= other.reachable
        self.reachable |= references
        if len(self.reachable) > MAX_REFERENCES:
            raise InvalidSchemaError(f"the schema refers to over {MAX_REFERENCES} others")

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.text, self.references)

    @property
    @abstractmethod
    def canonical(self) -> str:
        """The text that a registry stores: the same whatever the spacing, and its own canonical."""

    @property
    @abstractmethod
    def normalized(self) -> str:
        """As `canonical`, and also the same whatever the order of things that have none."""

    def formatted(self, form: str) -> str:
        """The text for a request's `format`. A form of another schema type gives `canonical`."""
        return self.canonical

    @abstractmethod
    def incompatibilities(self, writer: Self, sides: Sides) -> Iterable[Incompatibility]:
        """Why this schema cannot read all that `writer` allows: nothing, if it can."""

    @abstractmethod
    def text_fields(self) -> list[str]:
        """The fields of a value that take only text, or null, as far as that is plain to see."""

    def read_json(self, text: str | bytes) -> Any:
        """A value for `encode`. Raises ValueError, ArithmeticError or RecursionError."""
        return json.loads(text)

    @abstractmethod
    def encode(self, value: Any) -> bytes:
        """What follows the schema's id in a record. Raises InvalidRecordError."""

    @abstractmethod
    def decode(self, payload: bytes) -> Any:
        """The Python data in what `encode` gives. Raises InvalidRecordError."""


def quoted(value: object) -> str:
    """A user's value for a message: on one line, and short."""
    text = repr(value)
    return text if len(text) <= 80 else text[:77] + "..."
