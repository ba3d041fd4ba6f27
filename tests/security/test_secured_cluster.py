"""A secured cluster fails, recovers and keeps its secrets."""

import contextlib
import json
import logging
import socket
import ssl
import sys

import pytest

import tinybroker
from tests.compat.differential.answers import error_codes
from tests.support.batches import batch
from tests.support.configs import describe_request, edit_request
from tests.support.processes import Process, free_ports, run
from tests.support.security import (
    ACLS_ON,
    DENY,
    PLAIN_MODULE,
    acl,
    grant,
    jaas,
    log_in,
    password_of,
    store_user,
)
from tests.support.server import Server
from tests.support.topics import create_topic, fetch_request, produce_request
from tests.support.waiting import wait_until
from tests.support.wire import Connection
from tinybroker import ArgumentError, BrokerError, Cluster, StartupError, TimedOutError
from tinybroker.local.certificates import Authority
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.framing import SIZE
from tinybroker_protocol.messages.api_versions_request import ApiVersionsRequest
from tinybroker_protocol.messages.consumer_group_heartbeat_request import (
    ConsumerGroupHeartbeatRequest,
)
from tinybroker_protocol.messages.find_coordinator_request import FindCoordinatorRequest
from tinybroker_protocol.messages.metadata_request import MetadataRequest

USERS = {user: password_of(user) for user in ("admin", "alice", "bob")}
SETTINGS = {**ACLS_ON, "super.users": "User:admin"}
TOPIC_DENIED = {ErrorCode.TOPIC_AUTHORIZATION_FAILED}


@pytest.fixture
def guarded():
    """A node with ACLs, and a connection to it for each user."""
    with Cluster(users=USERS, broker_config=SETTINGS) as cluster:
        connections = [log_in(Connection(cluster.bootstrap_servers), user) for user in USERS]
        yield cluster, *connections
        for connection in connections:
            connection.close()


def connect(cluster, user, **changes):
    security = cluster.client_config("java", user=user) | changes
    return tinybroker.connect(cluster.bootstrap_servers, security=security)


def command(tmp_path, security, *arguments, **options):
    path = tmp_path / "client.properties"
    path.write_text("".join(f"{k}={v}\n" for k, v in {**security, "acks": "all"}.items()))
    where = ["--bootstrap", security["bootstrap.servers"], "--command-config", path]
    return run([sys.executable, "-m", "tinybroker", *arguments, *where], **options)


