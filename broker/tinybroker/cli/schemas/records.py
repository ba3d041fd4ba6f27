"""Lines of JSON to framed records for `produce`, and back for `consume`."""

import contextlib
import json
from typing import Any

from tinybroker.client.envelopes import to_envelope
from tinybroker.client.reader import Record
from tinybroker.client.schema_files import parse_source, read_source
from tinybroker.client.schema_registry import RegistryClient
from tinybroker.errors import ArgumentError
from tinybroker.local.terminal import warn
from tinybroker.schemas.framing import frame
from tinybroker.schemas.schema import InvalidRecordError
from tinybroker.schemas.values import json_line


class LineEncoder:
    """Registers the schema of a topic's values, once the first line has been found to fit it."""

    def __init__(
        self,
        registry: RegistryClient,
        topic: str,
        path: str,
        schema_type: str | None,
        references: tuple[str, ...],
    ) -> None:
        self._registry = registry
        self._subject = f"{topic}-value"
        self._source = read_source(registry, path, schema_type, references)
        self._id: int | None = None
        self._schema = parse_source(registry, self._source, path)

    def encode(self, origin: str, line: bytes) -> bytes | None:
        """`null` is a tombstone."""
        try:
            value = self._schema.read_json(line.decode())
        except UnicodeDecodeError:
            raise ArgumentError(f"{origin} is not UTF-8; to convert it, give --encoding") from None
        except (ValueError, ArithmeticError, RecursionError) as error:
            cause = str(error).replace("line 1 ", "")
            raise ArgumentError(f"{origin} is not one value in JSON ({cause})") from None
        if value is None:
            return None
        try:
            payload = self._schema.encode(value)
        except (InvalidRecordError, RecursionError) as error:
            raise ArgumentError(f"{origin} does not fit the schema: {error}") from None
        if self._id is None:
            self._id = self._registry.register(self._subject, *self._source)["id"]
        return frame(self._id, payload)


class LineDecoder:
    """It names each record that it cannot decode on standard error, and counts those."""

    def __init__(self, registry: RegistryClient) -> None:
        self._registry = registry
        self.failures = 0

    def value(self, record: Record) -> str | None:
        """The value as JSON, or None if it cannot be decoded."""
        try:
            return json_line(self._registry.decode(record))
        except (InvalidRecordError, RecursionError) as error:
            warn(str(error))
            self.failures += 1
            return None

    def key(self, record: Record) -> str | None:
        """The key as JSON, or None if it has no schema, as most keys do not."""
        with contextlib.suppress(InvalidRecordError, RecursionError):
            return None if record.key is None else json_line(self._registry.decode(record, "key"))
        return None

    def envelope(self, record: Record, value: str) -> dict[str, Any]:
        key = self.key(record)
        fields = to_envelope(record._replace(key=None if key else record.key, value=None))
        return fields | {"value": json.loads(value)} | ({"key": json.loads(key)} if key else {})
