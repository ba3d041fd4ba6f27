"""A Protobuf schema: one .proto file."""

import base64
import re
from collections.abc import Iterable, Mapping
from functools import cache, cached_property
from typing import Any, Self

from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message import DecodeError

from tinybroker.schemas.protobuf import builtin
from tinybroker.schemas.protobuf.evolution import ProtoEvolution, ProtoMessages
from tinybroker.schemas.protobuf.linker import ProtoLinker
from tinybroker.schemas.protobuf.parser import ProtoParser
from tinybroker.schemas.protobuf.printer import ProtoPrinter
from tinybroker.schemas.protobuf.records import ProtoCodec
from tinybroker.schemas.schema import Incompatibility, InvalidSchemaError, Schema, Sides

_BASE64 = re.compile(r"[A-Za-z0-9+/]+={0,2}")  # no .proto text looks like this
_FILE_NAME = "default"  # what Confluent calls a schema that nothing imports


class ProtobufSchema(Schema):
    """From its text, or from its descriptor in base64. A reference's name is what imports it."""

    schema_type = "PROTOBUF"

    def __init__(self, text: str, references: Mapping[str, Self]) -> None:
        super().__init__(text, references)
        if _BASE64.fullmatch(text.strip()):
            text = self._text_of(text.strip())
        parser = ProtoParser(text)
        self._file: FileDescriptorProto = parser.parse()
        linker = self._link(self._file, parser.lines)
        self._pool, self._imported = linker.pool, linker.imported

    def _link(self, file: FileDescriptorProto, lines: dict[str, int]) -> ProtoLinker:
        file.name = _FILE_NAME
        linker = ProtoLinker(file, self._find, lines)
        linker.link()
        return linker

    def _text_of(self, encoded: str) -> str:
        try:
            file = FileDescriptorProto.FromString(base64.b64decode(encoded))
            return ProtoPrinter(file, self._link(file, {}).pool, normalize=False).text()
        except InvalidSchemaError:
            raise
        except (DecodeError, ValueError, TypeError, LookupError):
            problem = "this is neither the text of a .proto file nor its descriptor in base64"
            raise InvalidSchemaError(problem, 1) from None

    def _find(self, name: str) -> FileDescriptorProto | None:
        if name in self.reachable and not name.startswith("google/protobuf/"):
            return self.reachable[name]._file
        if name in builtin.CONFLUENT_TEXTS:
            return _confluent_file(name)
        other = self.reachable.get(name)
        return builtin.google_file(name) or (other._file if other else None)

    @cached_property
    def canonical(self) -> str:
        return ProtoPrinter(self._file, self._pool, normalize=False).text()

    @cached_property
    def normalized(self) -> str:
        return ProtoPrinter(self._file, self._pool, normalize=True).text()

    def formatted(self, form: str) -> str:
        if form != "serialized":
            return self.canonical
        return base64.b64encode(self._file.SerializeToString(deterministic=True)).decode()

    @cached_property
    def _messages(self) -> ProtoMessages:
        return ProtoMessages(self._file, self._imported.values())

    def incompatibilities(self, writer: Self, sides: Sides) -> Iterable[Incompatibility]:
        return ProtoEvolution(self._messages, writer._messages, sides).reasons()

    def text_fields(self) -> list[str]:
        fields = (each for first in self._file.message_type[:1] for each in first.field)
        return [each.name for each in fields if each.type == each.TYPE_STRING]

    @cached_property
    def _codec(self) -> ProtoCodec:
        return ProtoCodec(self._file, self._pool)

    def encode(self, value: Any) -> bytes:
        return self._codec.encode(value)

    def decode(self, payload: bytes) -> Any:
        return self._codec.decode(payload)

    def message(self, payload: bytes) -> str:
        """The full name of the message in a payload. Raises InvalidRecordError."""
        return self._codec.message(payload)

    def descriptor(self, message: str) -> Any:
        return self._pool.FindMessageTypeByName(message)


@cache
def _confluent_file(name: str) -> FileDescriptorProto:
    return ProtobufSchema(builtin.CONFLUENT_TEXTS[name], {})._file
