"""Keys, values and headers as the page shows them: decoded, as JSON, as text, or in hex."""

import json
import re
from typing import NamedTuple
from uuid import UUID

from tinybroker.console.calls import ConsoleCall, Json
from tinybroker.console.registry import ConsoleRegistry
from tinybroker.errors import TinybrokerError
from tinybroker.schemas.framing import Part, RecordHeaders, unframe
from tinybroker.schemas.schema import Schema
from tinybroker.schemas.values import json_line
from tinybroker_protocol.records import Record

MAX_SCHEMAS = 64  # that one call looks up
MAX_HEADERS = 100

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
_JSON_ESCAPES = re.compile(r"(?:\\u[0-9a-fA-F]{4}|\\/)+")
_FORMATS = {"AVRO": "Avro", "PROTOBUF": "Protobuf", "JSON": "JSON Schema"}


class DecodedContent(NamedTuple):
    text: str | None = None
    schema: str | None = None
    problem: str | None = None


class ContentReader:
    """For one call, so that it remembers only schemas that this user may read."""

    def __init__(self, call: ConsoleCall) -> None:
        self._registry = ConsoleRegistry(call)
        self._schemas: dict[int | UUID, Schema | str] = {}  # or why there is none

    def searchable(self, record: Record, part: Part) -> str:
        """The part in one letter case, and decoded if it has a schema.

        Many JSON writers escape all but ASCII, so what the escapes stand for is there too.
        """
        content: bytes = getattr(record, part) or b""
        may_be_framed = content[:1] == b"\0" or record.headers
        text = self._decode(content, record.headers, part).text if may_be_framed else None
        if text is None:
            text = content.decode(errors="replace")
        if "\\u" in text or "\\/" in text:
            text += "\n" + _JSON_ESCAPES.sub(lambda run: json.loads(f'"{run[0]}"'), text)
        return text.casefold()

    def show(self, record: Record, most: int) -> Json:
        """No part has more than `most` characters, and nor have the headers together."""
        headers = record.headers[:MAX_HEADERS]
        share = most // (2 * len(headers) or 1)
        shown = [(name[:share], _plain(value, share)) for name, value in headers]
        parts = self._show(record, "key", most), self._show(record, "value", most)
        cut = any(each and each["cut"] for each in (*parts, *(value for _, value in shown)))
        return {
            "offset": record.offset,
            "time_ms": record.timestamp,
            "key": parts[0],
            "value": parts[1],
            "headers": shown,
            "header_count": len(record.headers),
            "cut": cut or any(len(name) > share for name, _ in headers),
        }

    def _show(self, record: Record, part: Part, most: int) -> Json | None:
        content: bytes | None = getattr(record, part)
        if content is None:
            return None
        text, schema, problem = self._decode(content, record.headers, part)
        if text is None:
            return (_plain(content, most) or {}) | {"problem": problem}
        shown = {"format": "json", "text": text[:most], "cut": len(text) > most}
        return shown | {"bytes": len(content), "schema": schema}

    def _decode(self, content: bytes, headers: RecordHeaders, part: Part) -> DecodedContent:
        framed = unframe(content, headers, part)
        if framed is None or framed[0] == 0:  # as a small number in eight bytes begins
            return DecodedContent()
        name, payload = framed
        if name not in self._schemas:
            if len(self._schemas) == MAX_SCHEMAS:
                return DecodedContent(problem="These records name too many schemas to look up.")
            self._schemas[name] = self._find(name)
        if isinstance(schema := self._schemas[name], str):
            return DecodedContent(problem=f"It may be framed for schema {name}, but {schema}.")
        try:
            text = json_line(schema.decode(payload))
        except (TinybrokerError, RecursionError) as error:
            return DecodedContent(problem=f"It does not fit schema {name}: {error}.")
        return DecodedContent(text, f"{_FORMATS[schema.schema_type]}, schema {name}")

    def _find(self, name: int | UUID) -> Schema | str:
        try:
            return self._registry.find(name) or "the registry has none that you may see"
        except TinybrokerError as error:
            return str(error)


def _plain(content: bytes | None, most: int) -> Json | None:
    if content is None:
        return None
    try:
        text = content.decode()
    except UnicodeDecodeError:
        text = "\0"
    if _CONTROL_CHARACTERS.search(text):
        kind, text, cut = "hex", content[: most // 3].hex(" "), len(content) > most // 3
    else:
        kind, cut = "json" if len(text) <= most and _is_json(text) else "text", len(text) > most
    return {"format": kind, "text": text[:most], "cut": cut, "bytes": len(content)}


def _is_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict | list)
    except (ValueError, RecursionError):
        return False
