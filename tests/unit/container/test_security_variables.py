"""Certificates, users and near misses, as the images of Apache, Confluent and Bitnami take them."""

import shutil
from pathlib import Path

import pytest

from tests.support.key_stores import KEY_PASSWORD, STORE_PASSWORD, copy_stores
from tests.support.security import PLAIN_MODULE, SCRAM_MODULE
from tinybroker.config.jaas import login_of, users_of
from tinybroker.container import stores, variables
from tinybroker.errors import TinybrokerError
from tinybroker.local.certificates import Authority
from tinybroker.rpc.tls import server_context

TLS = {"KAFKA_ADVERTISED_LISTENERS": "SSL://kafka:9092"}
SASL = {"KAFKA_LISTENERS": "SASL_PLAINTEXT://:9092"}
NAMED = {
    "KAFKA_ADVERTISED_LISTENERS": "OUT://kafka:9092",
    "KAFKA_LISTENER_SECURITY_PROTOCOL_MAP": "OUT:SSL",
}
IN_SECRETS = {
    "KAFKA_SSL_KEYSTORE_FILENAME": "node.jks",
    "KAFKA_SSL_KEYSTORE_CREDENTIALS": "store",
    "KAFKA_SSL_KEY_CREDENTIALS": "key",
    "KAFKA_SSL_TRUSTSTORE_FILENAME": "trust.p12",
    "KAFKA_SSL_TRUSTSTORE_CREDENTIALS": "store",
    "KAFKA_SSL_CLIENT_AUTH": "required",
}


@pytest.fixture
def secrets(tmp_path, monkeypatch):
    folder = copy_stores(tmp_path / "secrets")
    (folder / "store").write_text(f"{STORE_PASSWORD}\n")
    (folder / "key").write_text(f"{KEY_PASSWORD}\r\n", "utf-8-sig")
    monkeypatch.setattr(stores, "SECRETS", str(folder))
    return folder


@pytest.fixture
def bitnami(tmp_path, monkeypatch):
    (tmp_path / "config" / "certs").mkdir(parents=True)
    monkeypatch.setattr(variables, "BITNAMI_FOLDERS", (str(tmp_path / "config"),))
    return tmp_path / "config"


def trusted_names(config, listener):
    context = server_context(config.of_listener(listener), config.client_auth(listener))
    return [each["subject"][0][0][1] for each in context.get_ca_certs()]


@pytest.mark.parametrize(("listeners", "name"), [(TLS, "SSL"), (NAMED, "OUT")])
def test_stores_and_passwords_are_found_among_the_secrets(plan, secrets, listeners, name):
    assert trusted_names(plan(**listeners, **IN_SECRETS).config, name) == ["ca"]
    assert plan.settings.notes == []


def test_the_files_replace_settings_only_for_a_listener_that_is_named_ssl(plan, secrets):
    both = {**IN_SECRETS, "KAFKA_SSL_KEYSTORE_PASSWORD": "given"}
    assert plan(**TLS, **both).config.ssl_keystore_password == STORE_PASSWORD
    assert plan(**NAMED, **both).config.ssl_keystore_password == "given"
    with pytest.raises(TinybrokerError, match=r"KAFKA_SSL_KEY_CREDENTIALS.*No such file"):
        plan(**TLS, KAFKA_SSL_KEY_CREDENTIALS="absent")
    plan(**NAMED, KAFKA_SSL_KEY_CREDENTIALS="hunter2")
    (note,) = plan.settings.notes
    assert "names no file" in note and "hunter2" not in note


def test_bitnamis_stores_need_a_client_certificate_unless_told_otherwise(plan, secrets, bitnami):
    shutil.copy(secrets / "node.p12", bitnami / "certs" / "kafka.keystore.jks")
    shutil.copy(secrets / "trust.jks", bitnami / "certs" / "kafka.truststore.jks")
    given = {**NAMED, "KAFKA_CERTIFICATE_PASSWORD_FILE": str(secrets / "store")}
    config = plan(**given).config
    assert (config.client_auth("OUT"), trusted_names(config, "OUT")) == ("required", ["ca"])
    for variable in ("TLS_CLIENT_AUTH", "TLS_OUT_CLIENT_AUTH", "CFG_SSL_CLIENT_AUTH"):
        assert plan(**given, **{f"KAFKA_{variable}": "none"}).config.client_auth("OUT") == "none"


