"""Who gets the console, and what it lets them do."""

import http.client
import ssl
import sys
import threading
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from tests.support.console import ConsoleApi, url_on
from tests.support.processes import run
from tests.support.registry import avro
from tests.support.security import ACLS_ON, password_of
from tests.support.waiting import wait_until
from tinybroker import Cluster
from tinybroker.client import access, groups
from tinybroker.config.acl_terms import AclOperation, PatternType, PermissionType, ResourceType
from tinybroker.console import app
from tinybroker.console.routes import ROUTES

JSON = {"Content-Type": "application/json"}
HTML = {"Accept": "text/html,application/xhtml+xml,*/*;q=0.8"}
# Enough for any route.
ARGUMENTS = {
    **dict.fromkeys(("topic", "to"), "secret"),
    "group": "secret",
    "subject": "secret-value",
    "partition": 0,
    "offset": 0,
    "partitions": 2,
    "name": "retention.ms",
    "value": "1",
    "format": "text",
    "offsets": [[0, 0]],
    "type": "AVRO",
}
SPECIAL = {
    "records": {"from": "oldest"},
    "preview_reset": {"to": "earliest"},
    "difference": {"from": 1, "to": 1},
}
LISTS = {"pulse", "topics", "topic_names", "groups", "transactions", "subjects"}


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture(params=["node", "supervisor"])
def url(cluster, request):
    return url_on(cluster.node(1)) if request.param == "node" else cluster.console_url


def ask(url, method="GET", body=None, tls=None, **headers):
    parts = urlsplit(url)
    kind, options = (
        (http.client.HTTPSConnection, {"context": tls}) if tls else (http.client.HTTPConnection, {})
    )
    with closing(kind(parts.netloc, timeout=60, **options)) as connection:
        connection.request(method, parts.path, body, headers)
        response = connection.getresponse()
        response.body = response.read()
        return response


def test_the_root_leads_a_browser_to_the_console(url):
    moved = ask(url.removesuffix("console/"), **HTML)
    assert (moved.status, moved.headers["Location"]) == (302, urlsplit(url).path)


def test_the_root_stays_the_registrys_for_other_clients(cluster):
    java = "text/html, image/gif, image/jpeg, *; q=.2, */*; q=.2"
    for accepted in ("*/*", "application/json", java):
        assert ask(f"{cluster.schema_registry_url}/", Accept=accepted).body == b"{}"


@pytest.mark.parametrize(
    ("path", "status"), [("", 200), ("static/app.js", 200), ("static/../app.py", 404), ("x", 404)]
)
def test_every_answer_has_the_policy(url, path, status):
    response = ask(url + path)
    assert response.status == status
    policy = response.headers["Content-Security-Policy"]
    assert "default-src 'self';" in policy and "frame-ancestors 'none';" in policy


def test_a_foreign_host_a_foreign_origin_and_a_form_are_refused(url):
    call = f"{url}api/pulse"
    assert ask(call, "POST", "{}", **JSON, Origin=f"http://{urlsplit(url).netloc}").status == 200
    assert ask(call, "POST", "{}", **JSON, Origin="http://other.example").status == 403
    assert ask(url, Host="other.example").status == 403
    assert ask(call, "POST", "{}", **{"Content-Type": "text/plain"}).status == 415
    assert ask(call).status == 405


def test_faults_need_the_supervisors_secret(cluster):
    assert ask(f"{url_on(cluster.node(1))}api/heal", "POST", "{}", **JSON).status == 404
    assert ask(f"http://{urlsplit(cluster.console_url).netloc}/console/").status == 403


@pytest.mark.parametrize("wrong", [[], {"a": 1}, -1, 2**70, "\ud800", True])
def test_a_wrong_argument_is_named_and_fails_nothing(cluster, wrong, caplog):
    cluster.log("secret").append(b"x")
    api = ConsoleApi(url_on(cluster.node(1)))
    for route in ROUTES.keys() - {"delete_topic"}:
        given = ARGUMENTS | SPECIAL.get(route, {})
        for name in ("topic", "group", "partition", "offsets", "unread", "page", "value"):
            assert "server's log" not in api.answer(route, **given | {name: wrong}).get("error", "")
    assert "topic must be str" in api.error("partitions", topic=1)
    assert [each.message for each in caplog.records if each.levelname == "ERROR"] == []


