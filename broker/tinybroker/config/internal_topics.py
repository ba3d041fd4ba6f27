"""The settings that a coordinator's topic keeps, whatever the broker or the topic is given."""

from collections.abc import Mapping

from tinybroker.config.broker import MINUTE, BrokerConfig
from tinybroker.config.setting import ConfigError
from tinybroker.config.topic import TopicConfig

COMPACTED = {"cleanup.policy": "compact"}  # retention would drop state that is still in use

_FLOORS = {
    # A coordinator must be able to delete whatever it has stored.
    "max.message.bytes": TopicConfig.SETTINGS["max.message.bytes"].default,
    # A coordinator that is loading has to reach the tombstone of a value that it has read.
    "delete.retention.ms": MINUTE,
}


def protected(broker: BrokerConfig, overrides: Mapping[str, str]) -> dict[str, str]:
    """The overrides that are in force for an internal topic which has these stored."""
    config = TopicConfig.resolve(broker, overrides)
    raised = {name: str(floor) for name, floor in _FLOORS.items() if config.value(name) < floor}
    return {**overrides, **COMPACTED, **raised}


def check_internal(broker: BrokerConfig, changes: Mapping[str, str]) -> None:
    """Raise `ConfigError` for a valid setting that would not be in force on an internal topic."""
    asked = TopicConfig.resolve(broker, changes)
    kept = TopicConfig.resolve(broker, protected(broker, changes))
    for name in changes:
        if asked.value(name) != kept.value(name):
            needed = COMPACTED.get(name) or f"at least {_FLOORS[name]}"
            raise ConfigError(f"{name} of an internal topic must be {needed}")
