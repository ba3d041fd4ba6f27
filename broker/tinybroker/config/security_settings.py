"""The settings of TLS and SASL that nodes and clients have in common."""

import re
from typing import Any

from tinybroker.config.setting import ConfigType, Setting, choice, split, string

MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
MISSING_MECHANISMS = ("GSSAPI", "OAUTHBEARER")
LISTENER_PREFIX = "listener.name."

_PROTOCOLS = ("TLSv1.2", "TLSv1.3")
_RETIRED_PROTOCOLS = ("TLSv1", "TLSv1.1", "SSLv2Hello", "SSLv3")

_PREFIXED = (
    r"listener\.name\.(?P<listener>[\w-]+)\."
    r"(?:(?P<mechanism>plain|scram-sha-256|scram-sha-512)\.(?=sasl\.jaas\.config$))?"
    r"(?P<setting>ssl\..*|sasl\.(?:jaas\.config|enabled\.mechanisms|server\.max\.receive\.size))"
)


def split_prefix(name: str) -> tuple[str, str, str] | None:
    """The listener, the mechanism (or "") and the setting in `listener.name.NAME.SETTING`."""
    match = re.fullmatch(_PREFIXED, name) if name.startswith(LISTENER_PREFIX) else None
    if match is None:
        return None
    return match["listener"].upper(), (match["mechanism"] or "").upper(), match["setting"]


def secret(note: str = "") -> Setting[str | None]:
    return Setting(ConfigType.PASSWORD, None, lambda text: text or None, "text", note=note)


def jaas(note: str = "") -> Setting[Any]:
    def read(text: str) -> object:
        from tinybroker.config.jaas import read_jaas

        return read_jaas(text)

    return Setting(ConfigType.PASSWORD, (), read, "JAAS login modules", note=note)


def _store_type() -> Setting[str]:
    return choice(
        "PEM", "JKS", "PKCS12", read=str.upper, note="A file is read as what its content shows."
    )


def _protocols(text: str) -> tuple[str, ...]:
    return tuple(name for name in split(text) if name not in _RETIRED_PROTOCOLS)


class TlsSettings:
    """TLS"""

    ssl_keystore_type = _store_type()
    ssl_keystore_location = string(note="One file with the private key and the certificate chain.")
    ssl_keystore_password = secret("Of a JKS or PKCS12 store.")
    ssl_keystore_key = secret("The private key as text, in place of a file.")
    ssl_keystore_certificate_chain = secret("The chain that goes with `ssl.keystore.key`.")
    ssl_key_password = secret()
    ssl_truststore_type = _store_type()
    ssl_truststore_location = string(note="Unless set, servers are checked by the system's CAs.")
    ssl_truststore_password = secret("Of a JKS or PKCS12 store.")
    ssl_truststore_certificates = secret("The trusted certificates as text, in place of a file.")
    ssl_enabled_protocols = Setting[tuple[str, ...]](
        ConfigType.LIST,
        _PROTOCOLS,
        _protocols,
        f"a non-empty list of {', '.join(_PROTOCOLS)}",
        lambda names: bool(names) and all(name in _PROTOCOLS for name in names),
        note="Older versions may be listed too, and stay off.",
    )
    ssl_endpoint_identification_algorithm = choice(
        "https", "", "none", read=str.lower, note="Empty or `none` skips the check of host names."
    )
