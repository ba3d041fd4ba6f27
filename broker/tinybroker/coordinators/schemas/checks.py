"""All that needs a schema parsed. It runs isolated, since its cost is up to the schema's author.

Each function takes and gives plain data.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from tinybroker import schemas
from tinybroker.coordinators.schemas.errors import RegistryCode, RegistryError

T = TypeVar("T")


class SchemaSource(NamedTuple):
    """A schema's text, and the ids of those that it refers to, by the names that it gives them."""

    schema_type: str
    text: str
    references: Mapping[str, int]


Sources = Mapping[int, SchemaSource]


def attempt(check: Callable[[], T]) -> T | RegistryError:
    try:
        return check()
    except schemas.InvalidSchemaError as error:
        return RegistryError(RegistryCode.INVALID_SCHEMA, f"Invalid schema: {error}")
    except UnicodeError:
        return RegistryError(RegistryCode.INVALID_SCHEMA, "Invalid schema: it is not valid Unicode")
    except schemas.MissingLibraryError as error:
        return RegistryError(RegistryCode.LIBRARY_MISSING, str(error))


def text_to_store(source: SchemaSource, others: Sources, normalize: bool) -> bytes:
    schema = _parse(source, others, {})
    return (schema.normalized if normalize else schema.canonical).encode()


def formatted(source: SchemaSource, others: Sources, form: str) -> str:
    return _parse(source, others, {}).formatted(form)


def incompatibilities(
    source: SchemaSource, others: Sources, level: str, ids_by_version: Sequence[tuple[int, int]]
) -> list[str]:
    parsed: dict[int, schemas.Schema] = {}
    new = _parse(source, others, parsed)
    earlier = [(version, _stored(each, others, parsed)) for version, each in ids_by_version]
    return schemas.check_compatibility(level, new, earlier)


def _parse(
    source: SchemaSource, others: Sources, parsed: dict[int, schemas.Schema]
) -> schemas.Schema:
    references = {name: _stored(each, others, parsed) for name, each in source.references.items()}
    return schemas.parse(source.schema_type, source.text, references)


def _stored(schema_id: int, others: Sources, parsed: dict[int, schemas.Schema]) -> schemas.Schema:
    if schema_id not in parsed:
        parsed[schema_id] = _parse(others[schema_id], others, parsed)
    return parsed[schema_id]
