"""Settings as an operator is shown them: each value, and where it comes from."""

from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import Any, NamedTuple

from tinybroker.config.broker import BrokerConfig
from tinybroker.config.overrides import Overrides
from tinybroker.config.setting import ConfigType, Setting, encodable, trim


class Resource(IntEnum):
    """What has settings, numbered as on the wire."""

    TOPIC = 2
    BROKER = 4
    BROKER_LOGGER = 8
    CLIENT_METRICS = 16
    GROUP = 32


class ConfigSource(IntEnum):
    """Who chose a value, numbered as on the wire."""

    TOPIC = 1
    NODE = 2
    CLUSTER = 3
    STATIC = 4
    DEFAULT = 5
    GROUP = 8


class Origin(NamedTuple):
    name: str
    value: str | None
    source: ConfigSource


class ConfigEntry(NamedTuple):
    name: str
    value: str | None
    origins: list[Origin]  # strongest first
    kind: ConfigType = ConfigType.UNKNOWN
    read_only: bool = False
    documentation: str | None = None

    @property
    def source(self) -> ConfigSource:
        return self.origins[0].source if self.origins else ConfigSource.DEFAULT

    @property
    def sensitive(self) -> bool:
        return self.kind is ConfigType.PASSWORD


_NODE_ID = ("node.id", "broker.id")

Layers = Mapping[ConfigSource, Mapping[str, str]]
"""The broker settings that were given at each level, strongest first."""


def describe_broker(
    config: BrokerConfig, layers: Layers, automatic: Mapping[str, int]
) -> Iterator[ConfigEntry]:
    """`automatic` holds the defaults that follow the cluster."""
    for name, row in config.SETTINGS.items():
        if name == row.name:
            unset = row.default if config.is_set(name) else config.value(name)  # it may be derived
            default = automatic.get(name, unset)
            value = _in_force(config, name, default)
            origins = _origins(row, layers, default)
            yield _entry(name, row, row.show(value), origins, read_only=not row.dynamic)
        else:
            yield _synonym(name, row, config, layers, automatic.get(row.name, row.default))
    for name, text in config.given.items():
        if name not in config.SETTINGS:
            prefixed, origins = config.row_of(name), _given(name, layers)
            if prefixed is None:
                yield _without_row(name, text, origins)
            else:
                yield _entry(name, prefixed, text, origins, read_only=True)


def describe_layer(source: ConfigSource, given: Mapping[str, str]) -> Iterator[ConfigEntry]:
    """Only the broker settings that were given at one level."""
    for name, text in given.items():
        origins = [Origin(name, text, source)]
        row = BrokerConfig.SETTINGS.get(name)
        yield _without_row(name, text, origins) if row is None else _entry(name, row, text, origins)


def describe_overrides(
    config: Overrides, source: ConfigSource, layers: Layers, automatic: Mapping[str, int]
) -> Iterator[ConfigEntry]:
    """The settings of a topic or a group, whose own values have the given source."""
    for name, row in config.SETTINGS.items():
        if name.startswith("internal.") and not config.is_set(name):
            continue
        origins = []
        if config.is_set(name):
            origins.append(Origin(name, row.show(row.read(trim(config.given[name]))), source))
        if row.inherits is not None:
            inherited = BrokerConfig.SETTINGS[row.inherits]
            origins += _origins(inherited, layers, automatic.get(name, row.default))
        elif source is ConfigSource.GROUP:
            origins.append(Origin(name, row.show(row.default), ConfigSource.DEFAULT))
        in_its_unit = origins and origins[0].name == name
        value = origins[0].value if in_its_unit else row.show(config.value(name))
        yield _entry(name, row, value, origins)


def _synonym(
    name: str, row: Setting[Any], config: BrokerConfig, layers: Layers, default: Any
) -> ConfigEntry:
    unit = row.synonyms[name]
    origins = _given(name, layers)
    if unit == 1:
        origins = origins or _origins(row, layers, default)
        value = row.show(_in_force(config, name, default))
        return _entry(name, row, value, origins, read_only=True)
    if unit == max(row.synonyms.values()):  # Kafka keeps its default in the coarsest unit
        origins.append(Origin(name, str(row.default // unit), ConfigSource.DEFAULT))
    value = origins[0].value if origins else None
    return ConfigEntry(name, value, origins, ConfigType.INT, read_only=True)


def _in_force(config: BrokerConfig, name: str, default: Any) -> Any:
    """A `node.id` of -1 leaves the choice to the cluster, just as none does."""
    is_chosen = config.is_set(name) and not (name in _NODE_ID and config.node_id < 0)
    return config.value(name) if is_chosen else default


def _without_row(name: str, text: str, origins: list[Origin]) -> ConfigEntry:
    """As in Kafka, a value of no known type is taken for a secret. OAuth's and S3's are."""
    from tinybroker.config.kafka_only import FIXED, TUNING

    if name in TUNING or name in FIXED:
        return ConfigEntry(name, text, origins)
    hidden = [origin._replace(value=None) for origin in origins]
    return ConfigEntry(name, None, hidden, ConfigType.PASSWORD)


def _given(name: str, layers: Layers) -> list[Origin]:
    return [
        Origin(name, encodable(trim(given[name])), source)
        for source, given in layers.items()
        if name in given
    ]


def _origins(row: Setting[Any], layers: Layers, default: object) -> list[Origin]:
    given = [origin for name in (row.name, *row.synonyms) for origin in _given(name, layers)]
    return [*given, Origin(row.name, row.show(default), ConfigSource.DEFAULT)]


def _entry(
    name: str, row: Setting[Any], value: str | None, origins: list[Origin], read_only: bool = False
) -> ConfigEntry:
    if row.kind is ConfigType.PASSWORD:
        value, origins = None, [origin._replace(value=None) for origin in origins]
    return ConfigEntry(
        name, value, origins, row.kind, read_only, f"Takes {row.takes}. {row.note}".strip()
    )
