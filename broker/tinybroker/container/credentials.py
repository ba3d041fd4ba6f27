"""The ways in which Kafka's images are given users and passwords, other than by a setting."""

import re
from collections.abc import Iterator, Mapping

from tinybroker.config.jaas import users_of, write_jaas
from tinybroker.config.properties import read_text
from tinybroker.config.setting import ConfigError
from tinybroker.container.variables import ContainerSettings

_JAAS = "sasl.jaas.config"
_FILE_OPTION = re.compile(r"""-Djava\.security\.auth\.login\.config==?("[^"]+"|'[^']+'|[^\s"']+)""")
_STRING = r'"(?:[^"\\]|\\.)*"'
_STRING_OR_COMMENT = re.compile(rf"({_STRING})|//[^\r\n]*|/\*.*?\*/", re.DOTALL)
_SECTION = re.compile(rf'\s*([\w.-]+)\s*\{{((?:{_STRING}|[^"}}])*)\}}\s*;?\s*')


def gather_credentials(settings: ContainerSettings) -> None:
    """Turn them into `sasl.jaas.config`. As in Kafka, a setting that was given prevails."""
    is_given = bool(settings.get(_JAAS))
    clients = _users(settings, "client.users", "client.passwords", "user")
    brokers = _users(settings, "inter.broker.user", "inter.broker.password", "user")
    controllers = _users(settings, "controller.user", "controller.password", "controller_user")
    if settings.uses("SASL"):
        for name, text, origin in _server_sections(settings):
            settings.set_default(name, text, origin)
    if (clients or brokers) and not is_given:
        # After a file's modules, whose login and passwords prevail.
        known = users_of(settings.parsed(_JAAS))
        further = {name: word for name, word in clients.items() if name not in known}
        origin = settings.origin("client.passwords" if clients else "inter.broker.password")
        origin = settings.origins.get(_JAAS, origin)
        settings.set(_JAAS, f"{settings.get(_JAAS)}\n{_module(brokers, further)}", origin)
    if controllers:
        for listener in settings.parsed("controller.listener.names"):
            name = f"listener.name.{listener.lower()}.{_JAAS}"
            origin = settings.origin("controller.password")
            settings.set_default(name, _module(controllers, {}), origin)
    _offer_controllers_mechanism(settings)


def client_login(security: Mapping[str, str], java_options: str) -> dict[str, str]:
    """A client's settings, with the login of the JAAS file if it needs one and has none."""
    needs = "SASL" in security.get("security.protocol", "").upper()
    if (
        needs
        and not {_JAAS, "sasl.username"} & security.keys()
        and (path := _jaas_path(java_options))
    ):
        return {**security, _JAAS: _jaas_sections(path).get("KafkaClient", "")}
    return dict(security)


def _offer_controllers_mechanism(settings: ContainerSettings) -> None:
    """In Bitnami's image it is all that their listeners offer, whatever clients are offered."""
    chosen = "sasl.mechanism.controller.protocol"
    if settings.origin(chosen).startswith("KAFKA_CFG_"):
        protocols = settings.parsed("listener.security.protocol.map")
        for listener in settings.parsed("controller.listener.names"):
            if "SASL" in protocols.get(listener, ""):
                name = f"listener.name.{listener.lower()}.sasl.enabled.mechanisms"
                settings.set_default(name, settings.get(chosen), settings.origin(chosen))


def _jaas_path(java_options: str) -> str | None:
    option = _FILE_OPTION.search(java_options)
    return option[1].strip("\"'") if option else None


def _jaas_sections(path: str) -> dict[str, str]:
    """The login modules of a JAAS file, by the name of their section."""
    text = _STRING_OR_COMMENT.sub(lambda match: match[1] or " ", read_text(path)).strip()
    sections, position = {}, 0
    while position < len(text):
        match = _SECTION.match(text, position)
        if match is None:
            raise ConfigError(f"{path!r} is not a JAAS file, of NAME {{ ... }}; entries")
        sections[match[1]] = match[2]
        position = match.end()
    return sections


def _server_sections(settings: ContainerSettings) -> Iterator[tuple[str, str, str]]:
    """Each as a setting, its text and its origin. The others are for clients and ZooKeeper."""
    path = origin = settings.bitnami_file("kafka_jaas.conf")
    for options in ("jmx.opts", "opts"):
        if named := _jaas_path(settings.get(options)):
            path, origin = named, f"{settings.origin(options)} ({named})"
            settings.set(options, _FILE_OPTION.sub("", settings.get(options)).strip())
            if not settings.get(options):
                settings.take(options)
    if path is None or origin is None:
        return
    try:
        sections = _jaas_sections(path)
    except ConfigError as error:
        raise ConfigError(f"{origin.partition(' (')[0]}: {error}") from None
    for section, text in sections.items():
        listener, _, kind = section.rpartition(".")
        if kind == "KafkaServer":
            yield f"listener.name.{listener.lower()}.{_JAAS}" if listener else _JAAS, text, origin


def _users(
    settings: ContainerSettings, names_setting: str, passwords_setting: str, default_name: str
) -> dict[str, str]:
    """As in Bitnami's image, a name has a default. Unlike there, a password has none."""
    texts = [settings.take(names_setting), settings.take(passwords_setting)]
    if not any(texts):
        return {}
    if not settings.uses("SASL"):
        given = settings.label(names_setting if texts[0] else passwords_setting)
        settings.notes.append(f"Ignoring {given}, since no listener uses SASL")
        return {}
    texts[0] = texts[0] or default_name
    several = names_setting.endswith("s")
    names, passwords = (re.split("[,;]", text) if several else [text] for text in texts)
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
