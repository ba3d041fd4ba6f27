"""One release with every value in use: TLS, users, ACLs, access from outside, metrics, topics."""

import json
import urllib.request

import pytest

import tinybroker
from tests.kubernetes.releases import NAME, namespace
from tests.kubernetes.traffic import Traffic
from tests.support.processes import run

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

ZONE = "topology.kubernetes.io/zone"
PASSWORDS = {"admin": 'a "$(HOME)" \\ pass', "alice": "wönderland"}
VALUES = {
    "tls": {"secretName": "certificate", "clientAuth": "required"},
    "users": {"secretName": "users"},
    "external": {"enabled": True, "maxReplicas": 4, "firstNodePort": 31000},
    "metrics": {"enabled": True},
    "rackLabel": ZONE,
    "spread": {"zones": "required"},
    "log": {"format": "json"},
    "settings": {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "log.retention.ms": 259_200_000,
    },
    "topics": [{"name": "orders", "partitions": 2, "replicationFactor": 3}],
}


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    with namespace() as release:
        (host,) = release.get("nodes")["items"]
        release.kubectl("label", "--overwrite", "node", host["metadata"]["name"], f"{ZONE}=west")
        release.outside = host["status"]["addresses"][0]["address"]
        folder = tmp_path_factory.mktemp("secrets")
        release.key, release.certificate = str(folder / "tls.key"), str(folder / "tls.crt")
        names = f"DNS:{NAME}.{release.domain},DNS:*.{NAME}-nodes.{release.domain}"
        openssl = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=tinybroker -keyout tls.key"
        openssl += f" -out tls.crt -addext subjectAltName={names},IP:{release.outside}"
        run(openssl.split(), cwd=folder)
        files = ["tls.key", "tls.crt", "ca.crt=tls.crt"]
        create = ["create", "secret", "generic"]
        release.kubectl(*create, "certificate", *(f"--from-file={f}" for f in files), cwd=folder)
        release.kubectl(
            *create, "users", *(f"--from-literal={n}={p}" for n, p in PASSWORDS.items())
        )
        try:
            release.install(VALUES)
            release.await_health(3)
        except BaseException:
            print(release.report())
            raise
        yield release


def login(release, user, password=None):
    return {
        "security.protocol": "SASL_SSL",
        "sasl.mechanism": "SCRAM-SHA-256",
        "sasl.username": user,
        "sasl.password": password or PASSWORDS[user],
    }


def connect(release, user, password=None):
    with open(release.key) as key, open(release.certificate) as certificate:
        stores = {"ssl.keystore.key": key.read(), "ssl.truststore.location": release.certificate}
        stores["ssl.keystore.certificate.chain"] = certificate.read()
    security = login(release, user, password) | stores
    return tinybroker.connect(f"{release.outside}:31000", security=security)


def test_helm_test_and_commands_in_a_pod_need_no_flags(release):
    assert "Wrote and read" in release.helm("test", "t", "--logs").stdout
    assert {node["rack"] for node in release.members().values()} == {"west"}


def test_a_client_outside_is_told_the_node_ports_and_needs_its_password_and_an_acl(release):
    with pytest.raises(tinybroker.TinybrokerError, match=r"(?i)authentication"):
        connect(release, "alice", "wrong")
    with connect(release, "alice") as client:
        with pytest.raises(tinybroker.BrokerError, match="AUTHORIZATION_FAILED"):
            client.log("orders").append(b"refused")
        release.exec(0, "tinybroker acls add alice --operation write --topic orders")
        assert client.log("orders").append(b"allowed") == 0
        told = {node: str(at) for node, at in client._session.brokers.items()}
    assert told == {node: f"{release.outside}:{31001 + node}" for node in range(3)}


def test_metrics_are_on_the_port_that_the_pod_names(release):
    pod = release.pods()[0]
    port = pod["metadata"]["annotations"]["prometheus.io/port"]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{pod['status']['podIP']}:{port}/metrics") as response:
        assert "\ntinybroker_live_brokers 3" in response.read().decode()


def test_topics_follow_the_values_without_a_restart(release):
    def upgrade(**topic):
        return release.upgrade(VALUES | {"topics": [{"name": "orders", **topic}]}, check=False)

    before = release.uids()
    assert upgrade(partitions=4, config={"segment.ms": 86_400_000}).returncode == 0
    described = json.loads(release.exec(0, "tinybroker topics describe orders --json"))
    assert len(described["partitions"]) == 4
    describe = f"kafka-configs -b {release.address} --command-config /tmp/client.properties"
    settings = release.exec(0, f"{describe} --describe --all --topic orders")
    assert "segment.ms=86400000" in settings
    assert "retention.ms=259200000" in settings
    assert "topics: orders has 4 partitions" in upgrade(partitions=3).stderr
    assert release.uids() == before


def test_it_grows_and_shrinks_under_traffic_from_outside(release):
    stores = {"ssl.key.location": release.key, "ssl.certificate.location": release.certificate}
    security = {**login(release, "admin"), **stores, "ssl.ca.location": release.certificate}
    with Traffic(f"{release.outside}:31000", **security) as traffic:
        release.scale(4)
        release.await_health(4)
        assert release.members()[3]["replicas"] > 0
        traffic.await_progress()
        release.scale(3)
        release.await_health(3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tls": {"secretName": "absent"}}, 'tls.secretName: there is no Secret "absent"'),
        ({"tls": {"secretName": "users"}}, 'tls.secretName: the Secret "users" has no "tls.crt"'),
        ({"users": {"secretName": "users", "admin": "root"}}, 'the Secret "users" has no "root"'),
        ({"users": {}}, "cannot go from SASL_SSL to SSL one by one"),
        ({"metrics": {"enabled": True, "podMonitor": {"enabled": True}}}, "Prometheus operator"),
    ],
)
def test_a_value_that_does_not_fit_the_cluster_is_refused(release, change, message):
    refusal = release.upgrade(VALUES | change, check=False)
    assert refusal.returncode != 0
    assert message in refusal.stderr
