"""The settings of one topic or group, which default to the broker's."""

import functools
import logging
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from tinybroker.config.broker import BrokerConfig
from tinybroker.config.setting import ConfigError, Setting, quote
from tinybroker.config.table import ConfigTable, suggestion

logger = logging.getLogger(__name__)


@functools.lru_cache(1024)
def log_ignored_once(name: str) -> None:
    logger.info("Storing but ignoring a setting that only tunes Apache Kafka: %s", quote(name))


def inherit(broker_name: str) -> Setting[Any]:
    """A setting with the type, the limits and by default the value of one of the broker's."""
    row = BrokerConfig.SETTINGS[broker_name]
    return Setting(row.kind, row.default, row.read, row.takes, row.allows, inherits=broker_name)


class Overrides(ConfigTable):
    RESOURCE: ClassVar[str]

    @classmethod
    def resolve(cls, broker: BrokerConfig, overrides: Mapping[str, str]) -> Self:
        """The values in force. What was once stored must load, so limits are not checked."""
        values = {}
        for name, row in cls.SETTINGS.items():
            if name in overrides:
                values[row.attribute] = row.read(overrides[name].strip())
            elif row.inherits is not None:
                values[row.attribute] = broker.value(row.inherits)
        config = cls._of(values, overrides)
        vars(config).update(config._derive())
        return config

    @classmethod
    def validate(cls, broker: BrokerConfig, overrides: Mapping[str, str]) -> None:
        """Raise `ConfigError` unless these may be stored."""
        for name, text in overrides.items():
            cls.setting(name).parse(name, text)
        cls.resolve(broker, overrides)._check(broker)
        for name in overrides:
            if cls.SETTINGS[name].tuning:
                log_ignored_once(name)

    @classmethod
    def setting(cls, name: str) -> Setting[Any]:
        """The row of that name. Raises `ConfigError`, with the name that was probably meant."""
        if name in cls.SETTINGS:
            return cls.SETTINGS[name]
        hint = suggestion(name, cls.SETTINGS)
        if name in BrokerConfig.SETTINGS:
            hint = ". It is a setting of the broker"
            for row in cls.SETTINGS.values():
                if row.inherits == BrokerConfig.SETTINGS[name].name:
                    hint += f"; a {cls.RESOURCE}'s is {row.name}"
        raise ConfigError(f"Unknown {cls.RESOURCE} config name: {quote(name)}{hint}")

    def _derive(self) -> Mapping[str, object]:
        """Attributes that follow from the settings."""
        return {}

    def _check(self, broker: BrokerConfig) -> None:
        """Raise `ConfigError` where values that are each valid do not go together."""
