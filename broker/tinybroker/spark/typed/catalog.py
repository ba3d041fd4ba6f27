"""The driver's side of decoding: it finds the schemas that records name."""

from collections.abc import Callable, Iterable
from typing import Any
from uuid import UUID

from pyspark.sql import DataFrame

from tinybroker.client.schema_registry import RegistryClient
from tinybroker.errors import TinybrokerError
from tinybroker.schemas import InvalidSchemaError, Schema, parse
from tinybroker.schemas.schema import InvalidRecordError
from tinybroker.spark.typed.declared import declared_shape
from tinybroker.spark.typed.decoding import (
    MAX_SCHEMAS,
    Schemas,
    Survey,
    ValueDecoder,
    by_age,
    survey,
)
from tinybroker.spark.typed.shapes import Shape

FindSchemas = Callable[[Iterable[str]], dict[str, Schema]]


def find_schemas(registry: RegistryClient, names: Iterable[str]) -> dict[str, Schema]:
    """Those that the registry has. It raises if the registry cannot be asked."""
    found = {}
    for name in names:
        try:
            schema = registry.find(int(name) if name.isdecimal() else UUID(name))
        except InvalidSchemaError as error:
            raise TinybrokerError(f"schema {name} of the registry is not valid: {error}") from None
        except InvalidRecordError as error:  # any other refusal: for an archive it would be final
            raise TinybrokerError(str(error)) from None
        if schema is not None:
            found[name] = schema
    return found


def survey_with_schemas(
    records: DataFrame, known: Schemas, find: FindSchemas, *, plain: bool
) -> tuple[Survey, dict[str, Schema]]:
    """The survey, and `known` with the schemas that it called for."""
    found = survey(records, ValueDecoder(known, plain=plain))
    wanted = [name for name in found.unknown if not name.isdecimal() or int(name) < 2**31]
    added = find(sorted(wanted, key=by_age)[:MAX_SCHEMAS])
    schemas = {**known, **added}
    return survey(records, ValueDecoder(schemas, plain=plain)) if added else found, schemas


def shapes_in(found: Survey, schemas: Schemas) -> list[Shape]:
    """A struct for each schema that was used, the oldest first."""
    uses = sorted(found.used, key=lambda use: (by_age(use.schema), use.message))
    shapes = [declared_shape(schemas[use.schema], use.message) for use in uses]
    return [
        shape if shape.kind == "struct" else Shape("struct", {"value": shape})
        for shape in shapes
        if shape.kind != "null"
    ]


def stored_form(schema: Schema) -> list[Any]:
    """As JSON: its type, and a list in which it is last and references are positions."""
    listed: list[list[Any]] = []
    positions: dict[int, int] = {}

    def place(each: Schema) -> int:
        if id(each) not in positions:
            references = {name: place(other) for name, other in each.references.items()}
            positions[id(each)] = len(listed)
            listed.append([each.text, references])
        return positions[id(each)]

    place(schema)
    return [schema.schema_type, listed]


def from_stored_form(stored: list[Any]) -> Schema:
    schema_type, listed = stored
    parsed: list[Schema] = []
    for text, references in listed:
        named = {name: parsed[at] for name, at in references.items()}
        parsed.append(parse(schema_type, text, named))
    return parsed[-1]
