"""`--value-schema`: each row's JSON, written with a schema of the registry."""

from collections.abc import Sequence
from typing import NamedTuple

from tinybroker.client.schema_files import parse_source, read_source
from tinybroker.client.session import ClientSession
from tinybroker.errors import ArgumentError
from tinybroker.schemas.framing import frame
from tinybroker.schemas.schema import InvalidRecordError, Schema
from tinybroker.spark.inputs.model import BadValueError

ID_BYTES = len(frame(0, b""))


class SchemaOptions(NamedTuple):
    path: str | None = None
    schema_type: str | None = None
    references: Sequence[str] = ()
    registry_url: str | None = None


class ValueEncoder(NamedTuple):
    """For the executors. The schema's id is put before its payloads once it is registered."""

    schema: Schema

    def encode(self, value: bytes) -> bytes:
        try:
            return self.schema.encode(self.schema.read_json(value))
        except (InvalidRecordError, ValueError, ArithmeticError, RecursionError) as error:
            raise BadValueError(f"it does not fit the schema: {error}") from None


class ValueSchema:
    def __init__(
        self, session: ClientSession, topic: str, path: str, options: SchemaOptions
    ) -> None:
        from tinybroker.client.schema_registry import RegistryClient

        self._registry = RegistryClient(session, options.registry_url)
        self._subject = f"{topic}-value"
        kind = options.schema_type and options.schema_type.upper()
        self._source = read_source(self._registry, path, kind, options.references)
        self.encoder = ValueEncoder(parse_source(self._registry, self._source, path))

    def register(self) -> bytes:
        """Returns what goes before each payload."""
        return frame(self._registry.register(self._subject, *self._source)["id"], b"")


def open_schema(session: ClientSession, topic: str, options: SchemaOptions) -> ValueSchema | None:
    if options.path is not None:
        return ValueSchema(session, topic, options.path, options)
    if any(options):
        raise ArgumentError("--schema-type, --reference and --schema-registry need --value-schema")
    return None
