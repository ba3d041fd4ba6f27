"""A throwaway certificate authority for one run of a `Cluster`."""

import contextlib
import datetime
import ipaddress
import os
from collections.abc import Iterator

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

from tinybroker import real_time
from tinybroker.local.layout import LOOPBACK

_PEM = serialization.Encoding.PEM
_VALID_FOR = datetime.timedelta(days=365)


class Authority:
    """Issues certificates, as files in `directory`. `path` is the file with its own."""

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._issued: dict[str, str] = {}
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _named("tinybroker test authority")
        signs_certificates = x509.KeyUsage(*[False] * 5, True, *[False] * 3)  # type: ignore[call-arg]
        own = (
            self._draft(self._name, self._key)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(signs_certificates, critical=True)
        )
        self.path = self._save("authority.pem", self._sign(own))

    def issue(self, common_name: str, *, for_node: bool = False) -> str:
        """The path of a file with a new key and its certificate."""
        if common_name not in self._issued:
            key = ec.generate_private_key(ec.SECP256R1())
            issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
            draft = self._draft(_named(common_name), key).add_extension(issuer, critical=False)
            if for_node:
                hosts = [x509.DNSName("localhost"), x509.IPAddress(ipaddress.ip_address(LOOPBACK))]
                draft = draft.add_extension(x509.SubjectAlternativeName(hosts), critical=False)
            pkcs8, unencrypted = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
            content = key.private_bytes(_PEM, pkcs8, unencrypted) + self._sign(draft)
            self._issued[common_name] = self._save(f"{len(self._issued)}.pem", content)
        return self._issued[common_name]

    def _draft(self, name: x509.Name, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
        now = datetime.datetime.fromtimestamp(real_time.wall_ms() // 1000, datetime.UTC)
        identifier = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
        return x509.CertificateBuilder(
            issuer_name=self._name,
            subject_name=name,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=(now - _VALID_FOR).replace(tzinfo=None),
            not_valid_after=(now + _VALID_FOR).replace(tzinfo=None),
        ).add_extension(identifier, critical=False)

    def _sign(self, draft: x509.CertificateBuilder) -> bytes:
        with _real_date_classes():
            return draft.sign(self._key, hashes.SHA256()).public_bytes(_PEM)

    def _save(self, name: str, content: bytes) -> str:
        path = os.path.join(self._directory, name)
        with open(path, "wb") as file:
            file.write(content)
        return path


@contextlib.contextmanager
def _real_date_classes() -> Iterator[None]:
    """cryptography keeps the classes that it first sees. With freezegun's, it fails ever after."""
    names = vars(datetime)
    given = {name: names[name] for name in ("date", "datetime")}
    for name, kind in given.items():
        names[name] = next(base for base in kind.__mro__ if base.__module__ == "datetime")
    try:
        yield
    finally:
        names.update(given)


def _named(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])
