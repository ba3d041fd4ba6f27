"""The shape of values: what a type must be able to hold. It only ever widens."""

import json
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

MAX_FIELDS = 2000  # of one object; with more, its names are data and not columns
MAX_DEPTH = 32
MAX_DECIMAL_DIGITS = 38

_EXACT_IN_DOUBLE = 2**53
_LONG = range(-(2**63), 2**63)

# With it, no number loses a digit.
parse_json = json.JSONDecoder(parse_float=Decimal).decode
NOT_JSON = (ValueError, ArithmeticError, RecursionError)


@dataclass(slots=True)
class Shape:
    """`kind` is null, number, struct, array, map, one of Spark's simple types, or text.

    Text is for whatever has no one type. An array or a map has one field, named "".
    """

    kind: str = "null"
    fields: dict[str, "Shape"] = field(default_factory=dict)
    largest: int = 0  # of the numbers' whole parts, without the sign
    scale: int = 0
    floating: bool = False
    inexact: bool = False  # some number is not what a double would print
    decimal: bool = False  # declared as one, or whole and too large for a long

    def observe(self, value: Any, depth: int = 0) -> None:
        """Widen for a value from `parse_json`."""
        kind = type(value)
        if kind is dict:
            if self._becomes("struct" if depth < MAX_DEPTH else "text"):
                self._observe_fields(value, depth + 1)
        elif kind is list:
            if self._becomes("array" if depth < MAX_DEPTH else "text"):
                items = self.fields.setdefault("", Shape())
                for each in value:
                    items.observe(each, depth + 1)
        elif kind is str or kind is bool:
            self._becomes("string" if kind is str else "boolean")
        elif value is not None and self._becomes("number"):
            self._observe_number(value)

    def merge(self, other: "Shape") -> "Shape":
        """Widen for all that `other` holds."""
        if other.kind != "null" and self._becomes(other.kind):
            for name, each in other.fields.items():
                self.fields.setdefault(name, Shape()).merge(each)
            self.largest = max(self.largest, other.largest)
            self.scale = max(self.scale, other.scale)
            self.floating |= other.floating
            self.inexact |= other.inexact
            self.decimal |= other.decimal
            self._bound_fields()
        return self

    def sort(self) -> None:
        """By name, at every depth: the order in which fields were met depends on the tasks."""
        self.fields = dict(sorted(self.fields.items()))
        for each in self.fields.values():
            each.sort()

    def number_type(self) -> str:
        """The usual type if it holds every number exactly, or else the one that does."""
        if not self.decimal and not (self.floating and self.inexact):
            return "double" if self.floating else "long"
        digits = len(str(self.largest or "")) + self.scale
        return f"decimal({digits or 1},{self.scale})" if digits <= MAX_DECIMAL_DIGITS else "text"

    def _becomes(self, kind: str) -> bool:
        if self.kind == "null":
            self.kind = kind
        elif self.kind != kind:
            self.kind, self.fields = "text", {}
        return self.kind != "text"

    def _bound_fields(self) -> None:
        if len(self.fields) > MAX_FIELDS:
            self._becomes("text")

    def _observe_fields(self, value: dict[str, Any], depth: int) -> None:
        fields = self.fields
        for name, each in value.items():
            if (known := fields.get(name)) is None:
                known = fields[name] = Shape()
            # Most values say nothing new, and a call for each would double the time.
            elif (kind := type(each)) is int:
                if abs(each) < known.largest <= _EXACT_IN_DOUBLE:
                    continue
            elif kind is str and known.kind == "string":
                continue
            known.observe(each, depth)
        self._bound_fields()

    def _observe_number(self, value: int | float | Decimal) -> None:
        if isinstance(value, float):  # NaN or an infinity
            self.floating = True
            self.scale = MAX_DECIMAL_DIGITS + 1
        elif isinstance(value, int):
            self.largest = max(self.largest, min(abs(value), 10**MAX_DECIMAL_DIGITS))
            self.inexact |= abs(value) > _EXACT_IN_DOUBLE
            self.decimal |= value not in _LONG
        else:
            self.floating = True
            self.inexact |= not fits_double(value)
            self.scale = max(self.scale, -int(value.as_tuple().exponent))
            if value:
                digits = min(value.adjusted(), MAX_DECIMAL_DIGITS)
                self.largest = max(self.largest, 10**digits if digits >= 0 else 0)


def json_object(value: bytes) -> dict[str, Any] | None:
    try:
        parsed = parse_json(value.decode())
    except NOT_JSON:
        return None
    return parsed if type(parsed) is dict else None


def is_binary(content: bytes) -> bool:
    try:
        return "\0" in content.decode()
    except UnicodeDecodeError:
        return True


def fits_double(number: int | Decimal) -> bool:
    """Whether the nearest double prints as the same number."""
    return Decimal(repr(float(Decimal(number)))) == number
