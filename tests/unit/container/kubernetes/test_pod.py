"""From what the chart tells a pod to its settings, and what it does before its node starts."""

import pytest

from tinybroker.config.address import Address
from tinybroker.config.broker import BrokerConfig
from tinybroker.config.client import ClientConfig
from tinybroker.config.jaas import users_of
from tinybroker.config.properties import read_security
from tinybroker.config.setting import ConfigError
from tinybroker.container.kubernetes.pod import Pod
from tinybroker.container.kubernetes.start import Claim, require_name, write_properties
from tinybroker.server.http.origins import is_our_host


def secret(folder, **files):
    """As Kubernetes mounts one."""
    (folder / "..data").mkdir(parents=True)
    for name, text in files.items():
        (folder / name.replace("_", ".")).write_text(text, encoding="utf-8")
    return str(folder)


def test_a_pods_number_is_its_id_and_the_first_three_vote(pod):
    config = BrokerConfig.parse(pod.broker_settings(None))
    assert config.node_id == 3
    assert config.advertised("INTERNAL", 0) == ("t-3.t-nodes.ns.svc.cluster.local", 9092)
    assert config.controller_quorum_voters == {n: pod.address_of(n) for n in (0, 1, 2)}
    assert not config.secured


@pytest.mark.parametrize(("given", "ms"), [({}, 4500), ({"broker.session.timeout.ms": "500"}, 500)])
def test_a_session_outlasts_a_busy_host_unless_one_is_chosen(pod, given, ms):
    config = BrokerConfig.parse(pod._replace(settings=given).broker_settings(None))
    assert config.broker_session_timeout_ms == ms


def test_http_answers_to_the_names_of_the_service_and_to_the_users_own(pod):
    pod = pod._replace(settings={"http.allowed.hosts": "kafka.example"})
    allowed = BrokerConfig.parse(pod.broker_settings(None)).http_allowed_hosts
    for host in ("t", "t.ns", "t.ns.svc", "t.ns.svc.cluster.local", "kafka.example"):
        assert is_our_host(f"{host}:9092", [], allowed)
    assert not is_our_host("other.example", [], allowed)


def test_the_external_listener_is_as_secure_as_the_internal_one(pod, tmp_path):
    pod = pod._replace(
        tls=secret(tmp_path / "tls", tls_key="key", tls_crt="chain", ca_crt="authority"),
        client_auth="required",
        users=secret(tmp_path / "users", admin="a\n", bob="b"),
        admin="admin",
        settings={"super.users": "User:carol"},
    )
    config = BrokerConfig.parse(pod.broker_settings(Address("outside", 31004)))
    assert config.advertised("EXTERNAL", 0) == ("outside", 31004)
    for listener in ("INTERNAL", "EXTERNAL"):
        assert config.security_protocol(listener) == "SASL_SSL"
        assert config.client_auth(listener) == "required"
    assert users_of(config.sasl_jaas_config) == {"admin": "a", "bob": "b"}
    assert config.super_users == ("User:admin", "User:carol")


def test_commands_read_the_nodes_login_whatever_its_password(pod, tmp_path):
    password = ' "é\\n\n=#$ '
    pod = pod._replace(users=secret(tmp_path / "users", admin=password), admin="admin")
    write_properties(path := str(tmp_path / "client.properties"), pod.client_settings())
    config = ClientConfig.parse(read_security(path))
    assert (config.security_protocol, config.sasl_mechanism) == ("SASL_PLAINTEXT", "SCRAM-SHA-512")
    assert config.login == ("admin", password)


@pytest.mark.parametrize(
    ("users", "message"),
    [({"bob": "b"}, "has no key 'admin'"), ({"admin": "a", "bob": "\n"}, "'bob' is empty")],
)
def test_a_secret_that_cannot_work_is_refused(pod, tmp_path, users, message):
    with pytest.raises(ConfigError, match=message):
        pod._replace(users=secret(tmp_path, **users), admin="admin").broker_settings(None)


def test_outside_the_chart_it_says_where_it_belongs():
    with pytest.raises(ConfigError, match="only in a pod of the Helm chart"):
        Pod.read({})


def test_a_node_waits_for_its_name_to_lead_to_it():
    require_name("localhost", "127.0.0.1")
    with pytest.raises(OSError, match="does not lead to this pod yet"):
        require_name("localhost", "192.0.2.3")


def test_a_discard_that_is_cut_short_leaves_no_part_of_a_node(tmp_path, monkeypatch):
    (tmp_path / "lost+found").mkdir()
    (tmp_path / "node" / "orders-0").mkdir(parents=True)
    claim = Claim(str(tmp_path))
    with monkeypatch.context() as cut_short:
        cut_short.setattr(Claim, "tidy", lambda _: None)
        claim.discard()
    assert not (tmp_path / "node").exists()
    claim.tidy()
    assert [each.name for each in tmp_path.iterdir()] == ["lost+found"]
