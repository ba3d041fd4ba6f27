"""Makes sure that a topic will take, and keep, the records of a load."""

from collections.abc import Mapping
from datetime import date, timedelta
from typing import NamedTuple

from tinybroker import real_time
from tinybroker.client import configs, topics
from tinybroker.client.session import ClientSession
from tinybroker.config.topic_names import name_problem
from tinybroker.errors import ArgumentError, BrokerError
from tinybroker_protocol.errors import ErrorCode

BATCH_OVERHEAD_BYTES = 128

_DEFAULT_MAX_MESSAGE_BYTES = 1_048_588
_NO_LIMIT = 2**63 - 1


class Extent(NamedTuple):
    """What decides whether a topic can take some records."""

    rows: int = 0
    keyless: int = 0
    largest_bytes: int = 0
    oldest_ms: int | None = None
    newest_ms: int | None = None

    def merged(self, other: "Extent") -> "Extent":
        times = [self.oldest_ms, self.newest_ms, other.oldest_ms, other.newest_ms]
        known = [each for each in times if each is not None]
        return Extent(
            self.rows + other.rows,
            self.keyless + other.keyless,
            max(self.largest_bytes, other.largest_bytes),
            min(known, default=None),
            max(known, default=None),
        )


def settings_of(session: ClientSession, topic: str) -> Mapping[str, str] | None:
    """None if there is no such topic yet."""
    if problem := name_problem(topic):
        raise ArgumentError(problem)
    return configs.effective(session, topic) if topics.exists(session, topic) else None


def max_message_bytes(settings: Mapping[str, str] | None) -> int:
    return int((settings or {}).get("max.message.bytes", _DEFAULT_MAX_MESSAGE_BYTES))


def prepare(
    session: ClientSession, topic: str, extent: Extent, partitions: int | None
) -> Mapping[str, str]:
    """Create the topic to suit the records, or refuse one that does not. Returns its settings."""
    if settings_of(session, topic) is None:
        try:
            topics.create_topic(session, topic, partitions=partitions, config=_suiting(extent))
        except BrokerError as error:
            if error.code != ErrorCode.TOPIC_ALREADY_EXISTS:
                raise
    settings = configs.effective(session, topic)
    if (conflict := _conflict(settings, extent)) is not None:
        reason, change = conflict
        raise ArgumentError(
            f"topic {topic!r} {reason}; see: tinybroker topics alter {topic} --config {change}"
        )
    return settings


def _suiting(extent: Extent) -> dict[str, object]:
    config: dict[str, object] = {}
    if extent.newest_ms is not None:
        config |= {"retention.ms": -1, "message.timestamp.type": "CreateTime"}
        if extent.newest_ms > real_time.wall_ms():
            config["message.timestamp.after.max.ms"] = _NO_LIMIT
    if extent.largest_bytes + BATCH_OVERHEAD_BYTES > _DEFAULT_MAX_MESSAGE_BYTES:
        config["max.message.bytes"] = extent.largest_bytes + BATCH_OVERHEAD_BYTES
    return config


def _conflict(settings: Mapping[str, str], extent: Extent) -> tuple[str, str] | None:
    """What the topic would do wrong, and the setting that mends it."""
    policy = settings.get("cleanup.policy", "delete")
    if "compact" in policy and extent.keyless:
        return f"is compacted, and {extent.keyless:,} rows have no key", "cleanup.policy=delete"
    if (needed := extent.largest_bytes + BATCH_OVERHEAD_BYTES) > max_message_bytes(settings):
        return "would refuse the largest record", f"max.message.bytes={needed}"
    if extent.oldest_ms is None or extent.newest_ms is None:
        return None
    age_ms, lead_ms = real_time.wall_ms() - extent.oldest_ms, extent.newest_ms - real_time.wall_ms()
    if settings.get("message.timestamp.type") == "LogAppendTime":
        return "would replace the timestamps", "message.timestamp.type=CreateTime"
    if "delete" in policy and 0 <= int(settings.get("retention.ms", -1)) < age_ms:
        oldest = date(1970, 1, 1) + timedelta(milliseconds=extent.oldest_ms)
        return f"would soon delete records dated {oldest}", "retention.ms=-1"
    for side, distance_ms in (("before", age_ms), ("after", lead_ms)):
        name = f"message.timestamp.{side}.max.ms"
        if int(settings.get(name, _NO_LIMIT)) < distance_ms:
            return f"would refuse timestamps so long {side} now", f"{name}={_NO_LIMIT}"
    return None
