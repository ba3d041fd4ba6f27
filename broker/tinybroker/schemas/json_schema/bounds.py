"""The keywords of JSON Schema that limit a value without holding a schema."""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

from tinybroker.schemas.schema import quoted

Keywords = dict[str, Any]

_SIZES = {"string": "Length", "array": "Items", "object": "Properties"}
# These can only be compared for equality.
_OPAQUE = {
    "string": ("pattern",),
    "array": ("uniqueItems", "minContains", "maxContains", "unevaluatedItems"),
    "object": ("unevaluatedProperties",),
}
_ALWAYS_OPAQUE = ("if", "then", "else", "$dynamicRef", "$recursiveRef")


def tightened(type_: str, reader: Keywords, writer: list[Keywords]) -> Iterator[tuple[str, str]]:
    """Each limit of the reader's that the writer's parts do not imply: its kind, and the limit."""

    def found(keyword: str, change: str) -> tuple[str, str]:
        words = "".join(f"_{c}" if c.isupper() else c for c in keyword.lstrip("$")).upper()
        had = any(keyword in part for part in writer)
        return f"{words}_{change if had else 'ADDED'}", f"{keyword} {quoted(reader[keyword])}"

    if size := _SIZES.get(type_):
        least, most = f"min{size}", f"max{size}"
        if reader.get(least, 0) > max((part.get(least, 0) for part in writer), default=0):
            yield found(least, "INCREASED")
        if most in reader and not any(p[most] <= reader[most] for p in writer if most in p):
            yield found(most, "DECREASED")
    if type_ in ("integer", "number"):
        for sign, change in ((1, "DECREASED"), (-1, "INCREASED")):
            theirs = [bound for part in writer for _, bound in _bounds(part, sign, type_)]
            for keyword, bound in _bounds(reader, sign, type_):
                if not any(other <= bound for other in theirs):
                    yield found(keyword, change)
        steps = [part["multipleOf"] for part in writer if "multipleOf" in part]
        if "multipleOf" in reader and all(
            Fraction(str(step)) % Fraction(str(reader["multipleOf"]))
            for step in steps + [1] * (type_ == "integer")
        ):
            yield found("multipleOf", "CHANGED")
    for keyword in (*_OPAQUE.get(type_, ()), *_ALWAYS_OPAQUE):
        no_limit = keyword != "uniqueItems"
        limits = reader.get(keyword, no_limit) is not no_limit
        if limits and not any(part.get(keyword) == reader[keyword] for part in writer):
            yield found(keyword, "CHANGED")


def _bounds(keywords: Keywords, sign: int, type_: str) -> Iterator[tuple[str, tuple[float, bool]]]:
    """The upper bounds, or the lower ones negated, as (number, inclusive): less is tighter."""
    name = "Maximum" if sign > 0 else "Minimum"
    exclusive = keywords.get(f"exclusive{name}")  # in draft 4 it is a flag on the other keyword
    for keyword, inclusive in ((name.lower(), exclusive is not True), (f"exclusive{name}", False)):
        if type(keywords.get(keyword)) in (int, float):
            bound = sign * keywords[keyword]
            if type_ == "integer":
                yield keyword, (math.floor(bound) if inclusive else math.ceil(bound) - 1, True)
            else:
                yield keyword, (bound, inclusive)
