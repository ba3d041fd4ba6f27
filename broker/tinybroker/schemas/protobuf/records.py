"""Protobuf payloads: the indexes that name a message of the file, and then that message."""

from collections.abc import Iterator
from datetime import UTC
from io import BytesIO
from typing import Any

from google.protobuf import json_format, message_factory
from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import Error, Message

from tinybroker.schemas.protobuf.descriptors import package_of
from tinybroker.schemas.schema import InvalidRecordError
from tinybroker.schemas.values import as_json_data, read_long, write_long

_LEAST_COUNT_LIKE_A_TAG = 4  # the byte 8


class ProtoCodec:
    """A dict is written as the file's first message, and a generated message as its own type."""

    def __init__(self, file: FileDescriptorProto, pool: DescriptorPool) -> None:
        self._pool = pool
        self._names = dict(_indexed(file.message_type, (), package_of(file)))
        self._indexes = {name: indexes for indexes, name in self._names.items()}
        self._depth = max(map(len, self._names), default=0)

    def encode(self, value: Any) -> bytes:
        indexes: tuple[int, ...] | None = (0,)
        if isinstance(value, Message):
            indexes = self._indexes.get(value.DESCRIPTOR.full_name)
        if indexes is None:
            raise InvalidRecordError(f"the schema has no message {value.DESCRIPTOR.full_name}")
        message = self._new(indexes)
        try:
            if isinstance(value, Message):
                message.ParseFromString(value.SerializeToString())
            elif isinstance(data := as_json_data(value, utc=True), dict):
                json_format.ParseDict(data, message, descriptor_pool=self._pool)
            else:
                raise InvalidRecordError(f"a message is a dict, not {type(value).__name__}")
            payload = message.SerializeToString(deterministic=True)
        except (Error, json_format.Error, TypeError) as error:
            raise InvalidRecordError(" ".join(str(error).split())[:400]) from None
        numbers = [0] if indexes == (0,) else [len(indexes), *indexes]
        return b"".join(map(write_long, numbers)) + payload

    def decode(self, payload: bytes) -> Any:
        stream = BytesIO(payload)
        message = self._new(self._read_indexes(stream))
        try:
            message.ParseFromString(stream.read())
            return self._data(message)
        except (Error, json_format.Error, TypeError, ValueError, OverflowError) as error:
            raise InvalidRecordError(str(error)) from None

    def message(self, payload: bytes) -> str:
        return self._name(self._read_indexes(BytesIO(payload)))

    def _read_indexes(self, stream: BytesIO) -> tuple[int, ...]:
        """KafkaJS writes none. It starts with a field's tag, which reads as too high a count."""
        count = read_long(stream) if stream.getvalue() else 0
        if 0 <= count < _LEAST_COUNT_LIKE_A_TAG or 0 < count <= self._depth:
            return tuple(read_long(stream) for _ in range(count)) or (0,)
        stream.seek(0)
        return (0,)

    def _name(self, indexes: tuple[int, ...]) -> str:
        if indexes not in self._names:
            raise InvalidRecordError(f"the schema has no message at the indexes {list(indexes)}")
        return self._names[indexes]

    def _new(self, indexes: tuple[int, ...]) -> Message:
        found = self._pool.FindMessageTypeByName(self._name(indexes))
        return message_factory.GetMessageClass(found)()

    def _data(self, message: Any) -> Any:
        """Unlike Protobuf's JSON, it keeps 64-bit numbers and bytes, and has every default."""
        kind = message.DESCRIPTOR
        if kind.full_name == "google.protobuf.Timestamp":
            return message.ToDatetime(UTC)
        if kind.file.name == "google/protobuf/wrappers.proto":
            return message.value
        if kind.file.package == "google.protobuf":
            return json_format.MessageToDict(
                message, preserving_proto_field_name=True, descriptor_pool=self._pool
            )
        data = {}
        for field in kind.fields:
            if field.has_presence and not message.HasField(field.name):
                continue
            value = getattr(message, field.name)
            if field.message_type and field.message_type.GetOptions().map_entry:
                inner = field.message_type.fields_by_name["value"]
                value = {key: self._single(inner, value[key]) for key in sorted(value)}
            elif isinstance(value, Message | str | bytes | int | float):
                value = self._single(field, value)
            else:
                value = [self._single(field, each) for each in value]
            data[field.name] = value
        return data

    def _single(self, field: Any, value: Any) -> Any:
        if field.message_type:
            return self._data(value)
        symbol = field.enum_type and field.enum_type.values_by_number.get(value)
        return symbol.name if symbol else value


def _indexed(
    messages: Any, outer: tuple[int, ...], scope: str
) -> Iterator[tuple[tuple[int, ...], str]]:
    message: DescriptorProto
    for index, message in enumerate(messages):
        name = f"{scope}.{message.name}"
        yield (*outer, index), name[1:]
        yield from _indexed(message.nested_type, (*outer, index), name)
