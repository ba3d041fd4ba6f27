"""A group's settings: its own values over the broker's."""

from tinybroker.config.broker import BrokerConfig
from tinybroker.config.overrides import Overrides, inherit
from tinybroker.config.setting import ConfigError, Setting, boolean, choice, integer
from tinybroker.config.share_settings import offset_reset


class GroupConfig(Overrides):
    RESOURCE = "group"

    consumer_heartbeat_interval_ms: Setting[int] = inherit("group.consumer.heartbeat.interval.ms")
    consumer_session_timeout_ms: Setting[int] = inherit("group.consumer.session.timeout.ms")
    consumer_assignment_interval_ms = integer(1000, tuning=True)
    share_assignment_interval_ms = integer(1000, tuning=True)
    share_auto_offset_reset = offset_reset()
    share_delivery_count_limit = integer(5, 2, inherits="group.share.delivery.count.limit")
    share_heartbeat_interval_ms: Setting[int] = inherit("group.share.heartbeat.interval.ms")
    share_isolation_level = choice("read_uncommitted", "read_committed")
    share_partition_max_record_locks: Setting[int] = inherit(
        "group.share.partition.max.record.locks"
    )
    share_record_lock_duration_ms: Setting[int] = inherit("group.share.record.lock.duration.ms")
    share_renew_acknowledge_enable = boolean(True)
    share_session_timeout_ms: Setting[int] = inherit("group.share.session.timeout.ms")

    def _check(self, broker: BrokerConfig) -> None:
        for name, (low, high) in _ranges(broker).items():
            if self.is_set(name) and not low <= self.value(name) <= high:
                kind, _, rest = name.partition(".")
                raise ConfigError(
                    f"{name} ({self.value(name)}) must be from group.{kind}.min.{rest} ({low}) "
                    f"to group.{kind}.max.{rest} ({high})"
                )
        for kind in ("consumer", "share"):
            session, heartbeat = f"{kind}.session.timeout.ms", f"{kind}.heartbeat.interval.ms"
            is_own = self.is_set(session) or self.is_set(heartbeat)
            if is_own and self.value(session) <= self.value(heartbeat):
                raise ConfigError(
                    f"{session} ({self.value(session)}) must be greater than "
                    f"{heartbeat} ({self.value(heartbeat)})"
                )


def _ranges(broker: BrokerConfig) -> dict[str, tuple[int, int]]:
    return {
        "consumer.heartbeat.interval.ms": (
            broker.group_consumer_min_heartbeat_interval_ms,
            broker.group_consumer_max_heartbeat_interval_ms,
        ),
        "consumer.session.timeout.ms": (
            broker.group_consumer_min_session_timeout_ms,
            broker.group_consumer_max_session_timeout_ms,
        ),
        "share.delivery.count.limit": (
            broker.group_share_min_delivery_count_limit,
            broker.group_share_max_delivery_count_limit,
        ),
        "share.heartbeat.interval.ms": (
            broker.group_share_min_heartbeat_interval_ms,
            broker.group_share_max_heartbeat_interval_ms,
        ),
        "share.partition.max.record.locks": (
            broker.group_share_min_partition_max_record_locks,
            broker.group_share_max_partition_max_record_locks,
        ),
        "share.record.lock.duration.ms": (
            broker.group_share_min_record_lock_duration_ms,
            broker.group_share_max_record_lock_duration_ms,
        ),
        "share.session.timeout.ms": (
            broker.group_share_min_session_timeout_ms,
            broker.group_share_max_session_timeout_ms,
        ),
    }
