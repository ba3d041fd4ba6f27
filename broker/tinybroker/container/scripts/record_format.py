"""A record as Kafka's `DefaultMessageFormatter` prints it."""

import os
import struct
from collections.abc import Callable, Mapping

from tinybroker.client.reader import Record
from tinybroker.container.scripts.common import is_on
from tinybroker.errors import ArgumentError

_PACKAGE = "org.apache.kafka.common.serialization."
_LAYOUTS = {
    f"{_PACKAGE}{name}Deserializer": layout
    for name, layout in {
        "String": "", "ByteArray": "", "Short": ">h", "Integer": ">i", "Long": ">q", "Double": ">d"
    }.items()
}  # fmt: skip


class RecordFormat:
    def __init__(self, options: Mapping[str, str]) -> None:
        self._options = options
        self._layouts = {}
        for part in ("key", "value", "headers"):
            name = options.get(f"{part}.deserializer", f"{_PACKAGE}StringDeserializer")
            if name not in _LAYOUTS:
                raise ArgumentError(f"{name!r} cannot be loaded. Use one of {', '.join(_LAYOUTS)}")
            self._layouts[part] = _LAYOUTS[name]

    def wants(self, part: str) -> bool:
        return is_on(self._options, f"print.{part}", part == "value")

    def line(self, record: Record, timestamp_type: str) -> bytes:
        fields: dict[str, Callable[[], bytes]] = {
            "timestamp": lambda: f"{timestamp_type}:{record.timestamp_ms}".encode(),
            "partition": lambda: b"Partition:%d" % record.partition,
            "offset": lambda: b"Offset:%d" % record.offset,
            "headers": lambda: self._headers(record) or b"NO_HEADERS",
            "key": lambda: self._show(record, "key", record.key),
            "value": lambda: self._show(record, "value", record.value),
        }
        shown = [field() for part, field in fields.items() if self.wants(part)]
        return self._text("key.separator", "\t").join(shown) + self._text("line.separator", "\n")

    def _headers(self, record: Record) -> bytes:
        return self._text("headers.separator", ",").join(
            b"%s:%s" % (name.encode(errors="replace"), self._show(record, "headers", value))
            for name, value in record.headers
        )

    def _show(self, record: Record, part: str, data: bytes | None) -> bytes:
        if data is None:
            return self._text("null.literal", "null")
        if not (layout := self._layouts[part]):
            return data
        if len(data) != (size := struct.calcsize(layout)):
            raise ArgumentError(
                f"the {part} at offset {record.offset} of partition {record.partition} has "
                f"{len(data)} bytes, and its deserializer needs {size}"
            )
        return str(struct.unpack(layout, data)[0]).encode()

    def _text(self, name: str, default: str) -> bytes:
        return os.fsencode(self._options.get(name, default))