def test_a_read_only_console_refuses_every_change():
    with Cluster(broker_config={"console.read.only": True}) as cluster:
        cluster.log("secret").append(b"x")
        api = ConsoleApi(cluster.console_url)
        changes = ["create_topic", "configure_topic", "grow_topic", "purge_topic", "delete_topic"]
        changes += ["send", "send_again", "reset_offsets", "break_node", "heal", "advance", "demo"]
        for route in changes:
            assert "console.read.only" in api.error(route, **ARGUMENTS)
        assert len(api.browse("secret")) == 1


def test_a_secured_listener_guards_the_page_and_every_call_obeys_the_acls():
    users = {user: password_of(user) for user in ("admin", "alice")}
    settings = {"super.users": "User:admin", **ACLS_ON}
    with Cluster(nodes=2, tls=True, users=users, broker_config=settings) as cluster:
        cluster.send("secret", [{"id": 1}], schema=avro("id"))
        groups.commit(cluster._session, "secret", {("secret", 0): 1})
        url = f"{cluster.schema_registry_url}/console/"
        tls = ssl.create_default_context(
            cafile=cluster.client_config("confluent-kafka")["ssl.ca.location"]
        )
        refused = ask(url, tls=tls)
        assert refused.status == 401 and "Basic" in refused.headers["WWW-Authenticate"]
        admin, alice = (ConsoleApi(url, user, users[user], tls) for user in users)
        assert len(admin.browse("secret")) == 1  # so that its sessions and caches are there
        for route in ROUTES:
            answer = alice.answer(route, **ARGUMENTS | SPECIAL.get(route, {}))
            if route in LISTS:
                assert "secret" not in str(answer["result"]), route
            else:
                assert "AUTHORIZATION_FAILED" in answer["error"] or "(403" in answer["error"], route

        def allow(operation):
            what = operation, ResourceType.TOPIC, "secret", PatternType.LITERAL, "127.0.0.1"
            rule = access.AclBinding("User:alice", PermissionType.ALLOW, *what)
            access.add_acls(cluster._session, [rule])

        allow(AclOperation.DESCRIBE)
        (row,) = wait_until(lambda: alice("topics")["rows"])
        assert (row["name"], row["bytes"]) == ("secret", None)
        assert "AUTHORIZATION_FAILED" in alice.error("record", **ARGUMENTS)
        allow(AclOperation.READ)
        record = wait_until(lambda: alice.answer("record", **ARGUMENTS).get("result"))
        assert record["value"]["text"] == '{"id":1}'
        assert "AUTHORIZATION_FAILED" in alice.error("send", **ARGUMENTS)


def test_the_timeline_names_only_what_the_user_may_describe():
    users = {"alice": password_of("alice")}
    with Cluster(nodes=3, users=users, broker_config=ACLS_ON) as cluster:
        for topic in ("hidden", "mine"):
            cluster.create_topic(topic, partitions=3)
        what = AclOperation.DESCRIBE, ResourceType.TOPIC, "mine", PatternType.LITERAL, "*"
        rule = access.AclBinding("User:alice", PermissionType.ALLOW, *what)
        access.add_acls(cluster._session, [rule])
        alice = ConsoleApi(url_on(cluster.node(1)), "alice", users["alice"])
        wait_until(lambda: alice("replication")["picture"])
        cluster.node(3).kill()
        events = wait_until(lambda: alice("replication")["events"])
        assert all("mine-" in each["text"] for each in events)
        assert any("mine-0 and 2 other partitions" in each["text"] for each in events)


def test_once_no_page_calls_it_holds_no_thread_and_no_connection(monkeypatch):
    monkeypatch.setattr(app, "IDLE_S", 1.0)
    closed = []
    for kind in (app.SessionPool, app.ClusterWatch):
        close = kind.close
        monkeypatch.setattr(kind, "close", lambda self, f=close: (f(self), closed.append(self)))
    with Cluster() as cluster:
        api = ConsoleApi(cluster.console_url)
        assert api("demo", acks="all")["demo"]["running"]
        api("pulse")
        names = {"tinybroker-console", "tinybroker-demo"}
        wait_until(lambda: not names & {each.name for each in threading.enumerate()})
        assert len(closed) >= 2
        assert cluster.requests() == []


def test_a_cluster_and_its_registry_load_nothing_of_it():
    program = """
import sys, tinybroker
with tinybroker.Cluster() as cluster:
    cluster._running.registry.subjects()
print(*sys.modules)
"""
    loaded = run([sys.executable, "-c", program]).stdout.split()
    assert "tinybroker.server.http.gateway" in loaded
    assert [name for name in loaded if "console" in name.split(".")] == []
