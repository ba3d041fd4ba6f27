"""TLS contexts from Kafka's settings. Failures are `ConfigError`s that quote no secret."""

import base64
import re
import ssl
import tempfile

from tinybroker.config.security_settings import HOW_TO_CONVERT, TlsSettings
from tinybroker.config.setting import ConfigError

_MAX_FILE_BYTES = 4 << 20
_BLOCK = re.compile(r"-----BEGIN ([A-Z0-9 ]+)-----((?:(?!-----).)*)-----END \1-----", re.DOTALL)
_JAVA_STORES = {
    b"\xfe\xed": "a JKS store",
    b"\xce\xce": "a JCEKS store",
    b"\x30\x82": "PKCS12 or DER",
}
_VERSIONS = {"TLSv1.2": ssl.TLSVersion.TLSv1_2, "TLSv1.3": ssl.TLSVersion.TLSv1_3}


def server_context(settings: TlsSettings, client_auth: str) -> ssl.SSLContext:
    context = _context(ssl.PROTOCOL_TLS_SERVER, settings)
    context.options |= ssl.OP_NO_RENEGOTIATION
    if not _load_identity(context, settings):
        raise ConfigError("TLS needs ssl.keystore.location: a PEM file with a key and certificate")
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


def _context(protocol: int, settings: TlsSettings) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    versions = [_VERSIONS[name] for name in settings.ssl_enabled_protocols]
    context.minimum_version, context.maximum_version = min(versions), max(versions)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # as Java, trust whatever is listed
    return context


def _identity(settings: TlsSettings) -> tuple[str, str]:
    """Where the key and its chain come from, and their text."""
    texts = [settings.ssl_keystore_key, settings.ssl_keystore_certificate_chain]
    inline = "\n".join(filter(None, texts))
    return _source(
        "ssl.keystore.location", settings.ssl_keystore_location, "ssl.keystore.key", inline
    )


def _load_identity(context: ssl.SSLContext, settings: TlsSettings) -> bool:
    source, text = _identity(settings)
    if not source:
        return False
    for label, what in (("PRIVATE KEY", "private key"), ("CERTIFICATE", "certificate")):
        if f"{label}-----" not in text:
            raise ConfigError(f"{source} has no {what}: both the key and its chain are needed")
    # OpenSSL reads keys from files only. This one is private to the user, and gone at once.
    with tempfile.NamedTemporaryFile(
        "w", suffix=".pem", encoding="ascii", errors="replace"
    ) as file:
        file.write(text)
        file.flush()
        try:
            context.load_cert_chain(file.name, password=settings.ssl_key_password or "")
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
    source, text = _source(
        "ssl.truststore.location",
        settings.ssl_truststore_location,
        "ssl.truststore.certificates",
        settings.ssl_truststore_certificates,
    )
    if not source:
        return False
    try:
        context.load_verify_locations(cadata=text)
    except (ssl.SSLError, ValueError, TypeError):
        raise ConfigError(f"Cannot use {source}: it has no certificate, or a damaged one") from None
    return True


def _source(file_setting: str, path: str | None, setting: str, text: str | None) -> tuple[str, str]:
    if path and text:
        raise ConfigError(f"{file_setting} and {setting} cannot both be set")
    if path:
        source = f"{file_setting} {path!r}"
        return source, _tidy(_read(source, path))
    return (setting, _tidy(text)) if text else ("", "")


def _read(source: str, path: str) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(_MAX_FILE_BYTES)
    except OSError as error:
        raise ConfigError(f"Cannot read {source}: {error.strerror}") from None
    if data[:2] in _JAVA_STORES:
        kind = _JAVA_STORES[data[:2]]
        raise ConfigError(f"{source} is {kind}, and only PEM is read. {HOW_TO_CONVERT}")
    return data.replace(b"\0", b"").decode("ascii", "ignore")  # so UTF-16 and -32 read too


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
