"""The ways in which Kafka's images are given users and passwords, other than by a setting."""

import re

from tinybroker.cli.container.variables import Settings
from tinybroker.config.jaas import write_jaas
from tinybroker.config.properties import read_text
from tinybroker.config.setting import ConfigError

_JAAS = "sasl.jaas.config"
_FILE_OPTION = re.compile(r"""-Djava\.security\.auth\.login\.config==?("[^"]+"|'[^']+'|[^\s"']+)""")
_STRING = r'"(?:[^"\\]|\\.)*"'
_STRING_OR_COMMENT = re.compile(rf"({_STRING})|//[^\r\n]*|/\*.*?\*/", re.DOTALL)
_SECTION = re.compile(rf'\s*([\w.-]+)\s*\{{((?:{_STRING}|[^"}}])*)\}}\s*;?\s*')


def gather_credentials(settings: Settings) -> None:
    """Turn them into `sasl.jaas.config`. As in Kafka, a setting that was given prevails."""
    if option := _FILE_OPTION.search(settings.get("opts")):
        settings.set("opts", _FILE_OPTION.sub("", settings.get("opts")).strip())
        path = option[1].strip("\"'")
        for name, text in _server_sections(path).items():
            _offer(settings, name, text, f"KAFKA_OPTS ({path})")
        if not settings.get("opts"):
            settings.take("opts")
    clients = _users(settings, "client.users", "client.passwords")
    brokers = _users(settings, "inter.broker.user", "inter.broker.password")
    controllers = _users(settings, "controller.user", "controller.password")
    if clients or brokers:
        origin = settings.origin("client.users" if clients else "inter.broker.user")
        _offer(settings, _JAAS, _module(brokers, clients), origin)
    if controllers:
        for listener in settings.parsed("controller.listener.names"):
            name = f"listener.name.{listener.lower()}.{_JAAS}"
            _offer(settings, name, _module(controllers, {}), settings.origin("controller.user"))


def _offer(settings: Settings, name: str, text: str, origin: str) -> None:
    if not settings.get(name):
        settings.set(name, text, origin)


def _server_sections(path: str) -> dict[str, str]:
    """By the setting that each stands for. The other sections are for clients and ZooKeeper."""
    try:
        text = _STRING_OR_COMMENT.sub(lambda match: match[1] or " ", read_text(path)).strip()
    except ConfigError as error:
        raise ConfigError(f"KAFKA_OPTS: {error}") from None
    sections, position = {}, 0
    while position < len(text):
        match = _SECTION.match(text, position)
        if match is None:
            raise ConfigError(
                f"KAFKA_OPTS: {path!r} is not a JAAS file, of NAME {{ ... }}; entries"
            )
        listener, _, kind = match[1].rpartition(".")
        if kind == "KafkaServer":
            sections[f"listener.name.{listener.lower()}.{_JAAS}" if listener else _JAAS] = match[2]
        position = match.end()
    return sections


def _users(settings: Settings, names_setting: str, passwords_setting: str) -> dict[str, str]:
    texts = settings.take(names_setting), settings.take(passwords_setting)
    several = names_setting.endswith("s")
    names, passwords = (re.split("[,;]", text) if several else [text] for text in texts)
    if not any(texts):
        return {}
    if len(names) != len(passwords) or not all((*names, *passwords)):
        variables = (
            f"KAFKA_{each.upper().replace('.', '_')}" for each in (names_setting, passwords_setting)
        )
        raise ConfigError(f"{' and '.join(variables)} must give each user one password")
    return dict(zip(map(str.strip, names), passwords, strict=True))


def _module(login: dict[str, str], users: dict[str, str]) -> str:
    options = {f"user_{name}": password for name, password in users.items()}
    for name, password in login.items():
        options |= {"username": name, "password": password}
    return write_jaas("PLAIN", options)
