"""Makes sure that a topic will take, and keep, the records of a load."""

import time
from collections.abc import Mapping

from tinybroker.client import configs, topics
from tinybroker.client.errors import ArgumentError, BrokerError
from tinybroker.client.session import Session, UnknownTopicError
from tinybroker.config.topic_names import name_problem
from tinybroker.spark.staging import Extent
from tinybroker_protocol.errors import ErrorCode

BATCH_OVERHEAD_BYTES = 128

_DEFAULT_MAX_MESSAGE_BYTES = 1_048_588
_NO_LIMIT = 2**63 - 1


def settings_of(session: Session, topic: str) -> Mapping[str, str] | None:
    """None if there is no such topic yet."""
    if problem := name_problem(topic):
        raise ArgumentError(problem)
    try:
        topics.describe_topic(session, topic)
    except UnknownTopicError:
        return None
    return configs.in_force(session, topic)


def max_message_bytes(settings: Mapping[str, str] | None) -> int:
    return int((settings or {}).get("max.message.bytes", _DEFAULT_MAX_MESSAGE_BYTES))


def prepare(
    session: Session, topic: str, extent: Extent, partitions: int | None
) -> Mapping[str, str]:
    """Create the topic to suit the records, or refuse one that does not. Returns its settings."""
    if settings_of(session, topic) is None:
        try:
            topics.create_topic(session, topic, partitions=partitions, config=_suiting(extent))
        except BrokerError as error:
            if error.code != ErrorCode.TOPIC_ALREADY_EXISTS:
                raise
    settings = configs.in_force(session, topic)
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
        if extent.newest_ms > _now_ms():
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
    age_ms, lead_ms = _now_ms() - extent.oldest_ms, extent.newest_ms - _now_ms()
    if settings.get("message.timestamp.type") == "LogAppendTime":
        return "would replace the timestamps", "message.timestamp.type=CreateTime"
    if "delete" in policy and 0 <= int(settings.get("retention.ms", -1)) < age_ms:
        oldest = time.strftime("%Y-%m-%d", time.gmtime(extent.oldest_ms / 1000))
        return f"would soon delete records dated {oldest}", "retention.ms=-1"
    for side, distance_ms in (("before", age_ms), ("after", lead_ms)):
        name = f"message.timestamp.{side}.max.ms"
        if int(settings.get(name, _NO_LIMIT)) < distance_ms:
            return f"would refuse timestamps so long {side} now", f"{name}={_NO_LIMIT}"
    return None


def _now_ms() -> int:
    return time.time_ns() // 1_000_000
