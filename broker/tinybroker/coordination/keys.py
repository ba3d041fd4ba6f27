"""Which partition of an internal topic holds a group or a transactional id."""

import struct
from functools import lru_cache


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
