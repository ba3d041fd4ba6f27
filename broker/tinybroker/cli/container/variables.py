"""From the variables and files of Kafka's images to settings, and where each one came from."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from tinybroker.config.broker import BrokerConfig
from tinybroker.config.kafka_only import UNSUPPORTED, UnknownSettingError
from tinybroker.config.properties import read_properties
from tinybroker.config.setting import ConfigError
from tinybroker.config.table import suggestion

PROPERTIES_FILES = (
    "/mnt/shared/config/server.properties",
    "/etc/kafka/server.properties",
    "/opt/kafka/config/server.properties",
    "/bitnami/kafka/config/server.properties",
    "/opt/bitnami/kafka/config/server.properties",
)

_ALIASES = {"CLUSTER_ID": "cluster.id", "KAFKA_KRAFT_CLUSTER_ID": "cluster.id"}
# Kubernetes gives every pod these for each service whose name begins with "kafka".
_SERVICE_LINK = re.compile(r"KAFKA_(\w+_)?(SERVICE_(HOST|PORT\w*)|PORT_\d+_(TCP|UDP)\w*)")
_WITHOUT_COUNTERPART = (
    r"(\w+\.)*opts|(jmx|log4j|tools\.log4j|zookeeper|heap|gc|debug)(\..*)?|home|version"
    r"|enable\.kraft|kraft\.(mode|version)|client\.listener\.name|(kafka\.)?metrics?\.reporters"
    r"|confluent\.(support|metrics?|balancer|license|telemetry|reporters|cluster\.link|tier)\..*"
    r"|broker\.id\.generation\.enable|reserved\.broker\.max\.id"
    r"|controller\.quorum\.auto\.join\.enable|group\.coordinator\.rebalance\.protocols"
)
# Clients learn that these are missing, and nothing else depends on them.
_HARMLESS_FEATURES = ("share groups", "the streams group protocol", "client telemetry")
_GUARDS_ACCESS = re.compile(r"ssl|tls|sasl|jaas|secur|auth|acl|passw|user|principal|store|cert")


class Settings:
    """Text by Kafka's names. `notes` are warnings for the log."""

    def __init__(self) -> None:
        self.values: dict[str, str] = {}
        self.origins: dict[str, str] = {}
        self.ignored: list[str] = []
        self.notes: list[str] = []

    def set(self, name: str, text: str, origin: str | None = None) -> None:
        self.values[name] = text
        if origin is not None:
            self.origins[name] = origin

    def get(self, name: str) -> str:
        return self.values.get(name, "")

    def take(self, name: str) -> str:
        return self.values.pop(name, "")

    def parsed(self, name: str) -> Any:
        """One setting's value, before the whole can be checked."""
        row = BrokerConfig.SETTINGS[name]
        return row.parse(name, self.values[name]) if name in self.values else row.default

    def origin(self, name: str) -> str:
        return self.origins.get(name, name)

    def blame(self, message: str) -> str:
        """A message about settings, led by the variables or files that they came from."""
        words = [word.rstrip(".") for word in re.findall(r"[\w.-]+", message)]
        if "listener" in words:
            words += ["listeners", "listener.security.protocol.map"]
        origins = dict.fromkeys(self.origins[word] for word in words if word in self.origins)
        named = [origin for origin in origins if origin not in message]
        return f"{', '.join(named)}: {message}" if named else message

    def drop_foreign(self) -> None:
        """Leave out what can be safely ignored. Raises `ConfigError` for what cannot."""
        for name in [name for name in self.values if name not in BrokerConfig.SETTINGS]:
            if _is_harmless(name):
                del self.values[name]
                self.ignored.append(self._label(name))
            elif _is_unknown(name, self.values[name]):
                if _GUARDS_ACCESS.search(name):
                    raise ConfigError(
                        f"{self._label(name)} cannot be honoured, and looks like a security setting"
                    )
                del self.values[name]
                hint = suggestion(name, BrokerConfig.SETTINGS)
                self.notes.append(f"Ignoring {self._label(name)}, which is no setting{hint}")

    def _label(self, name: str) -> str:
        origin = self.origin(name)
        return f"{name} in {origin}" if origin.startswith("/") else origin


def setting_name(variable: str) -> str:
    spelt = variable.removeprefix("KAFKA_").removeprefix("CFG_").lower()
    return re.sub(r"_{1,3}", lambda run: "._-"[len(run[0]) - 1], spelt)


def read_settings(environ: Mapping[str, str], files: Iterable[str]) -> Settings:
    """Variables override files, and Bitnami's `KAFKA_CFG_` the rest. An empty one is not set."""
    settings = Settings()
    for path in files:
        for name, text in read_properties(path).items():
            settings.set(name, text, path)
    for variable in sorted(environ, key=lambda each: (each.startswith("KAFKA_CFG_"), each)):
        text = environ[variable].strip()
        if not text or text.startswith("tcp://") or _SERVICE_LINK.fullmatch(variable):
            continue
        if variable in _ALIASES or variable.startswith("KAFKA_"):
            settings.set(_ALIASES.get(variable) or setting_name(variable), text, variable)
    settings.take("bootstrap.servers")  # for the commands that are run in the container
    return settings


def mounted_files() -> list[str]:
    return [path for path in PROPERTIES_FILES if os.path.exists(path)]


def _is_harmless(name: str) -> bool:
    patterns = (_WITHOUT_COUNTERPART, *(UNSUPPORTED[feature] for feature in _HARMLESS_FEATURES))
    return any(re.fullmatch(pattern, name) for pattern in patterns)


def _is_unknown(name: str, text: str) -> bool:
    try:
        BrokerConfig.parse({name: text})
    except ConfigError as error:
        return isinstance(error, UnknownSettingError)
    return False
