"""A consumer group's settings: its own values over the broker's."""

from tinybroker.config.broker import BrokerConfig
from tinybroker.config.overrides import Overrides, inherit
from tinybroker.config.setting import ConfigError, Setting


class GroupConfig(Overrides):
    RESOURCE = "group"

    consumer_heartbeat_interval_ms: Setting[int] = inherit("group.consumer.heartbeat.interval.ms")
    consumer_session_timeout_ms: Setting[int] = inherit("group.consumer.session.timeout.ms")

    def _check(self, broker: BrokerConfig) -> None:
        heartbeat_ms = self.consumer_heartbeat_interval_ms
        session_ms = self.consumer_session_timeout_ms
        self._check_range(
            "heartbeat.interval.ms",
            broker.group_consumer_min_heartbeat_interval_ms,
            heartbeat_ms,
            broker.group_consumer_max_heartbeat_interval_ms,
        )
        self._check_range(
            "session.timeout.ms",
            broker.group_consumer_min_session_timeout_ms,
            session_ms,
            broker.group_consumer_max_session_timeout_ms,
        )
        if self.given and session_ms <= heartbeat_ms:
            raise ConfigError(
                f"consumer.session.timeout.ms ({session_ms}) must be greater than "
                f"consumer.heartbeat.interval.ms ({heartbeat_ms})"
            )

    def _check_range(self, name: str, low: int, value: int, high: int) -> None:
        if self.is_set(f"consumer.{name}") and not low <= value <= high:
            raise ConfigError(
                f"consumer.{name} ({value}) must be from group.consumer.min.{name} ({low}) "
                f"to group.consumer.max.{name} ({high})"
            )
