import datetime
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

from tests.support.processes import run
from tests.support.programs import java_program
from tinybroker.config.setting import ConfigError
from tinybroker.server.security.principals import MappingRules, distinguished_name

NAMES = [
    "CN=alice,OU=Ops,O=Acme,L=Oslo,ST=Viken,C=NO",
    "CN=bob+UID=7,DC=example,DC=org",
    r"CN=\ a\,b\+c\=d\"e\\f\<g\>\;#\ ,STREET=Zoë 北",
    "1.2.840.113549.1.9.1=a@example.org,2.5.4.5=12",
]


def certificate(name, encoding=serialization.Encoding.DER):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime(2020, 1, 1)
    issuer = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "issuer")])
    subject = x509.Name.from_rfc4514_string(name)
    draft = x509.CertificateBuilder(issuer, subject, key.public_key(), 1, now, now)
    return draft.sign(key, hashes.SHA256()).public_bytes(encoding)


def test_names_are_spelt_as_java_does(tmp_path):
    paths = [tmp_path / f"{number}.pem" for number in range(len(NAMES))]
    for path, name in zip(paths, NAMES, strict=True):
        path.write_bytes(certificate(name, serialization.Encoding.PEM))
    program = java_program(Path(__file__).parents[3] / "security" / "SecureClients.java")
    lines = run([*program, *paths]).stdout.splitlines()
    by_java = [bytes.fromhex(line.removeprefix("result ")).decode() for line in lines]
    assert [distinguished_name(certificate(name)) for name in NAMES] == by_java


@pytest.mark.parametrize(
    ("rules", "principal"),
    [
        ("DEFAULT", "User:CN=Alice,OU=Ops"),
        ("RULE:^CN=(.*?),OU=(.*)$/$1@$2/L, DEFAULT", "User:alice@ops"),
        (r"RULE:CN=Bob/x/,RULE:CN=(\w+),.*/a\/$1/U", "User:A/ALICE"),
        ("RULE:CN=Alice/partial/", None),
    ],
)
def test_the_first_rule_that_matches_the_whole_name_rewrites_it(rules, principal):
    assert MappingRules(rules).principal(certificate("CN=Alice,OU=Ops")) == principal


@pytest.mark.parametrize("rules", ["RULE:a", "RULE:(/x/", "DEFAULT,other"])
def test_a_malformed_rule_is_refused(rules):
    with pytest.raises(ConfigError, match="mapping"):
        MappingRules(rules)
