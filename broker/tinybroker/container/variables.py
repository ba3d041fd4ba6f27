"""From the variables and files of Kafka's images to settings, and where each one came from."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from tinybroker.config.broker import BrokerConfig
from tinybroker.config.properties import parse_value, read_properties, read_text
from tinybroker.config.security_settings import LISTENER_PREFIX
from tinybroker.config.setting import ConfigError, ConfigType

BITNAMI_FOLDERS = ("/bitnami/kafka/config", "/opt/bitnami/kafka/config")
PROPERTIES_FILES = (
    "/mnt/shared/config/server.properties",
    "/etc/kafka/server.properties",
    "/opt/kafka/config/server.properties",
    "/bitnami/kafka/config/server.properties",
    "/opt/bitnami/kafka/config/server.properties",
)

_ALIASES = {"CLUSTER_ID": "cluster.id", "KAFKA_KRAFT_CLUSTER_ID": "cluster.id"}
# Kubernetes gives every pod these for each service whose name begins as a variable's does.
SERVICE_LINK = re.compile(r"\w+_(SERVICE_(HOST|PORT\w*)|PORT_\d+_(TCP|UDP)\w*)")
# What Bitnami's script reads itself. Like a setting, each can be in the file that NAME_FILE names.
_BITNAMI_VARIABLE = re.compile(
    r"(inter\.broker|controller)\.(user|password)|client\.(users|passwords)|certificate\.password"
    r"|tls\.(type|truststore\.file|client\.auth)|opts|kraft\.cluster\.id|initial\.controllers"
    r"|mounted\.conf\.dir"
)
# By this, `listener.name.out.ssl.client.auth` is for OUT even where there is an OUT_SSL.
_AFTER_A_LISTENER = r"([\w-]+\.)?(ssl|sasl|max|num|connections|principal\.builder)\."
_HOST_NAME_CHECK = "ssl.endpoint.identification.algorithm"


class ContainerSettings:
    """Settings as text, by Kafka's names, each with its origin. `notes` are warnings to print."""

    def __init__(self) -> None:
        self.values: dict[str, str] = {}
        self.origins: dict[str, str] = {}
        self.ignored: list[str] = []
        self.notes: list[str] = []
        self.bitnami_folders: tuple[str, ...] = BITNAMI_FOLDERS

    def set(self, name: str, text: str, origin: str | None = None) -> None:
        self.values[name] = text
        if origin is not None:
            self.origins[name] = origin

    def set_default(self, name: str, text: str, origin: str) -> None:
        if text and not self.get(name):
            self.set(name, text, origin)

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

    def with_origins(self, message: str) -> str:
        """A message about settings, led by the variables or files that they came from."""
        words = [word.rstrip(".") for word in re.findall(r"[\w.-]+", message)]
        if "listener" in words:
            words += ["listeners", "listener.security.protocol.map"]
        origins = dict.fromkeys(self.origins[word] for word in words if word in self.origins)
        named = [origin for origin in origins if origin not in message]
        return f"{', '.join(named)}: {message}" if named else message

    def ignore(self, name: str) -> None:
        self.take(name)
        self.ignored.append(self.label(name))

    def label(self, name: str) -> str:
        origin = self.origin(name)
        return f"{name} in {origin}" if origin.startswith("/") else origin

    def listener_names(self) -> list[str]:
        """This node's listeners, and those of other nodes that its settings speak of."""
        own = dict(self.parsed("listeners"))
        others = self.parsed("listener.security.protocol.map")
        return [*dict.fromkeys((*own, *self.parsed("controller.listener.names"), *others))]

    def uses(self, family: str) -> bool:
        """Whether a listener that this node has or dials uses "SSL", or "SASL"."""
        names = [*dict(self.parsed("listeners")), *self.parsed("controller.listener.names")]
        names += map(self.parsed, ("inter.broker.listener.name", "security.inter.broker.protocol"))
        protocols = self.parsed("listener.security.protocol.map")
        return any(family in protocols.get(name, "") for name in names)

    def bitnami_file(self, name: str) -> str | None:
        paths = (os.path.join(folder, name) for folder in self.bitnami_folders)
        return next(filter(os.path.isfile, paths), None)


