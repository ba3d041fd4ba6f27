import socket
import ssl
from contextlib import closing

import pytest

from tests.support.registry import Rest, avro, referring
from tests.support.security import ACLS_ON
from tinybroker import Cluster
from tinybroker.client import access
from tinybroker.config.acl_terms import AclOperation as Op
from tinybroker.config.acl_terms import PatternType, PermissionType, ResourceType
from tinybroker.config.setting import ConfigError
from tinybroker.server.http.messages import BodyBudget
from tinybroker.server.http.origins import is_our_host, is_same_origin

SCHEMA = {"schema": avro("id")}
USERS = {"admin": "admin-secret", "alice": "a: ü"}


def tls_of(cluster, user=None):
    settings = cluster._running.security.client_settings(user, None)
    context = ssl.create_default_context(cafile=settings["ssl.truststore.location"])
    if user is not None:
        context.load_cert_chain(settings["ssl.keystore.location"])
    return context


def allow(cluster, user, operation, resource=ResourceType.TOPIC, name="orders"):
    rule = (PermissionType.ALLOW, operation, resource, name, PatternType.LITERAL, "*")
    access.add_acls(cluster._session, [access.AclBinding(f"User:{user}", *rule)])


@pytest.mark.parametrize(
    ("host", "ours"),
    [
        *((each, True) for each in ("localhost:9092", "kafka", "10.1.2.3", "[::1]:9092", "KAFKA.")),
        *((each, True) for each in ("broker.example:1", "a.corp.example", "A.Corp.Example.")),
        *((each, False) for each in ("other.example", "localhost.example", "1.2.3.4.example", "")),
        *((each, False) for each in ("a, b", "kafka@other.example", "a.corp.example.other")),
    ],
)
def test_a_host_is_ours_unless_somebody_else_could_own_it(host, ours):
    assert is_our_host(host, ["Broker.example"], ["*.corp.example"]) is ours


def test_an_origin_must_be_the_host_and_port_that_was_asked():
    assert is_same_origin("http://localhost:9092", "localhost:9092")
    assert is_same_origin("https://kafka", "kafka:443")
    for foreign in ("http://localhost:3000", "http://localhost", "null", "file://localhost:9092"):
        assert not is_same_origin(foreign, "localhost:9092")


def test_large_bodies_share_a_budget_and_small_ones_always_fit():
    budget = BodyBudget(100_000)
    assert budget.hold("a", 60_000) and budget.hold("a", 90_000)
    assert not budget.hold("b", 60_000) and budget.hold("b", 20_000)
    assert budget.hold("a", 0) and budget.hold("b", 60_000)


def test_a_browser_is_kept_from_reading_under_a_foreign_host_and_writing_from_a_foreign_page():
    with Cluster(broker_config={"http.allowed.hosts": "registry.example"}) as cluster:
        rest, path = Rest(cluster.schema_registry_url), "/subjects/a/versions"
        refusal = rest.reply("GET", "/subjects", Host="other.example")
        assert refusal.status == 403 and "http.allowed.hosts" in refusal.body["message"]
        assert rest.error("POST", path, SCHEMA, Origin="http://other.example") == 40301
        assert rest("GET", "/subjects", Host="registry.example:80", Origin="http://a.example") == []
        assert rest("PUT", "/mode", {"mode": "READWRITE"}, Origin=cluster.schema_registry_url)
        assert rest.reply("HEAD", "/subjects")[:2] == (200, None)


def test_a_probe_without_a_host_is_answered_though_its_first_byte_comes_alone():
    with Cluster() as cluster, closing(Rest(cluster.schema_registry_url).connect()) as connection:
        connection.connect()
        connection.sock.sendall(b"G")
        Rest(cluster.schema_registry_url)("GET", "/")  # by now the node has read that byte
        connection.sock.sendall(b"ET /schemas/types HTTP/1.1\r\nConnection: close\r\n\r\n")
        assert b'"AVRO"' in connection.sock.makefile("rb").read()


def test_http_connections_count_against_the_nodes_limit():
    with Cluster(broker_config={"max.connections": 1}) as cluster:
        rest = Rest(cluster.schema_registry_url)
        with closing(rest.connect()) as first:
            first.request("GET", "/")
            assert first.getresponse().read() == b"{}"
            with pytest.raises(ConnectionError):
                rest("GET", "/")