@pytest.mark.parametrize("processes", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("users", [USERS, None], ids=["scram", "certificates"])
def test_faults_work_through_tls(processes, users):
    settings = {**ACLS_ON, "sasl.enabled.mechanisms": "SCRAM-SHA-256"} if users else ACLS_ON
    settings = {**settings, "replica.lag.time.max.ms": 1000}
    with Cluster(
        nodes=3, processes=processes, tls=True, users=users, broker_config=settings
    ) as cluster:
        cluster.create_topic("orders")
        log = cluster.log("orders")
        log.append(b"first")
        old = cluster.leader("orders")
        cluster.isolate(old)
        assert cluster.leader("orders") is not old
        log.append(b"second")
        cluster.heal()
        cluster.wait_until_healthy()
        follower = next(node for node in cluster.nodes if node is not cluster.leader("orders"))
        follower.stall_replication()
        log.append(b"third")
        with pytest.raises(TimedOutError, match="in sync"):
            cluster.wait_until_healthy(timeout=0.2)
        for node in cluster.nodes:
            node.kill()
        cluster.heal()
        assert [record.value for record in log.read(0)] == [b"first", b"second", b"third"]


def test_a_certificate_names_the_principal():
    settings = {**ACLS_ON, "super.users": "User:CN=alice"}
    with Cluster(tls=True, broker_config=settings) as cluster:
        with connect(cluster, "alice") as alice:
            alice.create_topic("orders")
        for user, principal in (("bob", "User:CN=bob"), (None, "User:ANONYMOUS")):
            with connect(cluster, user) as other, pytest.raises(BrokerError, match=principal):
                other.create_topic("others")


def test_tls_that_cannot_be_trusted_is_refused_at_either_end(ways, tmp_path, caplog):
    cluster, stranger = ways["mutual"].cluster, Authority(str(tmp_path))
    good = ways["mutual"].config("java")
    for changes, cause in (
        ({"ssl.truststore.location": stranger.path}, "certificate verify failed"),
        ({"ssl.keystore.location": stranger.issue("alice")}, ""),
        ({"ssl.keystore.location": ""}, ""),
        ({"security.protocol": "PLAINTEXT"}, "TLS|plain text"),
    ):
        with pytest.raises(TimedOutError, match=f"no broker can be reached.*({cause})"):
            tinybroker.connect(cluster.bootstrap_servers, security=good | changes, timeout=0.3)
    assert "certificate verify failed" in caplog.text


def test_users_and_acls_are_managed_by_command_and_outlive_a_restart(tmp_path):
    with Cluster(tls=True, users=USERS, broker_config=SETTINGS) as cluster:
        admin = cluster.client_config("java")
        command(tmp_path, admin, "users", "add", "carol", stdin="pass word\r\n")
        rule = ["carol", "--operation", "all", "--topic", "team-", "--prefixed"]
        command(tmp_path, admin, "acls", "add", *rule)
        cluster.node(1).stop()
        cluster.heal()
        (user,) = json.loads(command(tmp_path, admin, "users", "list", "--json").stdout)
        assert user == {"user": "carol", "mechanisms": ["SCRAM-SHA-256", "SCRAM-SHA-512"]}
        assert "User:carol  Allow" in command(tmp_path, admin, "acls", "list").stdout
        login = {"sasl.username": "carol", "sasl.password": "pass word"}
        for mechanism in ("PLAIN", *user["mechanisms"]):
            with connect(cluster, None, **login, **{"sasl.mechanism": mechanism}) as carol:
                carol.log("team-orders").append(b"v")
                with pytest.raises(BrokerError, match="TOPIC_AUTHORIZATION_FAILED"):
                    carol.log("orders").append(b"v")
        command(tmp_path, admin, "acls", "delete", *rule)
        assert (
            "no such ACL" in command(tmp_path, admin, "acls", "delete", *rule, check=False).stderr
        )
        command(tmp_path, admin, "users", "delete", "carol")
        with pytest.raises(BrokerError, match="SASL_AUTHENTICATION_FAILED"):
            connect(cluster, None, **login)


def test_a_stored_password_replaces_a_configured_one_for_scram_until_a_reset(guarded):
    cluster, admin, alice, _ = guarded
    assert store_user(admin, "alice", password="rotated") == 0
    grant(admin, acl("all", "topic", "*"))
    scram = {"sasl.mechanism": "SCRAM-SHA-256"}
    connect(
        cluster, "alice", **scram, **{"sasl.username": "alice", "sasl.password": "rotated"}
    ).close()
    with pytest.raises(BrokerError, match="invalid credentials"):
        connect(cluster, "alice", **scram)
    cluster.reset()
    connect(cluster, "alice", **scram).close()
    assert error_codes(alice.call(fetch_request(create_topic(admin, "t"), {0: 0}))) == TOPIC_DENIED


def test_a_fetch_session_is_of_no_use_to_another_user(guarded):
    _, admin, alice, bob = guarded
    topic = create_topic(admin, "orders")
    grant(admin, acl("read", "topic", "orders"))
    session = alice.call(fetch_request(topic, {0: 0}, session_epoch=0)).session_id
    next_fetch = fetch_request(topic, {}, session_id=session, session_epoch=1)
    assert bob.call(next_fetch).error_code == ErrorCode.FETCH_SESSION_ID_NOT_FOUND
    bob.call(fetch_request(topic, {}, session_id=session, session_epoch=-1))
    assert alice.call(next_fetch).error_code == ErrorCode.NONE


def test_a_producer_in_full_flow_is_stopped_by_a_new_denial(tmp_path):
    protocols = {"listeners": "SASL_PLAINTEXT://127.0.0.1:0", "sasl.jaas.config": jaas(*USERS)}
    with (
        Server(tmp_path, settings=SETTINGS | protocols) as server,
        Connection(server.bootstrap_servers) as admin,
        Connection(server.bootstrap_servers) as alice,
    ):
        topic = create_topic(log_in(admin, "admin"), "orders")
        grant(admin, acl("write", "topic", "orders"))
        request = produce_request(topic, {0: batch(b"v")})
        log_in(alice, "alice")
        assert not any(error_codes(alice.call(request)) for _ in range(10))
        grant(admin, acl("write", "topic", "orders", permission_type=DENY))
        assert error_codes(alice.call(request)) == TOPIC_DENIED
        request.acks = 0
        with pytest.raises(ConnectionError):
            alice.call(request)
        assert "'User:alice' lacks Write on the Topic 'orders'" in server.log


def test_a_pattern_subscribes_only_to_topics_that_may_be_described(guarded):
    _, admin, alice, _ = guarded
    seen, _ = create_topic(admin, "seen"), create_topic(admin, "hidden")
    grant(admin, acl("read", "topic", "seen"), acl("read", "group", "g"))
    alice.call(FindCoordinatorRequest(coordinator_keys=["g"]))
    request = ConsumerGroupHeartbeatRequest(
        group_id="g",
        member_id="m",
        rebalance_timeout_ms=1000,
        subscribed_topic_regex=".*",
        topic_partitions=[],
    )
    assignment = wait_until(lambda: alice.call(request).assignment, "an assignment")
    assert [each.topic_id for each in assignment.topic_partitions] == [seen.id]


def test_a_guard_that_fails_shows_nothing_and_stops_no_node(guarded, monkeypatch):
    _, admin, alice, _ = guarded
    create_topic(admin, "hidden")
    monkeypatch.setattr("tinybroker.server.security.access.Access.sees_topic", None)
    response = alice.call(MetadataRequest(topics=None))
    assert (response.error_code, response.topics) == (ErrorCode.UNKNOWN_SERVER_ERROR, [])
    assert admin.call(MetadataRequest(topics=None)).topics


def test_everyone_is_allowed_only_where_no_acl_is():
    settings = {**SETTINGS, "allow.everyone.if.no.acl.found": True}
    with (
        Cluster(users=USERS, broker_config=settings) as cluster,
        Connection(cluster.bootstrap_servers) as bob,
    ):
        request = fetch_request(create_topic(log_in(bob, "bob"), "orders"), {0: 0})
        grant(bob, acl("write", "topic", "orders"))
        assert error_codes(bob.call(request)) == TOPIC_DENIED


def test_a_stranger_gets_few_and_small_requests(guarded, caplog):
    address = guarded[0].bootstrap_servers
    with Connection(address) as large, pytest.raises(ConnectionError):
        large.socket.sendall(SIZE.pack(16 * 1024 + 1))
        large.receive_frame()
    with Connection(address) as chatty, pytest.raises(ConnectionError):
        for _ in range(9):
            chatty.call(ApiVersionsRequest(), 0)
    assert "sasl.server.max.receive.size" in caplog.text
    assert "did not authenticate in 8 requests" in caplog.text


@pytest.mark.parametrize("security", [{"tls": True}, {"users": USERS}])
def test_a_silent_stranger_is_sent_away(monkeypatch, security):
    monkeypatch.setattr("tinybroker.server.network.authenticator.PATIENCE_MS", 500)
    with Cluster(**security) as cluster:
        host, port = cluster.bootstrap_servers.split(":")
        with socket.create_connection((host, port), 60) as silent:
            assert silent.recv(1) == b""


@pytest.mark.parametrize("protocol", ["PLAINTEXT", "SSL"])
def test_a_silent_client_with_nothing_to_prove_is_left_alone(tmp_path, protocol):
    authority, (port, sasl_port) = Authority(str(tmp_path)), free_ports(2)
    settings = {
        "listeners": f"{protocol}://127.0.0.1:{port},SASL_PLAINTEXT://127.0.0.1:{sasl_port}",
        "ssl.keystore.location": authority.issue("node"),
    }
    with (
        started_with_little_patience(tmp_path, settings),
        Connection(f"127.0.0.1:{port}") as silent,
    ):
        if protocol == "SSL":
            context = ssl.create_default_context(cafile=authority.path)
            context.check_hostname = False
            silent.socket = context.wrap_socket(silent.socket)
        with socket.create_connection(("127.0.0.1", sasl_port), 60) as later_stranger:
            assert later_stranger.recv(1) == b""
        assert silent.call(MetadataRequest(topics=[])).brokers


@contextlib.contextmanager
def started_with_little_patience(directory, settings):
    script = """
from tinybroker.cli import main
from tinybroker.server.network import authenticator
authenticator.PATIENCE_MS = 1000
main()
"""
    options = [f"--set={name}={value}" for name, value in settings.items()]
    command = [sys.executable, "-c", script, "serve", f"--set=log.dirs={directory}/data", *options]
    with Process(command, directory / "log") as node:
        node.wait_for(lambda: "is ready" in node.log, "the ready line")
        yield


def test_no_secret_is_shown(caplog):
    caplog.set_level(logging.DEBUG, "tinybroker")
    settings = {
        "listener.name.sasl_plaintext.scram-sha-512.sasl.jaas.config": jaas("x"),
        "ssl.key.password": "key-secret",
    }
    with Cluster(users=USERS, broker_config=settings) as cluster:
        with pytest.raises(BrokerError) as refusal:
            connect(cluster, None, **{"sasl.username": "alice", "sasl.password": "wrong-secret"})
        with Connection(cluster.bootstrap_servers) as connection:
            request = describe_request(4, "1", include_synonyms=True)
            log_in(connection, "alice")
            edits = [
                connection.call(edit_request(4, "1", (name, 0, "new-secret"))) for name in settings
            ]
            assert all(map(error_codes, edits))
            described = connection.call(request), edits
        shown = repr([described, cluster.requests(), refusal.value, caplog.text])
    assert "scram-sha-512.sasl.jaas.config" in shown and "SaslAuthenticate" in shown
    assert "Invalid username or password" in caplog.text
    assert "-secret" not in shown


def test_a_node_with_another_password_cannot_join_and_says_why(tmp_path):
    def node(name, users, **options):
        settings = {"listeners": "SASL_PLAINTEXT://127.0.0.1:0", "sasl.jaas.config": jaas(*users)}
        return Server(tmp_path / name, settings=settings, **options)

    with (
        node("first", ["node", "alice"]) as first,
        node("second", ["node"], join=first.bootstrap_servers),
        contextlib.ExitStack() as stack,
    ):
        stranger, user = (node(n, [n], join=first.bootstrap_servers) for n in ("stranger", "alice"))
        for outsider in (stranger, user):
            stack.callback(outsider.start(wait=False).kill)
        wait_until(lambda: "Invalid username or password" in stranger.log, "the cause")
        wait_until(lambda: "'User:alice' lacks ClusterAction" in first.log, "a denial")
        connection = log_in(stack.enter_context(Connection(first.bootstrap_servers)), "alice")
        assert len(connection.call(MetadataRequest(topics=[])).brokers) == 2


def test_the_login_of_a_jaas_line_is_a_user_only_where_nodes_present_it(tmp_path):
    inside, outside = free_ports(2)
    line = f'{PLAIN_MODULE} required username="%s" password="secret" user_alice="secret";'
    settings = SETTINGS | {
        "listeners": f"INSIDE://127.0.0.1:{inside},OUTSIDE://127.0.0.1:{outside}",
        "listener.security.protocol.map": "INSIDE:SASL_PLAINTEXT,OUTSIDE:SASL_PLAINTEXT",
        "inter.broker.listener.name": "INSIDE",
        "sasl.mechanism.inter.broker.protocol": "PLAIN",
        "sasl.jaas.config": line % "admin",
        "listener.name.inside.plain.sasl.jaas.config": line % "node",
    }

    def logs_in(port, user, mechanism):
        security = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": mechanism}
        security |= {"sasl.username": user, "sasl.password": "secret"}
        try:
            tinybroker.connect(f"127.0.0.1:{port}", security=security).close()
        except BrokerError as error:
            assert "SASL_AUTHENTICATION_FAILED" in str(error)
            return False
        return True

    with Server(tmp_path, settings=settings):
        for mechanism in ("PLAIN", "SCRAM-SHA-256"):
            assert logs_in(outside, "alice", mechanism)
            assert not logs_in(outside, "admin", mechanism)
        assert logs_in(inside, "node", "PLAIN")
        assert not logs_in(inside, "admin", "SCRAM-SHA-256")


@pytest.mark.slow
def test_voters_meet_on_a_controller_listener_with_its_own_protocol(tmp_path):
    ports = iter(free_ports(6))
    pairs = {n: (next(ports), next(ports)) for n in (1, 2, 3)}
    shared = {
        **ACLS_ON,
        "super.users": "User:ANONYMOUS",
        "controller.quorum.voters": ",".join(f"{n}@127.0.0.1:{p[1]}" for n, p in pairs.items()),
        "controller.listener.names": "CONTROLLER",
        "listener.security.protocol.map": "INSIDE:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT",
        "listener.name.inside.plain.sasl.jaas.config": jaas("node"),
    }
    servers = [
        Server(
            tmp_path / str(n),
            settings={
                **shared,
                "node.id": n,
                "listeners": f"INSIDE://127.0.0.1:{inside},CONTROLLER://127.0.0.1:{controller}",
            },
        )
        for n, (inside, controller) in pairs.items()
    ]
    try:
        for server in servers:
            server.start(wait=False)
        for server in servers:
            server.wait_until_ready()
        security = {"security.protocol": "SASL_PLAINTEXT", "sasl.jaas.config": jaas("node")}
        with tinybroker.connect(servers[0].bootstrap_servers, security=security) as client:
            client.create_topic("orders", replication_factor=3)
            assert client.log("orders").append(b"v") == 0
    finally:
        for server in servers:
            server.kill()


@pytest.mark.parametrize(
    ("options", "arguments", "cause"),
    [
        ({"tls": "yes"}, {}, "tls must be"),
        ({"users": {"alice": ""}}, {}, "non-empty"),
        ({"users": ["alice"]}, {}, "must be a dict"),
        ({"broker_config": ACLS_ON}, {}, "give the Cluster users"),
        ({}, {"user": "alice"}, "knows no users"),
        ({}, {"kind": "go"}, "only kafka-python"),
        ({"users": USERS}, {"user": "carol"}, "only admin, alice, bob"),
        ({"users": USERS}, {"mechanism": "GSSAPI"}, "only PLAIN"),
    ],
)
def test_a_wrong_argument_is_named(options, arguments, cause):
    with pytest.raises(ArgumentError, match=cause), Cluster(**options) as cluster:
        cluster.client_config(**{"kind": "java", **arguments})


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "tinybroker.local.certificates", None)
    with pytest.raises(StartupError, match="the extra `tls`: pip install cryptography"):
        Cluster(tls=True).start()


def test_with_security_off_none_of_it_is_loaded():
    script = "import sys, tinybroker\nwith tinybroker.Cluster() as c: c.log('t').append(b'v')"
    script += "\nprint(*sys.modules)"
    loaded = run([sys.executable, "-c", script]).stdout.split()
    marks = ("server.security", ".guards", ".authenticator", "rpc.login", ".tls", "cryptography")
    assert "tinybroker.server.apis.produce.produce" in loaded
    assert [name for name in loaded if any(mark in name for mark in marks)] == []
