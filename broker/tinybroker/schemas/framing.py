"""Confluent's framing, by which a record names its schema.

A key or value is a zero byte, the schema's id in four bytes, and the payload. Newer serializers can
instead put that beginning in a header, where a one and a GUID may stand for the zero and the id.
"""

import struct
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, Literal
from uuid import UUID

from tinybroker.schemas.schema import InvalidRecordError, Schema

MAX_CACHED_SCHEMAS = 256

Part = Literal["key", "value"]
RecordHeaders = Iterable[tuple[str, bytes | None]]

_BY_ID = struct.Struct(">BI")
_BY_GUID = struct.Struct(">B16s")


def frame(schema_id: int, payload: bytes) -> bytes:
    return _BY_ID.pack(0, schema_id) + payload


def unframe(
    content: bytes, headers: RecordHeaders = (), part: Part = "value"
) -> tuple[int | UUID, bytes] | None:
    """The schema's id or GUID, and the payload. None if the bytes are not framed."""
    header = dict(headers).get(f"__{part}_schema_id") or b""
    if header[:1] == b"\1" and len(header) >= _BY_GUID.size:
        return UUID(bytes=_BY_GUID.unpack_from(header)[1]), header[_BY_GUID.size :] + content
    content = header + content
    if content[:1] == b"\0" and len(content) >= _BY_ID.size:
        return _BY_ID.unpack_from(content)[1], content[_BY_ID.size :]
    return None


class RecordDecoder:
    """Decodes with the schema that each record names, and remembers the latest schemas.

    `find` gives a schema by its id or GUID, or None. It may ask a registry, or be a dict's `get`.
    """

    def __init__(self, find: Callable[[int | UUID], Schema | None]) -> None:
        @lru_cache(MAX_CACHED_SCHEMAS)
        def known(name: int | UUID) -> Schema:
            if (schema := find(name)) is None:
                raise InvalidRecordError(f"the registry has no schema {name}")
            return schema

        self._known = known

    def decode(
        self, content: bytes | None, headers: RecordHeaders = (), part: Part = "value"
    ) -> Any:
        """A tombstone is None. Raises InvalidRecordError, or what `find` does."""
        if content is None:
            return None
        if (framed := unframe(content, headers, part)) is None:
            raise InvalidRecordError(f"it names no schema, but starts with {content[:20]!r}")
        schema = self._known(framed[0])
        try:
            return schema.decode(framed[1])
        except (InvalidRecordError, RecursionError) as error:
            raise InvalidRecordError(f"{error}, by schema {framed[0]}") from None
