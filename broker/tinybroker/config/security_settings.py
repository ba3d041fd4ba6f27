"""The settings of TLS, SASL and ACLs. Those of TLS are a client's too."""

import re
from typing import Any

from tinybroker.config.setting import Kind, Setting, boolean, choice, integer, string, strings

MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
STANDARD_AUTHORIZER = "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
LISTENER_PREFIX = "listener.name."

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
    return Setting(Kind.PASSWORD, None, lambda text: text or None, "text", note=note)


def jaas(note: str = "") -> Setting[Any]:
    def read(text: str) -> object:
        from tinybroker.config.jaas import read_jaas

        return read_jaas(text)

    return Setting(Kind.PASSWORD, (), read, "JAAS login modules", note=note)


def _store_type(text: str) -> str:
    if text.upper() in ("JKS", "PKCS12"):
        raise ValueError(f"only PEM is read. {HOW_TO_CONVERT}")
    return text.upper()


HOW_TO_CONVERT = (
    "Convert PKCS12 with `openssl pkcs12 -in FILE.p12 -nodes -out FILE.pem`, and JKS to PKCS12 "
    "first with `keytool -importkeystore -srckeystore FILE.jks -destkeystore FILE.p12`"
)


def _authorizer(text: str) -> str:
    if text not in ("", STANDARD_AUTHORIZER):
        raise ValueError(f"the only authorizer is {STANDARD_AUTHORIZER}")
    return text


def _principals(text: str) -> tuple[str, ...]:
    principals = tuple(filter(None, (each.strip() for each in text.split(";"))))
    if not all(":" in each for each in principals):
        raise ValueError
    return principals


class TlsSettings:
    """TLS"""

    ssl_keystore_type = choice("PEM", read=_store_type, note="Kafka's default is JKS.")
    ssl_keystore_location = string(note="One file with the private key and the certificate chain.")
    ssl_keystore_key = secret("The private key as text, in place of a file.")
    ssl_keystore_certificate_chain = secret("The chain that goes with `ssl.keystore.key`.")
    ssl_key_password = secret()
    ssl_truststore_type = choice("PEM", read=_store_type, note="Kafka's default is JKS.")
    ssl_truststore_location = string(note="Unless set, servers are checked by the system's CAs.")
    ssl_truststore_certificates = secret("The trusted certificates as text, in place of a file.")
    ssl_enabled_protocols = strings("TLSv1.2", "TLSv1.3", among=("TLSv1.2", "TLSv1.3"), empty=False)
    ssl_endpoint_identification_algorithm = choice(
        "https", "", "none", read=str.lower, note="Empty or `none` skips the check of host names."
    )


class SecuritySettings:
    """Authentication and ACLs"""

    security_inter_broker_protocol = Setting[str](
        Kind.STRING, "", str.upper, "text", note="The same as `inter.broker.listener.name`."
    )
    ssl_client_auth = choice("none", "requested", "required", read=str.lower)
    ssl_principal_mapping_rules = Setting[str](Kind.STRING, "DEFAULT", str, "a list of rules")
    sasl_enabled_mechanisms = strings(
        *MECHANISMS, among=MECHANISMS, empty=False, note="Kafka's default is GSSAPI."
    )
    sasl_jaas_config = jaas("The users, and the node's own login.")
    sasl_mechanism_inter_broker_protocol = choice(
        "", *MECHANISMS, note="By default the listener's first mechanism."
    )
    sasl_mechanism_controller_protocol = choice(
        "", *MECHANISMS, note="By default the listener's first mechanism."
    )
    sasl_server_max_receive_size = integer(
        16 * 1024, 1024, note="The largest request before authentication. Kafka's is 512 KiB."
    )
    connection_failed_authentication_delay_ms = integer(100)
    authorizer_class_name = Setting[str](
        Kind.STRING, "", _authorizer, f"`{STANDARD_AUTHORIZER}`", note="Switches ACLs on."
    )
    super_users = Setting[tuple[str, ...]](
        Kind.STRING, (), _principals, "principals such as User:admin, with `;` between them"
    )
    allow_everyone_if_no_acl_found = boolean(False)
