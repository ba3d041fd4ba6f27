"""A topic's settings: its own values over the broker's."""

import re
from collections.abc import Mapping

from tinybroker.config.broker import BrokerConfig
from tinybroker.config.overrides import Overrides, inherit
from tinybroker.config.setting import Kind, Setting, boolean, integer, long, split


def _off(feature: str) -> Setting[bool]:
    switch = boolean(False)
    takes = f"false, since {feature} is not supported"
    return Setting(Kind.BOOLEAN, False, switch.read, takes, lambda on: not on, tuning=True)


def _throttled_replicas() -> Setting[tuple[str, ...]]:
    def allows(items: tuple[str, ...]) -> bool:
        return items == ("*",) or all(re.fullmatch(r"[0-9]+:[0-9]+", item) for item in items)

    return Setting(Kind.LIST, (), split, "* or a list of PARTITION:NODE", allows, tuning=True)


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
    internal_segment_bytes = integer(0, 1, note="Replaces `segment.bytes`, and may be under 1 MiB.")

    file_delete_delay_ms = long(60_000, tuning=True)
    preallocate = boolean(False, tuning=True)
    follower_replication_throttled_replicas = _throttled_replicas()
    leader_replication_throttled_replicas = _throttled_replicas()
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

    def _derive(self) -> Mapping[str, object]:
        return {
            "compact": "compact" in self.cleanup_policy,
            "delete": "delete" in self.cleanup_policy,
            "segment_bytes": self.internal_segment_bytes or self.segment_bytes,
        }

    def _check(self, broker: BrokerConfig) -> None:
        if self.is_set("min.compaction.lag.ms") or self.is_set("max.compaction.lag.ms"):
            self.require_order("min.compaction.lag.ms", "max.compaction.lag.ms")
