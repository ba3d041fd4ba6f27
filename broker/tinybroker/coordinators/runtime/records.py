"""The coordinators' records: a typed key and a versioned value, in Kafka's encoding."""

import struct
from collections.abc import Generator, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from tinybroker_protocol.codec import DecodeError, Message

T = TypeVar("T")

_PREFIX = struct.Struct(">h")


class CoordinatorRecord(NamedTuple):
    """One change of a coordinator's state. Compaction keeps the last of each key."""

    key: Message
    value: Message | None  # None is a tombstone
    version: int | None = None  # of the value; by default its newest


class CoordinatorResult(NamedTuple, Generic[T]):
    """What an operation wants written, and its answer once that is committed."""

    answer: T
    records: Sequence[CoordinatorRecord] = ()


Steps = Generator[Sequence[CoordinatorRecord], None, T]
"""An operation in several steps. Each yield is written and replayed before the next step runs.

A failed write is raised at its yield. Every step must leave a state that may be the last.
"""


class RecordFormats:
    """The key and value classes of one internal topic, by record type."""

    def __init__(self, classes: Mapping[int, tuple[type[Message], type[Message]]]) -> None:
        self._classes = classes
        self._prefixes = {key: _PREFIX.pack(number) for number, (key, _) in classes.items()}

    def encode(self, record: CoordinatorRecord) -> tuple[bytes, bytes | None]:
        key = self._prefixes[type(record.key)] + record.key.encode(0)
        if record.value is None:
            return key, None
        version = record.value.MAX_VERSION if record.version is None else record.version
        return key, _PREFIX.pack(version) + record.value.encode(version)

    def decode(self, key: bytes | None, value: bytes | None) -> CoordinatorRecord | None:
        """None for a type of record that only a later release knows."""
        record_type, key_body = _split(key)
        if record_type not in self._classes:
            return None
        key_class, value_class = self._classes[record_type]
        if value is None:
            return CoordinatorRecord(key_class.decode(key_body, 0), None)
        version, body = _split(value)
        return CoordinatorRecord(
            key_class.decode(key_body, 0), value_class.decode(body, version), version
        )


def _split(data: bytes | None) -> tuple[int, bytes]:
    if data is None or len(data) < _PREFIX.size:
        raise DecodeError("a coordinator's record lacks its type or version")
    return _PREFIX.unpack_from(data)[0], data[_PREFIX.size :]
