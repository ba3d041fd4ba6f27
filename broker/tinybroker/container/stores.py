"""The ways in which Kafka's images are given certificates, other than by a setting."""

import os

from tinybroker.config.setting import ConfigError, choice
from tinybroker.container.variables import ContainerSettings, read_secret

SECRETS = "/etc/kafka/secrets"

_SECRET_FILES = {
    "ssl.keystore.credentials": "ssl.keystore.password",
    "ssl.key.credentials": "ssl.key.password",
    "ssl.truststore.credentials": "ssl.truststore.password",
    "ssl.keystore.filename": "ssl.keystore.location",
    "ssl.truststore.filename": "ssl.truststore.location",
}
_BITNAMI_TYPE = choice("JKS", "PEM", "PKCS12", read=str.upper)
_BITNAMI_VARIABLES = ("tls.type", "tls.truststore.file", "tls.client.auth", "certificate.password")
_INLINE = {"keystore": "ssl.keystore.key", "truststore": "ssl.truststore.certificates"}


def gather_stores(settings: ContainerSettings) -> None:
    """Turn them into `ssl.*` settings. Without a listener for TLS, no file is looked for."""
    per_listener = {
        f"tls.{name.lower()}.client.auth": f"listener.name.{name.lower()}.ssl.client.auth"
        for name in settings.listener_names()
    }
    if not settings.uses("SSL"):
        names = (*_SECRET_FILES, *_BITNAMI_VARIABLES, *per_listener)
        if unused := [settings.label(name) for name in names if settings.take(name)]:
            settings.notes.append(f"Ignoring {', '.join(unused)}, since no listener uses TLS")
        return
    _from_secrets(settings)
    for variable, name in per_listener.items():
        settings.set_default(name, settings.take(variable), settings.origin(variable))
    _from_bitnami(settings)


def _from_secrets(settings: ContainerSettings) -> None:
    """Apache's and Confluent's images use these only where a listener's name ends in SSL.

    There they replace a setting. Elsewhere they only fill a gap, and may name no file.
    """
    prevail = any(name.endswith("SSL") for name, _ in settings.parsed("advertised.listeners"))
    for variable, name in _SECRET_FILES.items():
        file, origin = settings.take(variable), settings.origin(variable)
        path = f"{SECRETS}/{file}"
        in_use = prevail and ("truststore" not in name or _asks_for_certificates(settings))
        if not file or (settings.get(name) and not in_use):
            continue
        if not in_use and not os.path.exists(path):
            settings.notes.append(f"Ignoring {origin}, which names no file in {SECRETS}")
        elif name.endswith("location"):
            settings.set(name, path, origin)
        else:
            settings.set(name, read_secret(origin, path), origin)


def _asks_for_certificates(settings: ContainerSettings) -> bool:
    return settings.get("ssl.client.auth").lower() in ("required", "requested")


def _from_bitnami(settings: ContainerSettings) -> None:
    """Its files have fixed names. With them, clients need certificates unless it is told not."""
    kind, trust_path, client_auth, password = map(settings.take, _BITNAMI_VARIABLES)
    kind = _BITNAMI_TYPE.parse(settings.origin("tls.type"), kind or "JKS")
    suffix = "pem" if kind == "PEM" else "jks"

    def fill(store: str, path: str | None) -> None:
        if path and not settings.get(_INLINE[store]):
            settings.set_default(f"ssl.{store}.location", path, path)

    store = settings.bitnami_file(f"certs/kafka.keystore.{suffix}")
    key = settings.bitnami_file("certs/kafka.keystore.key") if kind == "PEM" else None
    if store is None or key is None:
        fill("keystore", store)
    elif settings.get("ssl.keystore.location") in ("", store):
        settings.take("ssl.keystore.location")
        settings.set_default("ssl.keystore.key", read_secret(key, key), key)
        settings.set_default("ssl.keystore.certificate.chain", read_secret(store, store), store)
    fill("truststore", trust_path or settings.bitnami_file(f"certs/kafka.truststore.{suffix}"))
    for name in ("ssl.key.password", "ssl.keystore.password", "ssl.truststore.password"):
        settings.set_default(name, password, settings.origin("certificate.password"))
    # With a mounted server.properties, Bitnami's image sets nothing.
    by_default = store is not None and not settings.origin("listeners").startswith("/")
    client_auth = client_auth or ("required" if by_default else "")
    settings.set_default("ssl.client.auth", client_auth, "KAFKA_TLS_CLIENT_AUTH")
    has_key = any(name.endswith(("keystore.location", "keystore.key")) for name in settings.values)
    if not has_key and "tls.type" in settings.origins:
        raise ConfigError(
            f"{settings.origin('tls.type')}: there is no kafka.keystore.{suffix} in "
            f"{settings.bitnami_folders[0]}/certs"
        )
