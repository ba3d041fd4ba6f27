"""A JSON Schema, of draft 4, 6, 7 (the default), 2019-09 or 2020-12."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, Self

import jsonschema
from jsonschema.exceptions import best_match
from referencing import Registry, Resource
from referencing import jsonschema as drafts
from referencing.exceptions import NoSuchResource, Unresolvable

from tinybroker.schemas import json_text
from tinybroker.schemas.json_schema.inclusion import JsonInclusion
from tinybroker.schemas.json_schema.subschema import Subschema
from tinybroker.schemas.json_text import JsonPath
from tinybroker.schemas.schema import (
    Incompatibility,
    InvalidRecordError,
    InvalidSchemaError,
    Schema,
    Sides,
    quoted,
)
from tinybroker.schemas.values import as_json_data, json_line

_DRAFTS: dict[str, tuple[Any, Any]] = {
    "draft-04": (jsonschema.Draft4Validator, drafts.DRAFT4),
    "draft-06": (jsonschema.Draft6Validator, drafts.DRAFT6),
    "draft-07": (jsonschema.Draft7Validator, drafts.DRAFT7),
    "2019-09": (jsonschema.Draft201909Validator, drafts.DRAFT201909),
    "2020-12": (jsonschema.Draft202012Validator, drafts.DRAFT202012),
}
# A pattern that Python lacks; and jsonschema fails on `additionalItems` beside `"items": true`.
_CANNOT_VALIDATE = (re.error, Unresolvable, TypeError)


class JsonSchema(Schema):
    """A `$ref` finds a reference by its name or its `$id`. Parsing checks that each does."""

    schema_type = "JSON"

    def __init__(self, text: str, references: Mapping[str, Self]) -> None:
        super().__init__(text, references)
        self._document = document = json_text.load(text)
        if not isinstance(document, dict | bool):
            raise self._error("a JSON Schema is an object, true or false", ())
        if isinstance(document, dict) and document.get("type") == "record":
            raise self._error("this is Avro, but its schema type is given as JSON", ("type",))
        declared = str(document.get("$schema")) if isinstance(document, dict) else ""
        kind, draft = _DRAFTS[next((name for name in _DRAFTS if name in declared), "draft-07")]
        self._check(kind, document)
        self._resource: Resource[Any] = draft.create_resource(document)
        registry: Registry[Any] = Registry(retrieve=self._retrieve)  # type: ignore[call-arg]
        for name, other in self.reachable.items():
            registry = registry.with_resource(name, other._resource)
        try:
            registry = registry.with_resource(self._resource.id() or "", self._resource).crawl()
            resolver = registry.resolver(self._resource.id() or "")
            self._validator = kind(document, registry=registry)
            self.root = Subschema({}, resolver, draft, self._validator).at(document, resolver)
            self._check_references(kind)
        except InvalidSchemaError:
            raise
        except (ValueError, TypeError, AttributeError) as error:
            raise self._error(f"an $id or a $ref is malformed: {error}", ()) from None

    def _error(self, problem: str, path: JsonPath) -> InvalidSchemaError:
        return InvalidSchemaError(problem, json_text.line_of(self.text, path))

    def _path_of(self, value: object) -> JsonPath:
        return next((path for path, each in _walk(self._document, ()) if each is value), ())

    def _check(self, kind: Any, schema: Any) -> None:
        checker = kind(kind.META_SCHEMA, registry=Registry())
        if error := best_match(checker.iter_errors(schema)):
            path = (*self._path_of(schema), *error.absolute_path)
            raise self._error(f"at #/{'/'.join(map(str, path))}: {error.message[:300]}", path)

    def _retrieve(self, uri: str) -> Resource[Any]:
        """A relative `$ref` arrives joined to its base, so a reference's name is its end."""
        for name in sorted(self.reachable, key=len, reverse=True):
            if f"/{uri}".endswith("/" + re.sub(r"^(\.{0,2}/)+", "", name)):
                return self.reachable[name]._resource
        raise NoSuchResource(ref=uri)  # type: ignore[call-arg]

    def _check_references(self, kind: Any) -> None:
        own = {id(each) for _, each in _walk(self._document, ())}
        pending = [self.root]
        seen: set[int] = set()
        targets: list[Subschema] = []
        while pending or targets:
            place = pending.pop() if pending else self._checked(kind, targets, seen)
            if id(place.keywords) in seen or id(place.keywords) not in own:
                continue
            seen.add(id(place.keywords))
            pending += [place.at(each) for each in place.draft.subresources_of(place.keywords)]
            if isinstance(reference := place.keywords.get("$ref"), str):
                try:
                    found = place.resolver.lookup(reference)
                except (Unresolvable, ValueError, TypeError):
                    found = None
                if found is None or not isinstance(found.contents, dict | bool):
                    problem = f"the $ref {quoted(reference)} is no schema here or in a reference"
                    raise self._error(problem, (*self._path_of(place.keywords), "$ref"))
                if id(found.contents) in own:
                    targets.append(place.at(found.contents, found.resolver))

    def _checked(self, kind: Any, targets: list[Subschema], seen: set[int]) -> Subschema:
        """The next target of a `$ref`. It may lie under a keyword that the draft does not check."""
        place = targets.pop()
        if id(place.keywords) not in seen:
            self._check(kind, place.keywords)
        return place

    @cached_property
    def canonical(self) -> str:
        return json_text.dump(self._document)

    @cached_property
    def normalized(self) -> str:
        return json_text.dump(self._document, sort_keys=True)

    def incompatibilities(self, writer: Self, sides: Sides) -> Iterable[Incompatibility]:
        try:
            return JsonInclusion(sides).reasons(self.root, writer.root)
        except _CANNOT_VALIDATE as error:
            return [Incompatibility("TOO_COMPLEX", "#", f"they cannot be compared: {error}")]

    def text_fields(self) -> list[str]:
        fields = self._document.get("properties", {}) if isinstance(self._document, dict) else {}
        texts = ("string", ["string"], ["string", "null"], ["null", "string"])
        return [
            n for n, own in fields.items() if isinstance(own, dict) and own.get("type") in texts
        ]

    def encode(self, value: Any) -> bytes:
        data = as_json_data(value)
        try:
            error = best_match(self._validator.iter_errors(data))
        except _CANNOT_VALIDATE as failure:
            raise InvalidRecordError(f"the schema cannot be applied: {failure}") from None
        if error:
            path = "".join(f"/{step}" for step in error.absolute_path)
            raise InvalidRecordError((f"at {path}: " if path else "") + error.message[:300])
        return json_line(data).encode()

    def decode(self, payload: bytes) -> Any:
        try:
            return json.loads(payload)
        except ValueError as error:
            raise InvalidRecordError(f"it is not JSON: {error}") from None


def _walk(value: Any, path: JsonPath) -> Iterator[tuple[JsonPath, Any]]:
    """Every object in a document."""
    if isinstance(value, dict):
        yield path, value
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _walk(each, (*path, key))
