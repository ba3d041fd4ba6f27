"""A schema as a user names it: a file, and references as NAME=SUBJECT[:VERSION]."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tinybroker.errors import ArgumentError
from tinybroker.schemas import MAX_SCHEMA_LENGTH, InvalidSchemaError, Schema

if TYPE_CHECKING:
    from tinybroker.client.schema_registry import NamedVersion, RegistryClient

_TYPES_BY_SUFFIX = {".avsc": "AVRO", ".proto": "PROTOBUF", ".json": "JSON"}
_REFERENCE = re.compile(r"(.+?)=(.+?)(?::([0-9]{1,10}))?")


class SchemaFile(NamedTuple):
    """The arguments of `RegistryClient.parse`, and of `register` and `check` after the subject."""

    schema_type: str
    text: str
    references: "list[NamedVersion]"


def read_source(
    registry: "RegistryClient", path: str, schema_type: str | None, references: Iterable[str]
) -> SchemaFile:
    return SchemaFile(*_read_file(path, schema_type), _find_references(registry, references))


def parse_source(registry: "RegistryClient", source: SchemaFile, path: str) -> Schema:
    try:
        return registry.parse(*source)
    except InvalidSchemaError as error:
        raise ArgumentError(f"{path!r} is no valid {source.schema_type} schema: {error}") from None


def _read_file(path: str, schema_type: str | None) -> tuple[str, str]:
    """The type and the text."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(MAX_SCHEMA_LENGTH + 1)
    except OSError as error:
        raise ArgumentError(f"cannot read {path!r}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ArgumentError(f"{path!r} is not UTF-8: save it in that encoding") from None
    if len(text) > MAX_SCHEMA_LENGTH:
        raise ArgumentError(f"{path!r} is over {MAX_SCHEMA_LENGTH} characters long")
    schema_type = schema_type or _TYPES_BY_SUFFIX.get(Path(path).suffix.lower())
    if schema_type is None:
        raise ArgumentError(f"{path!r} ends in neither .avsc, .proto nor .json: give --schema-type")
    return schema_type, text


def split_reference(text: str) -> tuple[str, str, str | None]:
    if not (match := _REFERENCE.fullmatch(text)):
        raise ArgumentError(f"--reference {text!r} is not NAME=SUBJECT[:VERSION]")
    return match[1], match[2], match[3]


def _find_references(registry: "RegistryClient", texts: Iterable[str]) -> "list[NamedVersion]":
    from tinybroker.client.schema_registry import NamedVersion

    references = []
    for name, subject, given in map(split_reference, texts):
        version = given or registry.version(subject, "latest").get("version", -1)
        references.append(NamedVersion(name, subject, int(version)))
    return references