def test_http_can_be_turned_off(caplog):
    with Cluster(broker_config={"http.enable": False}) as cluster:
        with pytest.raises(ConnectionError):
            Rest.at(cluster.node(1))("GET", "/")
        assert "it speaks HTTP" in caplog.text
        with pytest.raises(ValueError, match=r"http\.enable"):
            _ = cluster.schema_registry_url
        with pytest.raises(ValueError, match=r"http\.enable"):
            cluster.send("orders", ["x"], schema='"string"')
        cluster.send("orders", [b"\0\0\0\0\1\0"])
        with pytest.raises(ValueError, match=r"http\.enable"):
            cluster.decode(*cluster.records("orders"))
    with pytest.raises(ConfigError, match=r"http\.enable is false"):
        Cluster(broker_config={"http.enable": False, "http.port": 8081})


def test_a_port_of_its_own_has_the_security_of_the_listener():
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        with Cluster(users=USERS, broker_config={"http.port": port}) as cluster:
            for url in (f"http://127.0.0.1:{port}", cluster.schema_registry_url):
                assert Rest(url).error("GET", "/subjects") == 40101
                assert Rest(url, user="alice", password=USERS["alice"])("GET", "/subjects") == []


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
def test_a_password_works_over_https_until_it_is_changed(mechanism):
    settings = {
        "sasl.enabled.mechanisms": mechanism,
        "connection.failed.authentication.delay.ms": 0,
    }
    with Cluster(tls=True, users=USERS, broker_config=settings) as cluster:

        def reply(user, password, **headers):
            url, tls = cluster.schema_registry_url, tls_of(cluster)
            return Rest(url, user=user, password=password, tls=tls).reply("GET", "/", **headers)

        assert reply(None, None).headers["WWW-Authenticate"].startswith("Basic ")
        assert reply(None, None, Authorization="Basic ÿ").status == 401
        assert [reply("alice", each).status for each in (USERS["alice"], "", "x")] == [
            200,
            401,
            401,
        ]
        access.add_user(cluster._session, "carol", "first")
        assert reply("carol", "first").status == reply("carol", "first").status == 200
        access.add_user(cluster._session, "carol", "second")
        assert (reply("carol", "first").status, reply("carol", "second").status) == (401, 200)
        access.delete_user(cluster._session, "carol")
        assert reply("carol", "second").status == 401


def test_a_certificate_names_the_user():
    with Cluster(tls=True, broker_config=ACLS_ON | {"ssl.client.auth": "required"}) as cluster:
        rest = Rest(cluster.schema_registry_url, tls=tls_of(cluster, "alice"))
        assert "alice" in rest.reply("GET", "/subjects/orders-key/versions").body["message"]
        with pytest.raises(OSError):
            Rest(cluster.schema_registry_url, tls=tls_of(cluster))("GET", "/")


def test_subjects_follow_the_acls_of_their_topics_on_every_node():
    settings = ACLS_ON | {"super.users": "User:admin"}
    with Cluster(nodes=2, users=USERS, broker_config=settings) as cluster:
        (admin, _), everywhere = (
            [Rest(f"http://{n.address}", user=user, password=USERS[user]) for n in cluster.nodes]
            for user in USERS
        )
        secret = admin.register("secret-value", avro("x"))
        admin.register("common", avro("y"))
        allow(cluster, "alice", Op.WRITE)
        for alice in everywhere:
            own = alice.register("orders-value", SCHEMA)
            assert alice("GET", f"/schemas/ids/{own}") and alice("GET", "/subjects/common/versions")
            assert alice("GET", "/subjects") == ["common", "orders-value"]
            assert [each["subject"] for each in alice("GET", "/schemas")] == alice(
                "GET", "/subjects"
            )
            for denied in (
                ("GET", f"/schemas/ids/{secret}"),
                ("GET", "/subjects/secret-value/versions/1"),
                ("POST", "/subjects/orders-key/versions", referring("secret-value")),
                ("POST", "/subjects/orders-key/versions", SCHEMA | {"id": 9}),
                ("POST", "/subjects/common/versions", SCHEMA),
                ("DELETE", "/subjects/orders-value"),
                ("PUT", "/config/orders-value", {"compatibility": "NONE"}),
                ("PUT", "/mode", {"mode": "READONLY"}),
            ):
                assert alice.error(*denied) == 40301, denied
        allow(cluster, "alice", Op.DELETE)
        allow(cluster, "alice", Op.ALTER, ResourceType.CLUSTER, "kafka-cluster")
        assert (
            alice("DELETE", "/subjects/orders-value") == alice("DELETE", "/subjects/common") == [1]
        )