def setting_name(variable: str) -> str:
    spelt = variable.removeprefix("KAFKA_").removeprefix("CFG_").lower()
    return re.sub(r"_{1,3}", lambda run: "._-"[len(run[0]) - 1], spelt)


def read_settings(environ: Mapping[str, str], files: Iterable[str]) -> ContainerSettings:
    """Variables override files, and Bitnami's `KAFKA_CFG_` the rest."""
    settings = ContainerSettings()
    for path in files:
        for name, text in read_properties(path).items():
            settings.set(name, text, path)
    for variable in sorted(environ, key=lambda each: (each.startswith("KAFKA_CFG_"), each)):
        if SERVICE_LINK.fullmatch(variable) or environ[variable].startswith("tcp://"):
            continue
        if variable in _ALIASES or variable.startswith("KAFKA_"):
            _read_variable(settings, variable, environ[variable])
    settings.take("bootstrap.servers")  # for the commands that are run in the container
    if folder := settings.take("mounted.conf.dir"):
        settings.bitnami_folders = (folder, *BITNAMI_FOLDERS)
    for name, text in settings.values.items():
        if (row := BrokerConfig.SETTINGS.get(name)) and row.kind is ConfigType.LIST:
            settings.values[name] = text.rstrip(", ")  # as Kafka 3 allowed
    return settings


def _read_variable(settings: ContainerSettings, variable: str, text: str) -> None:
    """NAME_FILE comes after NAME, and so prevails."""
    spelt = variable
    stem = setting_name(variable.removesuffix("_FILE"))
    is_known = _BITNAMI_VARIABLE.fullmatch(stem) or ("_CFG_" in variable and _is_setting(stem))
    if variable.endswith("_FILE") and is_known and text.strip():
        spelt, text = variable.removesuffix("_FILE"), read_secret(variable, text.strip())
    name = _ALIASES.get(spelt) or setting_name(spelt)
    value = read_value(variable, name, text) if _is_setting(name) else text.strip() or None
    if value is not None:
        settings.set(name, value, variable)


def _is_setting(name: str) -> bool:
    return name in BrokerConfig.SETTINGS or name.startswith(LISTENER_PREFIX)


def read_value(variable: str, name: str, text: str) -> str | None:
    """The images copy a variable into a properties file, so its escapes count.

    An empty one is not set, unless it is how the check of host names is turned off.
    """
    text = text.strip()
    if name.endswith(_HOST_NAME_CHECK):
        return text.strip("\"' ")
    try:
        return parse_value(text) or None
    except ValueError as error:
        raise ConfigError(f"{variable}: {error}") from None


def read_secret(variable: str, path: str) -> str:
    """A file's text as a shell substitutes it, without the line breaks at its end."""
    try:
        return read_text(path).rstrip("\r\n")
    except ConfigError as error:
        raise ConfigError(f"{variable}: {error}") from None


def respell_listener_settings(settings: ContainerSettings) -> None:
    """Put back the `_` and `-` of a listener or a mechanism, where a variable made dots of them."""
    listeners = sorted(map(str.lower, settings.listener_names()), key=len, reverse=True)
    for name in list(settings.values):
        spelt = re.sub(r"\.scram[._]sha[._](256|512)\.", r".scram-sha-\1.", name)
        for listener in listeners:
            dotted = re.sub("[_-]", "[._-]", listener)
            if re.fullmatch(rf"tls\.{dotted}\.client\.auth", spelt):
                spelt = f"tls.{listener}.client.auth"
            elif match := re.match(rf"listener\.name\.{dotted}\.(?={_AFTER_A_LISTENER})", spelt):
                spelt = f"{LISTENER_PREFIX}{listener}.{spelt[match.end() :]}"
                break
        if spelt != name:
            settings.set(spelt, settings.take(name), settings.origin(name))


def mounted_files() -> list[str]:
    folder = os.environ.get("KAFKA_MOUNTED_CONF_DIR")
    paths = [*PROPERTIES_FILES, *([f"{folder}/server.properties"] if folder else [])]
    return [path for path in paths if os.path.exists(path)]
