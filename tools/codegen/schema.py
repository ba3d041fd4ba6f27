"""Reads a schema in Kafka's JSON format, checks it, and keeps the facts."""

import json
import keyword
import re
from typing import Any, NamedTuple

from tinybroker_protocol import codec
from tinybroker_protocol.codec.fields import EMPTY_VALUES, FIXED_FORMATS, FRESH, parse_versions

_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\])*")|//.*')
_WORD_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


class SchemaError(ValueError):
    """The schema is malformed, or asks for something that the codec lacks."""


class Field(NamedTuple):
    name: str
    kind: str  # A primitive or the name of a structure; that of an element, for an array.
    is_array: bool
    versions: str
    nullable: str
    tag: int | None
    default: object  # FRESH where the kind's own default holds.


class Schema(NamedTuple):
    name: str
    is_request: bool
    api_key: int | None
    versions: range
    flexible: range
    structures: dict[str, list[Field]]  # Each after those it uses, so the message is last.


def snake_case(name: str) -> str:
    words = _WORD_BOUNDARY.sub("_", name.replace("KRaft", "Kraft").replace("2Pc", "_2pc")).lower()
    return f"{words}_" if keyword.iskeyword(words) else words


def without_comments(text: str) -> str:
    return _STRING_OR_COMMENT.sub(lambda match: match[1] or "", text)


def parse_schema(text: str) -> Schema:
    try:
        return _Parser(json.loads(without_comments(text))).parse()
    except KeyError as error:
        raise SchemaError(f"{error} is missing") from None
    except (ValueError, TypeError, AttributeError) as error:
        raise SchemaError(str(error)) from None


class _Parser:
    def __init__(self, document: dict[str, Any]) -> None:
        self._document = document
        self._versions = parse_versions(document["validVersions"])
        if document.get("latestVersionUnstable"):
            self._versions = self._versions[:-1]
        self._flexible = parse_versions(document["flexibleVersions"])
        self._common = {s["name"]: s["fields"] for s in document.get("commonStructs", [])}
        self._structures: dict[str, list[Field]] = {}

    def parse(self) -> Schema:
        name = self._document["name"]
        if not self._versions:
            raise SchemaError("there is no stable version")
        self._structure(name, self._document.get("fields", []))
        is_request = self._document["type"] == "request"
        api_key = self._document.get("apiKey")
        return Schema(name, is_request, api_key, self._versions, self._flexible, self._structures)

    def _structure(self, name: str, entries: list[dict[str, Any]]) -> None:
        if not name.isidentifier() or name in codec.__all__:
            raise SchemaError(f"a structure cannot be named {name!r}")
        fields = [self._field(entry) for entry in entries if self._valid(_versions_of(entry))]
        tags = [field.tag for field in fields if field.tag is not None]
        if len({field.name for field in fields}) < len(fields) or len(set(tags)) < len(tags):
            raise SchemaError(f"two fields of {name} share a name or a tag")
        if self._structures.setdefault(name, fields) != fields:
            raise SchemaError(f"two structures are named {name}")

    def _field(self, entry: dict[str, Any]) -> Field:
        name = snake_case(entry["name"])
        if not name.isidentifier() or name == "self" or hasattr(codec.Request, name):
            raise SchemaError(f"a field cannot be named {name!r}")
        kind = entry["type"].removeprefix("[]")
        is_array = kind != entry["type"]
        if kind not in EMPTY_VALUES:
            if "fields" not in entry and kind not in self._common:
                raise SchemaError(f"{name} has the unknown type {kind!r}")
            self._structure(kind, entry["fields"] if "fields" in entry else self._common[kind])
        versions, nullable = _versions_of(entry), entry.get("nullableVersions", "none")
        present = self._valid(versions)
        if "tag" in entry and (
            present != self._valid(entry.get("taggedVersions", versions))
            or present[0] not in self._flexible
        ):
            raise SchemaError(f"{name} must be tagged, and flexible, in all of its versions")
        if "flexibleVersions" in entry:
            raise SchemaError(f"{name} cannot have flexible versions of its own")
        if nullable != "none" and kind in FIXED_FORMATS and not is_array:
            raise SchemaError(f"{name} has a fixed size, so it cannot be null")
        default = _default(entry)
        if default is None and nullable == "none":
            raise SchemaError(f"{name} is null by default, but not nullable")
        versions = "0+" if present == list(self._versions) else versions
        return Field(name, kind, is_array, versions, nullable, entry.get("tag"), default)

    def _valid(self, versions: str) -> list[int]:
        return [version for version in self._versions if version in parse_versions(versions)]


def _versions_of(entry: dict[str, Any]) -> str:
    return str(entry.get("versions") or entry.get("taggedVersions") or entry["versions"])


def _default(entry: dict[str, Any]) -> object:
    kind, stated = entry["type"], entry.get("default")
    if stated is None:  # As in Kafka, only the string "null" makes null the default.
        return FRESH
    text = stated if isinstance(stated, str) else json.dumps(stated)
    value: object
    if text in ("", "null"):
        return None if text else FRESH
    if kind == "string":
        value = text
    elif kind == "bool":
        value = {"true": True, "false": False}[text.lower()]
    elif kind == "float64":
        value = float(text)
    elif kind in FIXED_FORMATS and kind != "uuid":
        value = int(text, 0)
    else:
        raise SchemaError(f"{entry['name']} cannot have the default {text!r}")
    return FRESH if value == EMPTY_VALUES[kind] else value
