"""Settings as an operator is shown them: each value, and where it comes from."""

from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import Any, NamedTuple

from tinybroker.config.broker import BrokerConfig
from tinybroker.config.overrides import Overrides
from tinybroker.config.setting import Kind, Setting


class Resource(IntEnum):
    """What has settings, numbered as on the wire."""

    TOPIC = 2
    BROKER = 4
    BROKER_LOGGER = 8
    CLIENT_METRICS = 16
    GROUP = 32


class Source(IntEnum):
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
    source: Source


class Entry(NamedTuple):
    name: str
    value: str | None
    origins: list[Origin]  # strongest first
    kind: Kind = Kind.UNKNOWN
    read_only: bool = False
    documentation: str | None = None

    @property
    def source(self) -> Source:
        return self.origins[0].source if self.origins else Source.DEFAULT

    @property
    def sensitive(self) -> bool:
        return self.kind is Kind.PASSWORD


Layers = Mapping[Source, Mapping[str, str]]
"""The broker settings that were given at each level, strongest first."""


def describe_broker(
    config: BrokerConfig, layers: Layers, automatic: Mapping[str, int]
) -> Iterator[Entry]:
    """`automatic` holds the defaults that follow the cluster."""
    for name, row in config.SETTINGS.items():
        if name == row.name:
            default = automatic.get(name, row.default)
            value = config.value(name) if config.is_set(name) else default
            origins = _origins(row, layers, default)
            yield _entry(name, row, row.show(value), origins, read_only=not row.dynamic)
        else:
            yield _synonym(name, row, config, layers)
    for name, text in config.given.items():
        if name not in config.SETTINGS:
            prefixed, origins = config.row_of(name), _given(name, layers)
            if prefixed is None:
                yield Entry(name, text, origins)
            else:
                yield _entry(name, prefixed, text, origins, read_only=True)


def describe_layer(source: Source, given: Mapping[str, str]) -> Iterator[Entry]:
    """Only the broker settings that were given at one level."""
    for name, text in given.items():
        origins = [Origin(name, text, source)]
        row = BrokerConfig.SETTINGS.get(name)
        yield Entry(name, text, origins) if row is None else _entry(name, row, text, origins)


def describe_overrides(
    config: Overrides, source: Source, layers: Layers, automatic: Mapping[str, int]
) -> Iterator[Entry]:
    """The settings of a topic or a group, whose own values have the given source."""
    for name, row in config.SETTINGS.items():
        if name.startswith("internal.") and not config.is_set(name):
            continue
        origins = []
        if config.is_set(name):
            origins.append(Origin(name, row.show(row.read(config.given[name].strip())), source))
        if row.inherits is not None:
            inherited = BrokerConfig.SETTINGS[row.inherits]
            origins += _origins(inherited, layers, automatic.get(name, row.default))
        in_its_unit = origins and origins[0].name == name
        value = origins[0].value if in_its_unit else row.show(config.value(name))
        yield _entry(name, row, value, origins)


def _synonym(name: str, row: Setting[Any], config: BrokerConfig, layers: Layers) -> Entry:
    unit = row.synonyms[name]
    origins = _given(name, layers)
    if unit == 1:
        origins = origins or _origins(row, layers, row.default)
        return _entry(name, row, row.show(config.value(name)), origins, read_only=True)
    if unit == max(row.synonyms.values()):  # Kafka keeps its default in the coarsest unit
        origins.append(Origin(name, str(row.default // unit), Source.DEFAULT))
    value = origins[0].value if origins else None
    return Entry(name, value, origins, Kind.INT, read_only=True)


def _given(name: str, layers: Layers) -> list[Origin]:
    return [
        Origin(name, given[name].strip(), source)
        for source, given in layers.items()
        if name in given
    ]


def _origins(row: Setting[Any], layers: Layers, default: object) -> list[Origin]:
    given = [origin for name in (row.name, *row.synonyms) for origin in _given(name, layers)]
    return [*given, Origin(row.name, row.show(default), Source.DEFAULT)]


def _entry(
    name: str, row: Setting[Any], value: str | None, origins: list[Origin], read_only: bool = False
) -> Entry:
    if row.kind is Kind.PASSWORD:
        value, origins = None, [origin._replace(value=None) for origin in origins]
    return Entry(
        name, value, origins, row.kind, read_only, f"Takes {row.takes}. {row.note}".strip()
    )
