"""A topic's settings: its own values over the broker's."""

import re
from collections.abc import Mapping

from tinybroker.config.broker import BrokerConfig
from tinybroker.config.overrides import Overrides, inherit
from tinybroker.config.setting import ConfigType, Setting, boolean, integer, long, split

RETENTION_PAUSES = "internal.retention.pauses"
MAX_PAUSES = 16


def _off(feature: str) -> Setting[bool]:
    switch = boolean(False)
    takes = f"false, since {feature} is not supported"
    return Setting(ConfigType.BOOLEAN, False, switch.read, takes, lambda on: not on, tuning=True)


def _throttled_replicas() -> Setting[tuple[str, ...]]:
    def allows(items: tuple[str, ...]) -> bool:
        return items == ("*",) or all(re.fullmatch(r"[0-9]+:[0-9]+", item) for item in items)

    return Setting(ConfigType.LIST, (), split, "* or a list of PARTITION:NODE", allows)


def _replica_set(items: tuple[str, ...]) -> frozenset[str]:
    return frozenset(re.sub(r"\b0+(?=[0-9])", "", item) for item in items)


def _pauses() -> Setting[tuple[str, ...]]:
    def read(text: str) -> tuple[str, ...]:
        items = split(text)
        if not all(re.fullmatch(r"[0-9]{1,18}:[0-9]{1,18}", item) for item in items):
            raise ValueError
        return items

    takes = f"a list of up to {MAX_PAUSES} FROM:TO, in milliseconds since 1970"
    note = "Times in which records do not age. A restored [snapshot](snapshots.md#time) sets it."
    return Setting(ConfigType.LIST, (), read, takes, lambda all: len(all) <= MAX_PAUSES, note=note)


class TopicConfig(Overrides):
    RESOURCE = "topic"

    cleanup_policy: Setting[tuple[str, ...]] = inherit("log.cleanup.policy")
    compression_type: Setting[str] = inherit("compression.type")
    compression_gzip_level: Setting[int] = inherit("compression.gzip.level")
    compression_lz4_level: Setting[int] = inherit("compression.lz4.level")
    compression_zstd_level: Setting[int] = inherit("compression.zstd.level")
    delete_retention_ms: Setting[int] = inherit("log.cleaner.delete.retention.ms")
    flush_messages: Setting[int] = inherit("log.flush.interval.messages")
    flush_ms: Setting[int] = inherit("log.flush.interval.ms")
    index_interval_bytes: Setting[int] = inherit("log.index.interval.bytes")
    max_compaction_lag_ms: Setting[int] = inherit("log.cleaner.max.compaction.lag.ms")
    max_decompressed_message_bytes: Setting[int] = inherit("max.decompressed.message.bytes")
    max_message_bytes: Setting[int] = inherit("message.max.bytes")
    message_timestamp_after_max_ms: Setting[int] = inherit("log.message.timestamp.after.max.ms")
    message_timestamp_before_max_ms: Setting[int] = inherit("log.message.timestamp.before.max.ms")
    message_timestamp_type: Setting[str] = inherit("log.message.timestamp.type")
    min_cleanable_dirty_ratio: Setting[float] = inherit("log.cleaner.min.cleanable.ratio")
    min_compaction_lag_ms: Setting[int] = inherit("log.cleaner.min.compaction.lag.ms")
    min_insync_replicas: Setting[int] = inherit("min.insync.replicas")
    retention_bytes: Setting[int] = inherit("log.retention.bytes")
    retention_ms: Setting[int] = inherit("log.retention.ms")
    segment_bytes: Setting[int] = inherit("log.segment.bytes")
    segment_index_bytes: Setting[int] = inherit("log.index.size.max.bytes")
    segment_jitter_ms: Setting[int] = inherit("log.roll.jitter.ms")
    segment_ms: Setting[int] = inherit("log.roll.ms")
    unclean_leader_election_enable: Setting[bool] = inherit("unclean.leader.election.enable")
    follower_replication_throttled_replicas = _throttled_replicas()
    leader_replication_throttled_replicas = _throttled_replicas()
    internal_segment_bytes = integer(0, 1, note="Replaces `segment.bytes`, and may be under 1 MiB.")
    internal_retention_pauses = _pauses()

    file_delete_delay_ms = long(60_000, tuning=True)
    preallocate = boolean(False, tuning=True)
    errors_deadletterqueue_group_enable = _off("a share group's dead letter queue")
    remote_storage_enable = _off("tiered storage")
    local_retention_bytes = long(-2, -2, tuning=True)
    local_retention_ms = long(-2, -2, tuning=True)
    remote_copy_lag_bytes = long(-1, -1, tuning=True)
    remote_copy_lag_ms = long(0, -1, tuning=True)
    remote_log_copy_disable = boolean(False, tuning=True)
    remote_log_delete_on_disable = boolean(False, tuning=True)

    compact: bool
    delete: bool
    pauses: tuple[tuple[int, int], ...]
    leader_throttled: frozenset[str]
    follower_throttled: frozenset[str]

    def paused_ms(self, timestamp_ms: int) -> int:
        """How much of the time since a record's timestamp does not count towards its age."""
        return sum(max(0, end - max(start, timestamp_ms)) for start, end in self.pauses)

    def _derive(self) -> Mapping[str, object]:
        return {
            "compact": "compact" in self.cleanup_policy,
            "delete": "delete" in self.cleanup_policy,
            "segment_bytes": self.internal_segment_bytes or self.segment_bytes,
            "leader_throttled": _replica_set(self.leader_replication_throttled_replicas),
            "follower_throttled": _replica_set(self.follower_replication_throttled_replicas),
            "pauses": tuple(
                tuple(map(int, item.split(":"))) for item in self.internal_retention_pauses
            ),
        }

    def _check(self, broker: BrokerConfig) -> None:
        if self.is_set("min.compaction.lag.ms") or self.is_set("max.compaction.lag.ms"):
            self.require_order("min.compaction.lag.ms", "max.compaction.lag.ms")
