"""The settings that `connect` takes for TLS and SASL, under the names that other clients use."""

import os
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from tinybroker.config.client import ClientConfig
from tinybroker.config.jaas import write_jaas
from tinybroker.errors import ArgumentError

KINDS = ("kafka-python", "confluent-kafka", "aiokafka", "faststream", "java", "spark")

_FASTSTREAM_CLASSES = {
    None: "BaseSecurity",
    "PLAIN": "SASLPlaintext",
    "SCRAM-SHA-256": "SASLScram256",
    "SCRAM-SHA-512": "SASLScram512",
}


def settings_for(kind: str, bootstrap: str, security: Mapping[str, object]) -> dict[str, Any]:
    """The settings with which a client of one of the `KINDS` reaches a cluster."""
    if kind not in KINDS:
        raise ArgumentError(f"there is no kind of client {kind!r}, only {', '.join(KINDS)}")
    config = ClientConfig.parse(security)
    if kind in ("kafka-python", "aiokafka"):
        return {"bootstrap_servers": bootstrap.split(","), **_python(config)}
    if kind == "faststream":
        return {"bootstrap_servers": bootstrap.split(","), **_faststream(config)}
    secured = _librdkafka(config) if kind == "confluent-kafka" else _java(config)
    prefix = "kafka." if kind == "spark" else ""
    return {prefix + k: v for k, v in {"bootstrap.servers": bootstrap, **secured}.items()}


def _python(config: ClientConfig) -> dict[str, Any]:
    protocol = config.security_protocol
    settings: dict[str, Any] = {} if protocol == "PLAINTEXT" else {"security_protocol": protocol}
    if "SSL" in protocol:
        from tinybroker.rpc.tls import client_context

        settings["ssl_context"] = client_context(config)
    if "SASL" in protocol and config.login:
        settings["sasl_mechanism"] = config.sasl_mechanism
        settings["sasl_plain_username"], settings["sasl_plain_password"] = config.login
    return settings


def _faststream(config: ClientConfig) -> dict[str, Any]:
    settings = _python(config)
    if not settings:
        return {}
    try:
        classes = import_module("faststream.security")
    except ImportError:
        raise ArgumentError("FastStream's security settings need the package faststream") from None
    kind = getattr(classes, _FASTSTREAM_CLASSES[settings.get("sasl_mechanism")])
    login = config.login if "sasl_mechanism" in settings and config.login else ()
    context = settings.get("ssl_context")
    return {"security": kind(*login, ssl_context=context, use_ssl=context is not None)}


def _java_stores(config: ClientConfig) -> dict[str, str]:
    """A file that cannot be read here is left to the client, which may run on another machine."""
    from tinybroker.rpc.tls import java_stores

    paths = filter(None, (config.ssl_keystore_location, config.ssl_truststore_location))
    return java_stores(config) if all(map(os.path.exists, paths)) else {}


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
        stores = _java_stores(config)
        if pem := stores.get("truststore"):
            settings |= {"ssl.ca.location": None, "ssl.ca.pem": pem}
        if pem := stores.get("keystore"):
            key, begin, chain = pem.partition("-----BEGIN CERTIFICATE")
            settings |= {"ssl.key.location": None, "ssl.key.pem": key, "ssl.key.password": None}
            settings |= {"ssl.certificate.location": None, "ssl.certificate.pem": begin + chain}
        if config.ssl_endpoint_identification_algorithm != "https":
            settings["ssl.endpoint.identification.algorithm"] = "none"
    if "SASL" in protocol and config.login:
        settings["sasl.mechanism"] = config.sasl_mechanism
        settings["sasl.username"], settings["sasl.password"] = config.login
    return {name: value for name, value in settings.items() if value is not None}


def _java(config: ClientConfig) -> dict[str, str]:
    settings = {name: text for name, text in config.given.items() if not name.startswith("sasl.")}
    types = {"keystore": config.ssl_keystore_type, "truststore": config.ssl_truststore_type}
    for store, kind in types.items():  # Java's default type differs from ours, and reads PKCS12 too
        if any(name.startswith(f"ssl.{store}.") for name in settings):
            is_binary = kind == "PEM" and store in _java_stores(config)
            settings[f"ssl.{store}.type"] = "JKS" if is_binary else kind
    if config.ssl_endpoint_identification_algorithm != "https":
        settings["ssl.endpoint.identification.algorithm"] = ""
    if "SASL" in config.security_protocol and config.login:
        options = dict(zip(("username", "password"), config.login, strict=True))
        settings["sasl.mechanism"] = config.sasl_mechanism
        settings["sasl.jaas.config"] = write_jaas(config.sasl_mechanism, options)
    return settings
