"""Java's key stores, JKS and PKCS12, read into PEM. Failures are `ValueError`s without secrets."""

import base64
import hashlib
import hmac
import io
import re
import struct
import warnings
from typing import NamedTuple

_JKS, _JCEKS, _DER_SEQUENCE = b"\xfe\xed\xfe\xed", b"\xce\xce\xce\xce", b"\x30"
_KEY_ENTRY, _CERTIFICATE_ENTRY = 1, 2
_SHA1_BYTES = 20
_DIGEST_SALT = b"Mighty Aphrodite"  # part of the format


class KeyStore(NamedTuple):
    """As in Java, a store trusts its certificate entries and the certificate of each of its keys.

    It does not trust the rest of a key's chain. Of several keys, the first is its identity.
    """

    identity: str  # a key and its chain; empty without one, or if it was not asked for
    trusted: str


def is_key_store(data: bytes) -> bool:
    """PKCS12 is a sequence with a long or an open length, which no text begins with."""
    return data[:4] in (_JKS, _JCEKS) or (data[:1] == _DER_SEQUENCE and data[1:2] >= b"\x80")


def read_key_store(data: bytes, password: str | None, key_password: str | None) -> KeyStore:
    """The content says which kind it is, as it does in Java.

    The key of a JKS store is opened only with a `key_password`.
    """
    if data.startswith(_JCEKS):
        raise ValueError("it is JCEKS; `keytool -importkeystore` converts that to PKCS12")
    if not data.startswith(_JKS):
        return _read_pkcs12(data, password)
    try:
        return _read_jks(data, password, key_password)
    except (struct.error, IndexError):
        raise ValueError("it is a damaged JKS store") from None


def _pem(label: str, der: bytes) -> str:
    lines = re.findall(".{1,64}", base64.b64encode(der).decode())
    return "\n".join([f"-----BEGIN {label}-----", *lines, f"-----END {label}-----\n"])


def _sha1(password: str, *parts: bytes) -> bytes:
    return hashlib.sha1(b"".join((password.encode("utf-16-be", "surrogatepass"), *parts))).digest()


def _read_jks(data: bytes, password: str | None, key_password: str | None) -> KeyStore:
    """The password only proves the content whole, so a trust store can do without."""
    content, digest = data[:-_SHA1_BYTES], data[-_SHA1_BYTES:]
    if password and not hmac.compare_digest(_sha1(password, _DIGEST_SALT, content), digest):
        raise ValueError("the store's password is wrong, or the file is damaged")
    stream = io.BytesIO(content[len(_JKS) :])

    def number(layout: str = ">I") -> int:
        return int(struct.unpack(layout, stream.read(struct.calcsize(layout)))[0])

    def sized(layout: str = ">I") -> bytes:
        size = number(layout)
        return bytes(struct.unpack(f"{size}s", stream.read(size))[0])

    def certificate() -> str:
        if version == 2:
            sized(">H")  # its type, which is X.509
        return _pem("CERTIFICATE", sized())

    version, identity, trusted = number(), "", []
    for _ in range(number()):
        kind, _alias, _created = number(), sized(">H"), number(">q")
        if kind == _KEY_ENTRY:
            sealed, chain = sized(), [certificate() for _ in range(number())]
            trusted += chain[:1]
            if key_password is not None and not identity:
                identity = _pem("PRIVATE KEY", _unseal(sealed, key_password)) + "".join(chain)
        elif kind == _CERTIFICATE_ENTRY:
            trusted.append(certificate())
        else:
            raise ValueError("it is a damaged JKS store")
    return KeyStore(identity, "".join(trusted))


def _unseal(encrypted_key_info: bytes, password: str) -> bytes:
    """A salt, the key under a stream of chained digests, and a digest of the key."""
    _algorithm, rest = _split_der(_split_der(encrypted_key_info)[0])
    sealed, _ = _split_der(rest)
    block, hidden = sealed[:_SHA1_BYTES], sealed[_SHA1_BYTES:-_SHA1_BYTES]
    pad = bytearray()
    while len(pad) < len(hidden):
        pad += (block := _sha1(password, block))
    key = bytes(a ^ b for a, b in zip(hidden, pad, strict=False))
    if not hmac.compare_digest(_sha1(password, key), sealed[-_SHA1_BYTES:]):
        raise ValueError("ssl.key.password, or without it the store's, does not open the key")
    return key


def _split_der(data: bytes) -> tuple[bytes, bytes]:
    """The content of the first value, and what follows it."""
    start, size = 2, data[1]
    if size & 0x80:
        start += size & 0x7F
        size = int.from_bytes(data[2:start])
    return data[start : start + size], data[start + size :]


def _read_pkcs12(data: bytes, password: str | None) -> KeyStore:
    try:
        from cryptography.hazmat.primitives import serialization
        from cryptography.hazmat.primitives.serialization import pkcs12
    except ImportError:
        raise ValueError("PKCS12 needs the extra `tls`: pip install cryptography") from None
    try:
        with warnings.catch_warnings(action="ignore"):  # of BER, which some tools write
            store = pkcs12.load_pkcs12(data, password.encode() if password else None)
    except ValueError:
        cause = "the store's password is wrong" if password else "the store needs its password"
        raise ValueError(f"{cause}, or the file is damaged or not PKCS12") from None
    encoding = serialization.Encoding.PEM

    def text(entries: list[pkcs12.PKCS12Certificate]) -> str:
        return b"".join(each.certificate.public_bytes(encoding) for each in entries).decode()

    if store.key is None or store.cert is None:
        return KeyStore("", text(store.additional_certs))
    chain = [store.cert]
    others = {each.certificate.subject: each for each in store.additional_certs}
    others.pop(store.cert.certificate.subject, None)
    while issuer := others.pop(chain[-1].certificate.issuer, None):
        chain.append(issuer)
    key = store.key.private_bytes(
        encoding, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    # An entry has an alias. A mere link of the chain has no name, or from keytool its subject.
    entries = [each for each in store.additional_certs if b"=" not in (each.friendly_name or b"=")]
    return KeyStore(key.decode() + text(chain), text([store.cert, *entries]))
