"""The settings that `connect` takes for TLS and SASL, as other clients spell them."""

from collections.abc import Mapping
from typing import Any

from tinybroker.client.errors import ArgumentError
from tinybroker.config.client import ClientConfig
from tinybroker.config.jaas import write_jaas

KINDS = ("kafka-python", "confluent-kafka", "aiokafka", "java", "spark")


def settings_for(kind: str, bootstrap: str, security: Mapping[str, object]) -> dict[str, Any]:
    if kind not in KINDS:
        raise ArgumentError(f"there is no kind of client {kind!r}, only {', '.join(KINDS)}")
    config = ClientConfig.parse(security)
    if kind in ("kafka-python", "aiokafka"):
        return {"bootstrap_servers": bootstrap.split(","), **_python(config)}
    secured = _librdkafka(config) if kind == "confluent-kafka" else _java(config)
    prefix = "kafka." if kind == "spark" else ""
    return {prefix + k: v for k, v in {"bootstrap.servers": bootstrap, **secured}.items()}


def _python(config: ClientConfig) -> dict[str, Any]:
    protocol = config.security_protocol
    settings: dict[str, Any] = {} if protocol == "PLAINTEXT" else {"security_protocol": protocol}
    if "SSL" in protocol:
        from tinybroker.client.tls import client_context

        settings["ssl_context"] = client_context(config)
    if "SASL" in protocol and config.login:
        settings["sasl_mechanism"] = config.sasl_mechanism
        settings["sasl_plain_username"], settings["sasl_plain_password"] = config.login
    return settings


def _librdkafka(config: ClientConfig) -> dict[str, str]:
    protocol = config.security_protocol
    settings: dict[str, str | None] = {}
    if protocol != "PLAINTEXT":
        settings["security.protocol"] = protocol
    if "SSL" in protocol:
        settings |= {
            "ssl.ca.location": config.ssl_truststore_location,
            "ssl.ca.pem": config.ssl_truststore_certificates,
            "ssl.certificate.location": config.ssl_keystore_location,
            "ssl.certificate.pem": config.ssl_keystore_certificate_chain,
            "ssl.key.location": config.ssl_keystore_location,
            "ssl.key.pem": config.ssl_keystore_key,
            "ssl.key.password": config.ssl_key_password,
        }
        if config.ssl_endpoint_identification_algorithm != "https":
            settings["ssl.endpoint.identification.algorithm"] = "none"
    if "SASL" in protocol and config.login:
        settings["sasl.mechanism"] = config.sasl_mechanism
        settings["sasl.username"], settings["sasl.password"] = config.login
    return {name: value for name, value in settings.items() if value is not None}


def _java(config: ClientConfig) -> dict[str, str]:
    settings = {name: text for name, text in config.given.items() if not name.startswith("sasl.")}
    types = {
        "ssl.keystore.": config.ssl_keystore_type,
        "ssl.truststore.": config.ssl_truststore_type,
    }
    for store, kind in types.items():  # Java's default is another
        if any(name.startswith(store) for name in settings):
            settings[f"{store}type"] = kind
    if config.ssl_endpoint_identification_algorithm != "https":
        settings["ssl.endpoint.identification.algorithm"] = ""
    if "SASL" in config.security_protocol and config.login:
        options = dict(zip(("username", "password"), config.login, strict=True))
        settings["sasl.mechanism"] = config.sasl_mechanism
        settings["sasl.jaas.config"] = write_jaas(config.sasl_mechanism, options)
    return settings
