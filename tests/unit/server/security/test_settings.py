import logging
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from hypothesis import given
from hypothesis import strategies as st

from tests.support.security import PLAIN_MODULE, jaas
from tinybroker.config.broker import BrokerConfig
from tinybroker.config.client import ClientConfig
from tinybroker.config.jaas import login_of, read_jaas, users_of, write_jaas
from tinybroker.config.setting import ConfigError
from tinybroker.local.certificates import Authority
from tinybroker.rpc.tls import server_context


@pytest.fixture
def identity(tmp_path):
    """The text of a key and of its certificate."""
    text = Path(Authority(str(tmp_path)).issue("node")).read_text()
    key, begin, rest = text.partition("-----BEGIN CERTIFICATE")
    return key, begin + rest


def context(**settings):
    config = BrokerConfig.parse({name.replace("_", "."): v for name, v in settings.items()})
    return server_context(config, config.ssl_client_auth)


@given(st.dictionaries(st.text(min_size=1), st.text()))
def test_any_names_and_passwords_survive_jaas(users):
    text = write_jaas("PLAIN", {f"user_{name}": password for name, password in users.items()})
    assert users_of(read_jaas(text)) == users


def test_jaas_may_have_comments_and_bare_words():
    text = f"/* a */ {PLAIN_MODULE} required // b\n username=me password='a b' user_x = \"//y\" ;"
    assert users_of(read_jaas(text)) == {"x": "//y"}
    assert login_of(read_jaas(text), "PLAIN") == ("me", "a b")


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("sasl.jaas.config", f'{PLAIN_MODULE} required user_a="hunter2"', "semicolon"),
        ("sasl.jaas.config", f'{PLAIN_MODULE} required user_a "hunter2";', "NAME="),
        ("sasl.jaas.config", f'{PLAIN_MODULE} required password="hunter2";', "go together"),
        ("listener.name.ssl.plain.sasl.jaas.config", 'Krb5 required a="hunter2";', "login module"),
        ("listener.name.typo.ssl.key.password", "hunter2", "no such listener"),
        ("ssl.keystore.type", "JCEKS", "PEM, JKS, PKCS12"),
        ("ssl.enabled.protocols", "TLSv1.1", "TLSv1.2, TLSv1.3"),
        ("sasl.enabled.mechanisms", "NTLM", "PLAIN, SCRAM"),
        ("delegation.token.secret.key", "hunter2", "delegation tokens"),
        ("authorizer.class.name", "my.Authorizer", "StandardAuthorizer"),
        ("super.users", "admin", "User:admin"),
    ],
)
def test_a_bad_setting_is_explained_without_its_secret(name, value, cause):
    with pytest.raises(ConfigError, match=cause) as refusal:
        BrokerConfig.parse({name: value})
    assert "hunter2" not in str(refusal.value)


def test_a_listeners_own_settings_win():
    config = BrokerConfig.parse(
        {
            "listeners": "SSL://localhost:1,SASL_SSL://localhost:2",
            "ssl.client.auth": "required",
            "sasl.jaas.config": jaas("anyone"),
            "listener.name.sasl_ssl.plain.sasl.jaas.config": jaas("own"),
        }
    )
    assert [config.client_auth(name) for name in ("SSL", "SASL_SSL")] == ["required", "none"]
    for mechanism, user in (("PLAIN", "own"), ("SCRAM-SHA-256", "anyone")):
        modules = config.of_listener("SASL_SSL", mechanism).sasl_jaas_config
        assert list(users_of(modules)) == [user]


@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        ({"listeners": "PLAINTEXT://0.0.0.0:1"}, "asks for no authentication"),
        ({"listeners": "SSL://10.0.0.1:1", "ssl.client.auth": "requested"}, "no authentication"),
        ({"listeners": "SSL://:1", "ssl.client.auth": "required"}, None),
        ({"listeners": "SASL_PLAINTEXT://:1"}, None),
        ({"listeners": "PLAINTEXT://127.0.0.1:1"}, None),
        ({"listeners": "SASL_SSL://:1", "sasl.enabled.mechanisms": "PLAIN,GSSAPI"}, "offer GSSAPI"),
        ({"sasl.jaas.config": jaas("alice")}, "none of this node's listeners uses SASL"),
    ],
)
def test_exposure_is_warned_of(caplog, settings, warning):
    with caplog.at_level(logging.WARNING):
        BrokerConfig.parse(settings).log_exposure()
    assert warning in caplog.text if warning else not caplog.text


def test_credentials_without_a_protocol_are_refused():
    with pytest.raises(ConfigError, match=r"security\.protocol must be set"):
        ClientConfig.parse({"sasl.username": "a", "sasl.password": "b"})
    with pytest.raises(ConfigError, match=r"needs sasl\.username"):
        ClientConfig.parse({"security.protocol": "SASL_SSL"})


def test_pem_is_read_from_one_line_and_from_any_text_file(identity, tmp_path):
    key, chain = (text.replace("\n", " ") for text in identity)
    assert context(ssl_keystore_key=key, ssl_keystore_certificate_chain=chain)
    path = tmp_path / "windows.pem"
    path.write_text("Bag Attributes é\n" + "".join(reversed(identity)), "utf-16", newline="\r\n")
    assert context(ssl_keystore_location=path)


@pytest.mark.parametrize("layout", ["PKCS8", "TraditionalOpenSSL"])
def test_an_encrypted_key_needs_its_password(identity, layout):
    key = serialization.load_pem_private_key(identity[0].encode(), None).private_bytes(
        serialization.Encoding.PEM,
        getattr(serialization.PrivateFormat, layout),
        serialization.BestAvailableEncryption(b"hunter2"),
    )
    stores = {"ssl_keystore_key": key.decode(), "ssl_keystore_certificate_chain": identity[1]}
    assert context(**stores, ssl_key_password="hunter2")
    with pytest.raises(ConfigError, match=r"ssl\.key\.password does not open it"):
        context(**stores)


def test_an_unusable_store_is_explained(identity, tmp_path):
    key, chain = identity
    other = Path(Authority(str(tmp_path)).path).read_text()
    path = tmp_path / "store"
    for content, cause in (
        (b"\xfe\xed\xfe\xed\0\0", "damaged JKS store"),
        (b"\x30\x82\x09\x00", "damaged or not PKCS12"),
        (b"\xce\xce\xce\xce", "JCEKS.*keytool"),
        (b"", "has no private key"),
        (key.encode(), "has no certificate"),
        ((key + other).encode(), "does not belong"),
    ):
        path.write_bytes(content)
        with pytest.raises(ConfigError, match=cause):
            context(ssl_keystore_location=path)
    path.write_text(key + chain)
    with pytest.raises(ConfigError, match=r"needs ssl\.truststore\.location"):
        context(ssl_keystore_location=path, ssl_client_auth="required")
    with pytest.raises(ConfigError, match="No such file"):
        context(ssl_keystore_location=tmp_path / "absent")
