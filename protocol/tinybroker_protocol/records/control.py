"""Control batches, which brokers write and consumers do not deliver."""

import struct
from enum import IntEnum
from typing import NamedTuple

from tinybroker_protocol.codec import Buffer
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.records.building import build_batch
from tinybroker_protocol.records.reading import Record, read_records

_KEY = struct.Struct(">hh")  # version, type
_MARKER_VALUE = struct.Struct(">hi")  # version, coordinator epoch


class ControlType(IntEnum):
    ABORT = 0
    COMMIT = 1
    LEADER_CHANGE = 2
    SNAPSHOT_HEADER = 3
    SNAPSHOT_FOOTER = 4
    KRAFT_VERSION = 5
    KRAFT_VOTERS = 6


class Marker(NamedTuple):
    """The end of a transaction in one partition."""

    committed: bool
    coordinator_epoch: int


def control_key(kind: ControlType) -> bytes:
    return _KEY.pack(0, kind)


def control_type(key: bytes | None) -> int:
    """The type in a control record's key, which may be newer than `ControlType`."""
    return _second_field(_KEY, key, "a control record's key")


def build_marker(
    *,
    producer_id: int,
    producer_epoch: int,
    committed: bool,
    coordinator_epoch: int,
    timestamp: int,
) -> bytes:
    key = control_key(ControlType.COMMIT if committed else ControlType.ABORT)
    return build_batch(
        [Record(key, _MARKER_VALUE.pack(0, coordinator_epoch), timestamp)],
        producer_id=producer_id,
        producer_epoch=producer_epoch,
        transactional=True,
        control=True,
    )


def read_marker(batch: Buffer) -> Marker | None:
    """The marker in a control batch. None if compaction has emptied it, or it holds no marker."""
    records = read_records(batch)
    kind = control_type(records[0].key) if records else None
    if kind not in (ControlType.ABORT, ControlType.COMMIT):
        return None
    coordinator_epoch = _second_field(_MARKER_VALUE, records[0].value, "a transaction marker")
    return Marker(kind == ControlType.COMMIT, coordinator_epoch)


def _second_field(layout: struct.Struct, data: bytes | None, what: str) -> int:
    if data is None or len(data) < layout.size:
        raise KafkaError(ErrorCode.CORRUPT_MESSAGE, f"{what} is cut short")
    value: int = layout.unpack_from(data)[1]
    return value
