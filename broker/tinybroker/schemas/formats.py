"""The formats by name, each loaded on first use."""

from collections.abc import Mapping
from importlib import import_module

from tinybroker.schemas.schema import (
    MAX_SCHEMA_LENGTH,
    InvalidSchemaError,
    MissingLibraryError,
    Schema,
    quoted,
)

_CLASSES = {
    "AVRO": ("avro", "AvroSchema"),
    "PROTOBUF": ("protobuf", "ProtobufSchema"),
    "JSON": ("json_schema", "JsonSchema"),
}
SCHEMA_TYPES = tuple(_CLASSES)


def parse(schema_type: str, text: str, references: Mapping[str, Schema] | None = None) -> Schema:
    """Parse `text`, or raise InvalidSchemaError or MissingLibraryError.

    `references` maps the names that the text uses to their schemas. A name is looked up there
    and nowhere else, so no file or URL is ever opened.
    """
    schema_class = _load(schema_type)
    if len(text) > MAX_SCHEMA_LENGTH:
        raise InvalidSchemaError(f"the schema is over {MAX_SCHEMA_LENGTH} characters long")
    if not text.strip():
        raise InvalidSchemaError("the schema is empty", 1)
    for name, other in (references or {}).items():
        if other.schema_type != schema_type:
            raise InvalidSchemaError(
                f"the reference {quoted(name)} is {other.schema_type}, not {schema_type}"
            )
    try:
        return schema_class(text, references or {})
    except RecursionError:
        raise InvalidSchemaError("the schema's types are nested too deeply") from None


def _load(schema_type: str) -> type[Schema]:
    if schema_type not in _CLASSES:
        raise InvalidSchemaError(
            f"{quoted(schema_type)} is no schema type: use one of {', '.join(SCHEMA_TYPES)}"
        )
    package, name = _CLASSES[schema_type]
    try:
        module = import_module(f"tinybroker.schemas.{package}.schema")
    except ImportError as error:
        raise MissingLibraryError(
            f"{schema_type} schemas need a library that is missing ({error}). It comes with"
            " tinybroker[registry]: in tinybroker's clone, pip install '.[registry]'"
        ) from error
    schema_class: type[Schema] = getattr(module, name)
    return schema_class