def test_bitnamis_pem_files_are_read(plan, bitnami, tmp_path):
    with pytest.raises(TinybrokerError, match=r"KAFKA_TLS_TYPE: there is no kafka\.keystore\.pem"):
        plan(**TLS, KAFKA_TLS_TYPE="PEM")
    authority = Authority(str(tmp_path))
    key, begin, chain = Path(authority.issue("node")).read_text().partition("-----BEGIN CERT")
    (bitnami / "certs" / "kafka.keystore.key").write_text(key)
    (bitnami / "certs" / "kafka.keystore.pem").write_text(begin + chain)
    config = plan(**TLS, KAFKA_TLS_TYPE="PEM", KAFKA_TLS_TRUSTSTORE_FILE=authority.path).config
    assert len(trusted_names(config, "SSL")) == 1


def test_bitnamis_jaas_file_prevails_over_its_users(plan, bitnami):
    file = f'KafkaServer {{ {PLAIN_MODULE} required username=n password=1 user_a="file"; }};'
    (bitnami / "kafka_jaas.conf").write_text(file)
    jaas = plan(
        **SASL, KAFKA_CLIENT_USERS="a,b", KAFKA_CLIENT_PASSWORDS="x,y"
    ).config.sasl_jaas_config
    assert (users_of(jaas), login_of(jaas, "PLAIN")) == ({"a": "file", "b": "y"}, ("n", "1"))


def test_bitnamis_controller_listener_offers_only_the_controllers_mechanism(plan):
    given = {
        "KAFKA_CFG_LISTENERS": "SASL_PLAINTEXT://:9092,QUORUM://:9093",
        "KAFKA_CFG_LISTENER_SECURITY_PROTOCOL_MAP": (
            "SASL_PLAINTEXT:SASL_PLAINTEXT,QUORUM:SASL_PLAINTEXT"
        ),
        "KAFKA_CFG_CONTROLLER_LISTENER_NAMES": "QUORUM",
        "KAFKA_CFG_SASL_ENABLED_MECHANISMS": "SCRAM-SHA-512",
        "KAFKA_CFG_SASL_MECHANISM_CONTROLLER_PROTOCOL": "PLAIN",
    }
    config = plan(**given).config
    assert config.sasl_mechanisms("QUORUM") == ("PLAIN",)
    assert config.sasl_mechanisms("SASL_PLAINTEXT") == ("SCRAM-SHA-512",)
    own = {"KAFKA_CFG_LISTENER_NAME_QUORUM_SASL_ENABLED_MECHANISMS": "PLAIN,SCRAM-SHA-256"}
    assert plan(**given, **own).config.sasl_mechanisms("QUORUM") == ("PLAIN", "SCRAM-SHA-256")
    apache = {name.replace("CFG_", ""): text for name, text in given.items()}
    assert plan(**apache).config.sasl_mechanisms("QUORUM") == ("SCRAM-SHA-512",)


def test_a_variable_can_be_in_a_file(plan, tmp_path):
    (tmp_path / "words").write_text("a\\b\n")
    given = {"KAFKA_CLIENT_PASSWORDS": "x", "KAFKA_CLIENT_PASSWORDS_FILE": str(tmp_path / "words")}
    assert users_of(plan(**SASL, **given).config.sasl_jaas_config) == {"user": "a\\b"}
    with pytest.raises(TinybrokerError, match=r"KAFKA_CLIENT_PASSWORDS_FILE.*No such file"):
        plan(**SASL, KAFKA_CLIENT_PASSWORDS_FILE=str(tmp_path / "absent"))


@pytest.mark.parametrize(
    ("listener", "spelt", "mechanism"),
    [
        ("SASL_PLAINTEXT", "SASL_PLAINTEXT_PLAIN", "PLAIN"),
        ("SASL_PLAINTEXT", "SASL__PLAINTEXT_SCRAM___SHA___256", "SCRAM-SHA-256"),
        ("SASL_PLAINTEXT_HOST", "SASL_PLAINTEXT_HOST_SCRAM_SHA_512", "SCRAM-SHA-512"),
        ("OUT-SIDE", "OUT_SIDE_SCRAM-SHA-512", "SCRAM-SHA-512"),
    ],
)
def test_a_listeners_name_may_hold_the_separator(plan, listener, spelt, mechanism):
    jaas = f"{SCRAM_MODULE} required user_a=1;"
    config = plan(
        KAFKA_CFG_LISTENERS=f"{listener}://:9092",
        KAFKA_CFG_LISTENER_SECURITY_PROTOCOL_MAP=f"{listener}:SASL_PLAINTEXT,SASL:SASL_PLAINTEXT,",
        **{f"KAFKA_CFG_LISTENER_NAME_{spelt}_SASL_JAAS_CONFIG": jaas},
    ).config
    assert users_of(config.of_listener(listener, mechanism).sasl_jaas_config) == {"a": "1"}


