"""What the variables of Confluent's schema registry image ask for."""

import re
import ssl
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

from tinybroker.client.session import parse_addresses
from tinybroker.config.address import Address
from tinybroker.config.client import ClientConfig
from tinybroker.config.setting import ConfigError, choice, quote
from tinybroker.container.credentials import client_login
from tinybroker.container.variables import SERVICE_LINK, ContainerSettings, read_value, setting_name
from tinybroker.rpc import tls

PREFIX = "SCHEMA_REGISTRY_"
_STORE = "kafkastore."
_CLIENT_AUTH = choice("none", "requested", "required", read=str.lower)
_LEVELS = ("BACKWARD", "FORWARD", "FULL")
_LEVEL = choice(*_LEVELS, *(f"{each}_TRANSITIVE" for each in _LEVELS), "NONE", read=str.upper)
# Each would keep somebody out, or weaken nothing only as long as it is honoured.
_GUARD = re.compile(
    r"authentication\.method|.*(resource\.extension|authorizer)\.class(es)?|config\.providers"
    r"|rest\.servlet\.initializor\.classes|(kafkastore\.)?ssl\.cipher\.suites|listener\.name\..*"
)


class RegistryPlan(NamedTuple):
    listeners: list[tuple[Address, ssl.SSLContext | None]]
    brokers: list[Address]
    security: ClientConfig  # towards the brokers
    host_names: list[str]  # patterns
    origins: list[str]  # of the web pages that may call
    compatibility: str | None


def read_registry_settings(environ: Mapping[str, str]) -> ContainerSettings:
    settings = ContainerSettings()
    for variable, text in sorted(environ.items()):
        is_link = SERVICE_LINK.fullmatch(variable) or text.startswith("tcp://")
        if variable.startswith(PREFIX) and not is_link:
            name = setting_name(variable.removeprefix(PREFIX))
            if (value := read_value(variable, name, text)) is not None:
                settings.set(name, value, variable)
    return settings


def make_registry_plan(settings: ContainerSettings, environ: Mapping[str, str]) -> RegistryPlan:
    """Takes what it uses out of `settings`, and lists the rest as ignored."""
    servers = settings.take(f"{_STORE}bootstrap.servers")
    if not servers:
        raise ConfigError(
            f"ZooKeeper is not used: set {PREFIX}KAFKASTORE_BOOTSTRAP_SERVERS to the brokers"
        )
    for name, text in settings.values.items():
        if _GUARD.fullmatch(name) and text.upper() != "NONE":
            raise ConfigError(
                f"{settings.label(name)} cannot be honoured, and guards the registry. For logins "
                "and ACLs, have clients ask a broker's SASL listener instead"
            )
    listeners = _listeners(settings)
    names = [settings.take("host.name"), *(address.host for address, _ in listeners)]
    names += environ.get("KAFKA_HTTP_ALLOWED_HOSTS", "").split(",")
    plan = RegistryPlan(
        listeners,
        parse_addresses(servers),
        _security(settings, servers, f"{environ.get('KAFKA_OPTS', '')} {settings.get('opts')}"),
        [name.strip() for name in names if name.strip()],
        settings.take("access.control.allow.origin").replace(",", " ").split(),
        _compatibility(settings),
    )
    for name in list(settings.values):
        settings.ignore(name)
    return plan


def _listeners(settings: ContainerSettings) -> list[tuple[Address, ssl.SSLContext | None]]:
    urls = settings.take("listeners") or f"http://0.0.0.0:{settings.take('port') or 8081}"
    found = {}
    for url in urls.replace(",", " ").split():
        try:
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or parts.port is None:
                raise ValueError
        except ValueError:
            raise ConfigError(
                f"{PREFIX}LISTENERS: {quote(url)} is not http[s]://HOST:PORT"
            ) from None
        found[Address(parts.hostname or "", parts.port)] = parts.scheme == "https"
    context = _server_context(settings) if any(found.values()) else None
    return [(address, context if secure else None) for address, secure in found.items()]


def _server_context(settings: ContainerSettings) -> ssl.SSLContext:
    older = "required" if settings.take("ssl.client.auth").lower() not in ("", "false") else "none"
    name = "ssl.client.authentication"
    client_auth = _CLIENT_AUTH.parse(settings.origin(name), settings.take(name) or older)
    own = {k: text for k, text in _take_client_settings(settings, "").items() if "ssl." in k}
    return tls.server_context(ClientConfig.parse({**own, "security.protocol": "SSL"}), client_auth)


def _security(settings: ContainerSettings, servers: str, java_options: str) -> ClientConfig:
    given = _take_client_settings(settings, _STORE)
    scheme = re.search(r"\b(SSL|SASL_PLAINTEXT|SASL_SSL)://", servers)
    given.setdefault("security.protocol", scheme[1] if scheme else "PLAINTEXT")
    security = ClientConfig.parse(client_login(given, java_options))
    if security.security_protocol == "SASL_PLAINTEXT" and security.sasl_mechanism != "PLAIN":
        raise ConfigError(
            f"{settings.origin('sasl.mechanism')} asks for SCRAM, but the password would go to the "
            "brokers by Basic authentication, in the clear. Use SASL_SSL, or set it to PLAIN to "
            "allow that. The brokers need not offer PLAIN"
        )
    return security


def _take_client_settings(settings: ContainerSettings, prefix: str) -> dict[str, str]:
    names = [name for name in ClientConfig.SETTINGS if prefix + name in settings.values]
    settings.origins |= {name: settings.origin(prefix + name) for name in names}
    return {name: settings.take(prefix + name) for name in names}


def _compatibility(settings: ContainerSettings) -> str | None:
    for name in ("schema.compatibility.level", "avro.compatibility.level"):
        if text := settings.take(name):
            return _LEVEL.parse(settings.origin(name), text)
    return None
