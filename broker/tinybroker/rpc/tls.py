"""TLS contexts from Kafka's settings. Failures are `ConfigError`s that quote no secret."""

import base64
import os
import re
import ssl
import tempfile
from collections.abc import Callable

from tinybroker.config.security_settings import TlsSettings
from tinybroker.config.setting import ConfigError
from tinybroker.rpc.key_stores import is_key_store, read_key_store

_MAX_FILE_BYTES = 4 << 20
_BLOCK = re.compile(r"-----BEGIN ([A-Z0-9 ]+)-----((?:(?!-----).)*)-----END \1-----", re.DOTALL)
_VERSIONS = {"TLSv1.2": ssl.TLSVersion.TLSv1_2, "TLSv1.3": ssl.TLSVersion.TLSv1_3}


def server_context(settings: TlsSettings, client_auth: str) -> ssl.SSLContext:
    context = _context(ssl.PROTOCOL_TLS_SERVER, settings)
    context.options |= ssl.OP_NO_RENEGOTIATION
    if not _load_identity(context, settings):
        raise ConfigError("TLS needs ssl.keystore.location: a file with a key and a certificate")
    if client_auth != "none":
        context.verify_mode = ssl.CERT_REQUIRED if client_auth == "required" else ssl.CERT_OPTIONAL
        # The system's authorities would let in the holder of any public certificate.
        if not _load_trust(context, settings):
            raise ConfigError(f"ssl.client.auth={client_auth} needs ssl.truststore.location")
    return context


def client_context(settings: TlsSettings) -> ssl.SSLContext:
    context = _context(ssl.PROTOCOL_TLS_CLIENT, settings)
    context.check_hostname = settings.ssl_endpoint_identification_algorithm == "https"
    _load_identity(context, settings)
    if not _load_trust(context, settings):
        context.load_default_certs()
    return context


def own_certificate(settings: TlsSettings) -> bytes:
    """In DER. Only for settings from which a server's context has been made."""
    _, text = _identity(settings)
    return base64.b64decode(
        next(body for label, body in _BLOCK.findall(text) if label == "CERTIFICATE")
    )


def java_stores(settings: TlsSettings) -> dict[str, str]:
    """Those of "keystore" and "truststore" that are JKS or PKCS12 files, each as PEM."""
    stores = (
        ("keystore", settings.ssl_keystore_location, _identity),
        ("truststore", settings.ssl_truststore_location, _trust),
    )
    return {
        name: read(settings)[1]
        for name, path, read in stores
        if path and is_key_store(_read(f"ssl.{name}.location {path!r}", path))
    }


def _context(protocol: int, settings: TlsSettings) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    versions = [_VERSIONS[name] for name in settings.ssl_enabled_protocols]
    context.minimum_version, context.maximum_version = min(versions), max(versions)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # as Java, trust whatever is listed
    return context


def _identity(settings: TlsSettings) -> tuple[str, str]:
    """Where the key and its chain come from, and their text."""
    texts = [settings.ssl_keystore_key, settings.ssl_keystore_certificate_chain]
    password = settings.ssl_keystore_password
    key_password = settings.ssl_key_password or password or ""
    return _source(
        "ssl.keystore.location",
        settings.ssl_keystore_location,
        "ssl.keystore.key",
        "\n".join(filter(None, texts)),
        lambda data: read_key_store(data, password, key_password).identity,
    )


def _trust(settings: TlsSettings) -> tuple[str, str]:
    return _source(
        "ssl.truststore.location",
        settings.ssl_truststore_location,
        "ssl.truststore.certificates",
        settings.ssl_truststore_certificates,
        lambda data: read_key_store(data, settings.ssl_truststore_password, None).trusted,
    )


def _load_identity(context: ssl.SSLContext, settings: TlsSettings) -> bool:
    source, text = _identity(settings)
    if not source:
        return False
    for label, what in (("PRIVATE KEY", "private key"), ("CERTIFICATE", "certificate")):
        if f"{label}-----" not in text:
            raise ConfigError(f"{source} has no {what}: both the key and its chain are needed")
    # OpenSSL reads keys from files only. This one is in a private folder, and gone at once.
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "identity.pem")
        with open(path, "w", encoding="ascii", errors="replace") as file:
            file.write(text)
        try:
            context.load_cert_chain(path, password=settings.ssl_key_password or "")
        except (ssl.SSLError, ValueError) as error:
            reason = getattr(error, "reason", None)
            if reason == "KEY_VALUES_MISMATCH":
                cause = "the key does not belong to the first certificate"
            elif "ENCRYPTED" in text:
                cause = "the key is encrypted, and ssl.key.password does not open it"
            else:
                cause = reason or "the key or a certificate is damaged"
            raise ConfigError(f"Cannot use {source}: {cause}") from None
    return True


def _load_trust(context: ssl.SSLContext, settings: TlsSettings) -> bool:
    source, text = _trust(settings)
    if not source:
        return False
    try:
        context.load_verify_locations(cadata=text)
    except (ssl.SSLError, ValueError, TypeError):
        raise ConfigError(f"Cannot use {source}: it has no certificate, or a damaged one") from None
    return True


def _source(
    file_setting: str,
    path: str | None,
    setting: str,
    text: str | None,
    from_store: Callable[[bytes], str],
) -> tuple[str, str]:
    if path and text:
        raise ConfigError(f"{file_setting} and {setting} cannot both be set")
    if not path:
        return (setting, _tidy(text)) if text else ("", "")
    source = f"{file_setting} {path!r}"
    data = _read(source, path)
    if not is_key_store(data):
        return source, _tidy(data.replace(b"\0", b"").decode("ascii", "ignore"))  # so UTF-16 too
    try:
        return source, from_store(data)
    except ValueError as error:
        raise ConfigError(f"Cannot use {source}: {error}") from None


def _read(source: str, path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(_MAX_FILE_BYTES)
    except OSError as error:
        raise ConfigError(f"Cannot read {source}: {error.strerror}") from None


def _tidy(text: str) -> str:
    """Only the PEM blocks, with their lines restored: a properties file joins them into one."""
    blocks = []
    for label, body in _BLOCK.findall(text):
        if ":" in body:  # OpenSSL's older encryption, whose headers need their lines as they are
            lines = body.strip().splitlines()
        else:
            lines = re.findall(".{1,64}", "".join(body.split()))
        blocks += [f"-----BEGIN {label}-----", *lines, f"-----END {label}-----"]
    return "".join(f"{line}\n" for line in blocks)
