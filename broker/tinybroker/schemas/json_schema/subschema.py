"""A place in a JSON Schema, from which its `$ref`s can be followed."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from referencing import Specification
from referencing.jsonschema import DRAFT4, DRAFT6, DRAFT7

_ALL_TYPES = ("null", "boolean", "integer", "number", "string", "array", "object")


class Subschema(NamedTuple):
    keywords: dict[str, Any]  # `true` is no keywords, and `false` allows no type
    resolver: Any
    draft: Specification[Any]
    validator: Any

    def at(self, value: Any, resolver: Any = None) -> "Subschema":
        """The schema `value`, which stands inside this one."""
        if not isinstance(value, dict):
            value = _NOTHING if value is False else _ANYTHING
        resolver = resolver or self.resolver.in_subresource(self.draft.create_resource(value))
        return self._replace(keywords=value, resolver=resolver)

    def parts(self, seen: set[int]) -> Iterator["Subschema"]:
        """The schemas that all hold here: this one, its `$ref` and its `allOf`."""
        if id(self.keywords) in seen or not self.keywords:
            return
        seen.add(id(self.keywords))
        if isinstance(reference := self.keywords.get("$ref"), str):
            found = self.resolver.lookup(reference)
            yield from self.at(found.contents, found.resolver).parts(seen)
            if self.draft in (DRAFT4, DRAFT6, DRAFT7):  # they ignore what stands beside it
                return
        yield self
        for each in self.keywords.get("allOf", ()):
            yield from self.at(each).parts(seen)

    def allows(self, value: Any) -> bool:
        errors = self.validator.descend(value, self.keywords, resolver=self.resolver)
        return next(errors, None) is None


_ANYTHING: dict[str, Any] = {}
_NOTHING: dict[str, Any] = {"type": []}


def types_of(parts: list[Subschema]) -> list[str]:
    """The types that all parts allow. Here "number" stands for those that are no integers."""
    types = list(_ALL_TYPES)
    for part in parts:
        named = part.keywords.get("type", _ALL_TYPES)
        named = [named] if isinstance(named, str) else named
        types = [t for t in types if t in named or (t == "integer" and "number" in named)]
    return types
