"""JKS and PKCS12 stores that keytool made."""

import random
import re
import sys

import pytest
from confluent_kafka.admin import AdminClient
from cryptography import x509

from tests.support.key_stores import KEY_PASSWORD, STORE_PASSWORD, copy_stores
from tests.support.server import Server
from tinybroker import connect
from tinybroker.client.dialects import settings_for
from tinybroker.config.client import ClientConfig
from tinybroker.config.setting import ConfigError
from tinybroker.rpc.key_stores import read_key_store
from tinybroker.rpc.tls import client_context


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    return copy_stores(tmp_path_factory.mktemp("stores"))


def settings(stores, kind):
    return {
        "ssl.keystore.location": str(stores / f"node.{kind}"),
        "ssl.keystore.password": STORE_PASSWORD,
        "ssl.key.password": KEY_PASSWORD,
        "ssl.truststore.location": str(stores / f"trust.{kind}"),
        "ssl.truststore.password": STORE_PASSWORD,
    }


def subjects(pem):
    return [each.subject.rfc4514_string() for each in x509.load_pem_x509_certificates(pem.encode())]


@pytest.mark.parametrize("kind", ["jks", "p12"])
def test_a_store_trusts_its_entries_but_not_the_chain_of_its_key(stores, kind):
    own = read_key_store((stores / f"node.{kind}").read_bytes(), STORE_PASSWORD, KEY_PASSWORD)
    assert (subjects(own.identity), subjects(own.trusted)) == (["CN=node", "CN=ca"], ["CN=node"])
    trust = read_key_store((stores / f"trust.{kind}").read_bytes(), STORE_PASSWORD, None)
    assert (trust.identity, subjects(trust.trusted)) == ("", ["CN=ca"])


@pytest.mark.parametrize(("node", "client"), [("jks", "p12"), ("p12", "jks")])
def test_a_node_and_its_clients_show_each_other_certificates(stores, tmp_path, node, client):
    tls = {"listeners": "SSL://127.0.0.1:0", "ssl.client.auth": "required"}
    security = {"security.protocol": "SSL", **settings(stores, client)}
    with Server(tmp_path, settings=tls | settings(stores, node)) as server:
        with connect(server.bootstrap_servers, security=security) as ours:
            ours.log("t").append(b"a")
        theirs = AdminClient(settings_for("confluent-kafka", server.bootstrap_servers, security))
        assert "t" in theirs.list_topics(timeout=60).topics
    assert settings_for("java", "", security)["ssl.keystore.type"] == "JKS"


@pytest.mark.parametrize(
    ("kind", "changes", "cause"),
    [
        ("jks", {"ssl.keystore.password": "hunter2"}, "node.jks.*password is wrong"),
        ("jks", {"ssl.key.password": ""}, "ssl.key.password.*does not open the key"),
        ("jks", {"ssl.truststore.password": "hunter2"}, "trust.jks.*password is wrong"),
        ("p12", {"ssl.keystore.password": "hunter2"}, "node.p12.*password is wrong"),
        ("p12", {"ssl.truststore.password": ""}, "trust.p12.*needs its password"),
    ],
)
def test_a_wrong_password_is_named_and_not_shown(stores, kind, changes, cause):
    config = ClientConfig.parse({"security.protocol": "SSL"} | settings(stores, kind) | changes)
    with pytest.raises(ConfigError, match=cause) as refusal:
        client_context(config)
    assert not re.search("hunter2|secret", str(refusal.value))


def test_a_damaged_jks_store_fails_only_with_a_reason(stores):
    data, rng = (stores / "node.jks").read_bytes(), random.Random(1)
    for end in range(4, len(data) - 1, 7):
        with pytest.raises(ValueError, match="damaged"):
            read_key_store(data[:end], None, KEY_PASSWORD)
        changed = bytearray(data)
        changed[end] ^= rng.randrange(1, 256)
        with pytest.raises(ValueError, match="damaged"):
            read_key_store(bytes(changed), STORE_PASSWORD, KEY_PASSWORD)


def test_only_pkcs12_needs_the_extra(stores, monkeypatch):
    monkeypatch.setitem(sys.modules, "cryptography.hazmat.primitives", None)
    assert read_key_store((stores / "trust.jks").read_bytes(), None, None).trusted
    with pytest.raises(ValueError, match="the extra `tls`"):
        read_key_store((stores / "trust.p12").read_bytes(), STORE_PASSWORD, None)
