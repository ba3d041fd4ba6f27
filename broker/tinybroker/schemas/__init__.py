"""Avro, Protobuf and JSON Schema: parsing, compatibility, and records. Nothing here does I/O.

Importing this package loads no library: a format's own is loaded when `parse` first needs it.
"""

from tinybroker.schemas.compatibility import COMPATIBILITY_LEVELS, check_compatibility
from tinybroker.schemas.formats import SCHEMA_TYPES, parse
from tinybroker.schemas.schema import (
    MAX_NESTING,
    MAX_REFERENCE_DEPTH,
    MAX_REFERENCES,
    MAX_SCHEMA_LENGTH,
    InvalidSchemaError,
    MissingLibraryError,
    Schema,
)

__all__ = [
    "COMPATIBILITY_LEVELS",
    "MAX_NESTING",
    "MAX_REFERENCES",
    "MAX_REFERENCE_DEPTH",
    "MAX_SCHEMA_LENGTH",
    "SCHEMA_TYPES",
    "InvalidSchemaError",
    "MissingLibraryError",
    "Schema",
    "check_compatibility",
    "parse",
]
