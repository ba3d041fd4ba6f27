"""Whether a reader's JSON Schema allows every value that a writer's does.

It follows Confluent's registry in two exceptions: a new required property may have a default, and
branches that are added to a `oneOf` are taken not to overlap. Otherwise, what cannot be shown to
hold is refused. Libraries for this question give no reasons, or cannot follow recursion.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import re2

from tinybroker.schemas.compatibility import MAX_REASONS
from tinybroker.schemas.json_schema.bounds import tightened
from tinybroker.schemas.json_schema.subschema import Subschema, types_of
from tinybroker.schemas.schema import Incompatibility, Sides, quoted

MAX_COMPARISONS = 200_000

Reasons = Iterator[Incompatibility]


class _TooManyComparisons(Exception):
    pass


class _Written(NamedTuple):
    """The values that fit all of `parts`, have one of `types`, and took the `chosen` branches."""

    parts: list[Subschema]
    types: list[str]
    chosen: frozenset[tuple[int, str]] = frozenset()

    @classmethod
    def of(cls, schemas: Iterable[Subschema]) -> "_Written":
        seen: set[int] = set()
        parts = [part for each in schemas for part in each.parts(seen)]
        return cls(parts, types_of(parts))

    def only(self, type_: str) -> "_Written":
        return self._replace(types=[type_] if type_ in self.types else [])

    def under(self, keyword: str) -> list[Subschema]:
        return [part.at(part.keywords[keyword]) for part in self.parts if keyword in part.keywords]


class JsonInclusion:
    """One comparison. Each pair of places is compared once, so recursive schemas end."""

    def __init__(self, sides: Sides) -> None:
        self._sides = sides
        self._found: dict[object, list[Incompatibility]] = {}

    def reasons(self, reader: Subschema, writer: Subschema) -> list[Incompatibility]:
        try:
            return self._compare(reader, _Written.of([writer]), "#")
        except _TooManyComparisons:
            what = f"the schemas need over {MAX_COMPARISONS} comparisons"
            return [Incompatibility("TOO_COMPLEX", "#", what)]

    def _reason(self, kind: str, path: str, has: str) -> Incompatibility:
        reader, writer = self._sides
        return Incompatibility(kind, path, f"{reader} {has}, unlike {writer}")

    def _compare(self, reader: Subschema, writer: _Written, path: str) -> list[Incompatibility]:
        places = tuple(id(part.keywords) for part in writer.parts)
        key = (id(reader.keywords), places, tuple(writer.types), writer.chosen)
        if key not in self._found:
            if len(self._found) >= MAX_COMPARISONS:
                raise _TooManyComparisons
            self._found[key] = []
            reasons = islice(self._reasons(reader, writer, path), MAX_REASONS)
            self._found[key] = list(dict.fromkeys(reasons))
        return self._found[key]

    def _reasons(self, reader: Subschema, writer: _Written, path: str) -> Reasons:
        parts = list(reader.parts(set()))
        if not parts or not writer.types:
            return
        if (values := _values(writer)) is not None:
            if refused := [value for value in values if not reader.allows(value)]:
                listed = any("enum" in p.keywords or "const" in p.keywords for p in parts)
                kind = "ENUM_ARRAY_NARROWED" if listed else "TYPE_NARROWED"
                yield self._reason(kind, path, f"refuses {quoted(refused)}")
        elif branches := _branches(writer):
            for branch in branches:
                yield from self._compare(reader, branch, path)
        else:
            allowed = types_of(parts)
            kept = [each for each in writer.types if each in allowed]
            if lost := [each for each in writer.types if each not in allowed]:
                kind = "TYPE_NARROWED" if kept else "TYPE_CHANGED"
                yield self._reason(kind, path, f"refuses the type {', '.join(lost)}")
            for type_ in kept:
                for part in parts:
                    yield from self._part(part, writer.only(type_), path)

    def _part(self, reader: Subschema, writer: _Written, path: str) -> Reasons:
        """The writer has one type here, and no branches left to choose."""
        keywords, (type_,) = reader.keywords, writer.types
        if "enum" in keywords or "const" in keywords:
            yield self._reason("ENUM_ARRAY_NARROWED", path, "allows only the values that it lists")
        for kind, limit in tightened(type_, keywords, [part.keywords for part in writer.parts]):
            yield self._reason(kind, path, f"has {limit}")
        for keyword in ("anyOf", "oneOf"):
            if keyword in keywords:
                yield from self._choice(reader, keyword, writer, path)
        if "not" in keywords:
            excluded = _Written.of([reader.at(keywords["not"])])
            if type_ in excluded.types and all(
                self._compare(other, excluded.only(type_), path) for other in writer.under("not")
            ):
                yield self._reason("NOT_TYPE_EXTENDED", path, 'excludes more by "not"')
        if type_ == "object":
            yield from self._properties(reader, writer, path)
            yield from self._other_properties(reader, writer, path)
            yield from self._requirements(reader, writer, path)
        elif type_ == "array":
            yield from self._items(reader, writer, path)

    def _choice(self, reader: Subschema, keyword: str, writer: _Written, path: str) -> Reasons:
        branches = [reader.at(each) for each in reader.keywords[keyword]]
        alike = [each for each in branches if writer.types[0] in _Written.of([each]).types]
        if all(self._compare(each, writer, path) for each in alike):
            if len(alike) == 1:
                yield from self._compare(alike[0], writer, path)
            else:
                what = f"has no branch of {keyword} for some values of type {writer.types[0]}"
                yield self._reason("SUM_TYPE_NARROWED", path, what)
        elif keyword == "oneOf" and len(alike) > 1 and {k for _, k in writer.chosen} == {"anyOf"}:
            yield self._reason("COMBINED_TYPE_CHANGED", path, "refuses what fits two branches")

    def _inner(self, readers: list[Subschema], writers: list[Subschema], path: str) -> Reasons:
        for reader in readers:
            yield from self._compare(reader, _Written.of(writers), path)

    def _properties(self, reader: Subschema, writer: _Written, path: str) -> Reasons:
        ours = reader.keywords.get("properties", {})
        theirs = {name: 0 for part in writer.parts for name in part.keywords.get("properties", ())}
        for name in {**ours, **theirs}:
            writers = [each for part in writer.parts for each in _of_property(part, name, False)]
            at = f"{path}/properties/{name}"
            found = list(self._inner(_of_property(reader, name, True), writers, at))
            if found and name not in theirs and not _Written.of(writers).parts:
                kind = "PROPERTY_ADDED_TO_OPEN_CONTENT_MODEL"
                what = (
                    f"{self._sides.reader} limits this property, for which {self._sides.writer}"
                    ' allows any value since it lacks "additionalProperties": false'
                )
                yield Incompatibility(kind, at, what)
            elif found and name not in ours and _closed(reader):
                kind = "PROPERTY_REMOVED_FROM_CLOSED_CONTENT_MODEL"
                yield self._reason(kind, at, "refuses this property")
            else:
                yield from found

    def _other_properties(self, reader: Subschema, writer: _Written, path: str) -> Reasons:
        """Those that neither schema names."""
        ours = reader.keywords.get("patternProperties", {})
        theirs = [
            (pattern, part.at(each))
            for part in writer.parts
            for pattern, each in part.keywords.get("patternProperties", {}).items()
        ]
        rest = writer.under("additionalProperties")
        for pattern, value in ours.items():
            same = [each for other, each in theirs if other == pattern]
            for writers in [same] if same else [rest, *([each] for _, each in theirs)]:
                at = f"{path}/patternProperties/{pattern}"
                yield from self._inner([reader.at(value)], writers, at)
        additional = [reader.at(reader.keywords.get("additionalProperties"))]
        at = f"{path}/additionalProperties"
        # A part without patterns speaks for every name.
        general = _Written([p for p in writer.parts if "patternProperties" not in p.keywords], [])
        always = general.under("additionalProperties")
        cases = [rest, *([each, *always] for pattern, each in theirs if pattern not in ours)]
        if any(any(self._inner(additional, writers, at)) for writers in cases):
            kind = f"ADDITIONAL_PROPERTIES_{'REMOVED' if _closed(reader) else 'NARROWED'}"
            yield self._reason(kind, at, "refuses some properties that it does not name")
        if "propertyNames" in reader.keywords:
            names = _Written.of(writer.under("propertyNames")).only("string")
            ours_names = reader.at(reader.keywords["propertyNames"])
            yield from self._compare(ours_names, names, f"{path}/propertyNames")

    def _requirements(self, reader: Subschema, writer: _Written, path: str) -> Reasons:
        required = {name for part in writer.parts for name in part.keywords.get("required", ())}
        for name in reader.keywords.get("required", ()):
            declared = reader.at(reader.keywords.get("properties", {}).get(name))
            has_default = any("default" in p.keywords for p in (declared, *declared.parts(set())))
            if name not in required and not has_default:
                what = "requires this property, without a default"
                yield self._reason("REQUIRED_ATTRIBUTE_ADDED", f"{path}/properties/{name}", what)
        for name, needs in _dependencies(reader):
            at = f"{path}/dependencies/{name}"
            theirs = [(p, v) for p in writer.parts for key, v in _dependencies(p) if key == name]
            if not isinstance(needs, list):
                schemas = [part.at(each) for part, each in theirs if not isinstance(each, list)]
                whole = _Written.of(schemas).only("object")
                yield from self._compare(reader.at(needs), whole, at)
            elif missing := set(needs).difference(
                required, *(each for _, each in theirs if isinstance(each, list))
            ):
                what = f"requires {quoted(sorted(missing))} beside it"
                yield self._reason("DEPENDENCY_ARRAY_EXTENDED", at, what)

    def _items(self, reader: Subschema, writer: _Written, path: str) -> Reasons:
        positions = max(len(_item_schemas(each)) for each in (reader, *writer.parts))
        most = min((p.keywords.get("maxItems", positions) for p in writer.parts), default=positions)
        for index in range(min(positions, int(most))):
            ours, *theirs = (
                each.at((items := _item_schemas(each))[min(index, len(items) - 1)])
                for each in (reader, *writer.parts)
            )
            at = f"{path}/items" + (f"/{index}" if positions > 1 else "")
            yield from self._inner([ours], theirs, at)
        if "contains" in reader.keywords:
            ours = reader.at(reader.keywords["contains"])
            if all(any(self._inner([ours], [each], path)) for each in writer.under("contains")):
                yield self._reason("CONTAINS_NARROWED", path, 'asks for more by "contains"')


def _values(writer: _Written) -> list[Any] | None:
    """All that the writer allows, if it lists them or there are few."""
    values: list[Any] | None = None
    if set(writer.types) <= {"null", "boolean"}:
        values = [
            v for v in (None, True, False) if ("null", "boolean")[v is not None] in writer.types
        ]
    for part in writer.parts if values is None else ():
        if "const" in part.keywords or "enum" in part.keywords:
            values = [part.keywords["const"]] if "const" in part.keywords else part.keywords["enum"]
    return values and [each for each in values if all(p.allows(each) for p in writer.parts)]


def _branches(writer: _Written) -> list[_Written]:
    """The writer, split by its first `anyOf` or `oneOf`, or else by null and booleans."""
    for part in writer.parts:
        for keyword in ("anyOf", "oneOf"):
            choice = (id(part.keywords), keyword)
            if keyword in part.keywords and choice not in writer.chosen:
                branches = []
                for each in part.keywords[keyword]:
                    seen = {id(known.keywords) for known in writer.parts}
                    parts = [*writer.parts, *part.at(each).parts(seen)]
                    types = [type_ for type_ in types_of(parts) if type_ in writer.types]
                    branches.append(_Written(parts, types, writer.chosen | {choice}))
                return branches
    few = [each for each in writer.types if each in ("null", "boolean")]
    rest = [each for each in writer.types if each not in few]
    return [writer._replace(types=few), writer._replace(types=rest)] if few else []


def _of_property(schema: Subschema, name: str, if_unsure: bool) -> list[Subschema]:
    """The schemas that hold for a property. `if_unsure` is for patterns that RE2 cannot run."""
    keywords, options = schema.keywords, re2.Options()
    options.log_errors = False
    found = [keywords["properties"][name]] if name in keywords.get("properties", ()) else []
    unsure = []
    for pattern, each in keywords.get("patternProperties", {}).items():
        try:
            if re2.search(pattern, name, options):
                found.append(each)
        except (re2.error, UnicodeError):
            unsure.append(each)
    if not found and (if_unsure or not unsure):
        found.append(keywords.get("additionalProperties"))
    return [schema.at(each) for each in found + unsure * if_unsure]


def _closed(schema: Subschema) -> bool:
    return schema.keywords.get("additionalProperties") is False


def _dependencies(schema: Subschema) -> Iterator[tuple[str, Any]]:
    for keyword in ("dependencies", "dependentRequired", "dependentSchemas"):
        if isinstance(found := schema.keywords.get(keyword), dict):
            yield from found.items()


def _item_schemas(schema: Subschema) -> list[Any]:
    """One for each of the first items, and then one for all the rest."""
    keywords = schema.keywords
    if isinstance(items := keywords.get("items"), list):
        return [*items, keywords.get("additionalItems")]
    first = keywords.get("prefixItems")
    return [*(first if isinstance(first, list) else ()), items]