def test_a_setting_is_not_taken_for_a_part_of_a_longer_listeners_name(plan):
    config = plan(
        KAFKA_LISTENERS="OUT://:1,OUT_SSL://:2",
        KAFKA_LISTENER_SECURITY_PROTOCOL_MAP="OUT:SSL,OUT_SSL:SSL",
        KAFKA_LISTENER_NAME_OUT_SSL_CLIENT_AUTH="required",
        KAFKA_TLS_OUT_SSL_CLIENT_AUTH="requested",
    ).config
    assert (config.client_auth("OUT"), config.client_auth("OUT_SSL")) == ("required", "requested")


@pytest.mark.parametrize("between", [" \\\n   ", " \\\r\n", " \\ ", "\n"])
def test_a_jaas_line_may_be_continued(plan, between):
    text = between.join([f"{PLAIN_MODULE} required", 'user_a="1"', 'user_b="\\u00e9\\\\\\\\";'])
    jaas = plan(**SASL, KAFKA_SASL_JAAS_CONFIG=text).config.sasl_jaas_config
    assert users_of(jaas) == {"a": "1", "b": "é\\"}


def test_a_pem_key_may_have_escaped_line_breaks(plan, tmp_path):
    text = Path(Authority(str(tmp_path)).issue("node")).read_text().replace("\n", "\\n")
    key, begin, chain = text.partition("-----BEGIN CERT")
    given = {"KAFKA_SSL_KEYSTORE_KEY": key, "KAFKA_SSL_KEYSTORE_CERTIFICATE_CHAIN": begin + chain}
    assert server_context(plan(**TLS, **given).config, "none")


@pytest.mark.parametrize("text", ["", " ", '""'])
def test_an_empty_algorithm_turns_the_check_of_host_names_off(plan, text):
    for prefix in ("KAFKA_", "KAFKA_CFG_LISTENER_NAME_SSL_"):
        config = plan(**TLS, **{f"{prefix}SSL_ENDPOINT_IDENTIFICATION_ALGORITHM": text}).config
        assert config.of_listener("SSL").ssl_endpoint_identification_algorithm == ""


@pytest.mark.parametrize(
    "variable",
    """TOPIC_USERS ORACLE_TOPIC SECURITY_PROTOCOL SASL_MECHANISM SASL_USERNAME SASL_PASSWORD USER
    PASSWORD SSL_CA_LOCATION SSL_KEY_FILE AUTH_TOPIC STORE_TOPIC CERT_TOPIC ADMIN_USER SSL_ENABLED
    SSL_KEYSTORE_FILENAME TLS_TYPE CLIENT_USERS CONFLUENT_SCHEMA_REGISTRY_URL
    LISTENER_NAME_GONE_PLAIN_SASL_JAAS_CONFIG UNSTABLE_API_VERSIONS_ENABLE
    REMOTE_LOG_STORAGE_SYSTEM_ENABLE DELEGATION_TOKEN_SECRET_KEY""".split(),  # noqa: SIM905
)
def test_what_protects_nothing_here_is_ignored_with_a_warning(plan, variable):
    plan(**{f"KAFKA_{variable}": "hunter2"})
    (note,) = plan.settings.notes
    assert note.startswith(f"Ignoring KAFKA_{variable}") and "hunter2" not in note


@pytest.mark.parametrize(
    "variable",
    """SUPER_USER SSL_CLIENTAUTH SSL_CLEINT_AUTH AUTHORIZER_CLASS AUTHORISER_CLASS_NAME
    SASL_ENABLED_MECHANISM LISTENER_SECURITY_PROTOCOLS_MAP TLS_CLIENT_AUHT TLS_GONE_CLIENT_AUTH
    LISTENER_NAME_SSL_SSL_CLIENT_AUT LISTENER_NAME_GONE_SSL_CLIENT_AUTH SSL_CIPHER_SUITES
    LISTENER_NAME_PLAINTEX_SASL_JAAS_CONFIG PRINCIPAL_BUILDER_CLASS CONNECTIONS_MAX_REAUTH_MS
    LISTENER_NAME_SSL_PLAIN_SASL_SERVER_CALLBACK_HANDLER_CLASS ALTER_CONFIG_POLICY_CLASS_NAME
    LISTENER_NAME_SSL_PLAIN_CONNECTIONS_MAX_REAUTH_MS SSL_CLIENT_AUTHENTICATION
    CONFIG_PROVIDERS LISTENER_NAME_SSL_MAX_CONNECTIONS""".split(),  # noqa: SIM905
)
def test_a_near_miss_or_a_guard_that_cannot_be_honoured_stops_it(plan, variable):
    with pytest.raises(TinybrokerError) as refusal:
        plan(**{f"KAFKA_{variable}": "hunter2"})
    message = plan.settings.with_origins(str(refusal.value))
    assert f"KAFKA_{variable}" in message and "hunter2" not in message
