"""The internal topic that a coordinator declares, and which of its partitions holds a key."""

import struct
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from tinybroker.config.broker import BrokerConfig
from tinybroker.coordinators.runtime.records import RecordFormats


class TopicLayout(NamedTuple):
    """How a coordinator's topic is created. It is always compacted."""

    partitions: int
    replication_factor: int
    segment_bytes: int
    settings: dict[str, object]


class CoordinatorTopic(NamedTuple):
    """Where a coordinator keeps its state. It is created on first use, and no client may write."""

    name: str
    key_type: int | None  # what FindCoordinator calls its keys; None if clients do not look for it
    key_name: str
    formats: RecordFormats
    layout: Callable[[BrokerConfig], TopicLayout]
    commit_timeout_ms: Callable[[BrokerConfig], int]
    holds_user_data: bool = False  # even while the cluster has no other topic
    format_level: int = 0  # that every node must have before it is created


def partition_for(key: str, partition_count: int) -> int:
    """The same partition that Kafka picks."""
    return _absolute_java_hash(key) % partition_count


@lru_cache(maxsize=256)
def _absolute_java_hash(key: str) -> int:
    value = 0
    for (unit,) in struct.iter_unpack(">H", key.encode("utf-16-be", "surrogatepass")):
        value = (31 * value + unit) & 0xFFFF_FFFF
    # The lowest 32-bit integer has no absolute value, and Kafka takes 0 for it.
    return (value if value < 1 << 31 else -value) & 0x7FFF_FFFF
