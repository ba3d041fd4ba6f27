"""One release on default values. Each test finds three healthy nodes, and leaves them so."""

import contextlib
import json
import urllib.request

import pytest

import tinybroker
from tests.kubernetes.releases import NAME, eventually, is_ready, namespace
from tests.kubernetes.traffic import Traffic

pytestmark = pytest.mark.timeout(900)

# Several times what one fetch takes, so that a throttle holds up the copy.
BULK = [bytes([number]) * 500_000 for number in range(8)]


@pytest.fixture(scope="module")
def installed():
    with namespace() as release:
        release.install()
        try:
            release.cluster_id = release.await_health(3)["cluster_id"]
        except BaseException:
            print(release.report())
            raise
        yield release


@pytest.fixture
def release(installed):
    yield installed
    assert installed.await_health(3)["cluster_id"] == installed.cluster_id


def http(url, body=None, **headers):
    request = urllib.request.Request(f"http://{url}", body and json.dumps(body).encode(), headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return response.read().decode()


def fill(release, topic, partitions, replicas, values):
    """Returns a check that all of it is still there."""
    with tinybroker.connect(release.address, timeout=120) as client:
        throttled = {"follower.replication.throttled.replicas": "*"} if values is BULK else {}
        client.create_topic(
            topic, partitions=partitions, replication_factor=replicas, config=throttled
        )
        for partition in range(partitions):
            for value in values:
                client.log(topic, partition=partition).append(value)

    def check():
        with tinybroker.connect(release.address, timeout=120) as client:
            for partition in range(partitions):
                assert [r.value for r in client.log(topic, partition=partition).read(0)] == values
        release.exec(1, f"tinybroker topics delete {topic}")

    return check


@contextlib.contextmanager
def copying_held_up(release):
    alter = "kafka-configs --bootstrap-server localhost:9092 --alter --broker-defaults"
    release.exec(1, f"{alter} --add-config follower.replication.throttled.rate=1")
    try:
        yield
    finally:
        release.exec(1, f"{alter} --delete-config follower.replication.throttled.rate")


def test_an_install_gives_three_nodes_with_claims_and_one_service_for_all(release):
    assert sorted(release.claims()) == [f"data-{NAME}-{number}" for number in range(3)]
    assert all(node["voter"] for node in release.members().values())
    release.exec(0, "tinybroker topics create greetings")
    release.exec(1, "tinybroker produce greetings", stdin="hello\n")
    with tinybroker.connect(release.address, timeout=120) as client:
        assert client.log("greetings").latest().value == b"hello"
    as_json = {"Content-Type": "application/json"}
    http(f"{release.address}/subjects/s/versions", {"schema": '"int"'}, **as_json)
    assert http(f"{NAME}.{release.namespace}:9092/subjects") == '["s"]'
    assert "<title>" in http(f"{release.address}/console/", Accept="text/html")
    assert "Wrote and read offset 0" in release.helm("test", "t", "--logs").stdout


def test_pod_0_loses_its_volume_and_comes_back_with_its_replicas(release):
    with Traffic(release.address) as traffic:
        replicas, claims = release.members()[0]["replicas"], release.claims()
        release.delete_claim(0)
        release.await_health(3, replaced=release.delete_pods(0))
        traffic.await_progress()
    assert release.claims()[f"data-{NAME}-0"] != claims[f"data-{NAME}-0"]
    assert release.status(0)["cluster_id"] == release.cluster_id
    assert release.members()[0]["replicas"] == replicas > 0
    assert release.members()[0]["voter"]


@pytest.mark.slow
def test_all_pods_restart_at_once_at_new_addresses_and_pod_0_without_its_volume(release):
    def addresses():
        return {pod["status"]["podIP"] for pod in release.pods().values()}

    with Traffic(release.address):
        before = addresses()
        release.delete_claim(0)
        release.await_health(3, replaced=release.delete_pods(0, 1, 2))
        assert not before & addresses()
    assert {release.status(number)["cluster_id"] for number in range(3)} == {release.cluster_id}


@pytest.mark.slow
def test_an_empty_pod_0_that_is_alone_founds_no_cluster(release):
    with Traffic(release.address):
        release.scale(0)
        release.await_pods(0)
        release.delete_claim(0)
        eventually(lambda: len(release.claims()) == 2, "the claim to go")
        release.scale(1)
        eventually(lambda: "Still waiting to join" in release.log(0), "pod 0 to wait")
        assert not is_ready(release.pods()[0])
        release.scale(3)
        release.await_health(3)
    assert release.status(0)["cluster_id"] == release.cluster_id


@pytest.mark.slow
def test_a_rolling_upgrade_waits_until_replicas_are_in_sync_and_fails_no_call(release):
    check = fill(release, "behind", 1, 3, BULK)
    with Traffic(release.address, registry=True) as traffic:
        with copying_held_up(release):
            release.delete_claim(0)
            (lost,) = release.delete_pods(0)
            eventually(lambda: release.uids().get(0, lost) != lost, "a new pod 0")
            eventually(lambda: "tinybroker is ready" in release.log(0), "pod 0 to serve")
            old = release.uids()
            release.upgrade({"settings": {"num.partitions": 2}})
            eventually(lambda: "does not stop yet" in release.log(2), "pod 2 to wait")
            traffic.await_progress()
            assert release.uids() == old
            assert not is_ready(release.pods()[0])
            assert release.get("poddisruptionbudget", NAME)["status"]["disruptionsAllowed"] == 0

        def upgraded():
            found = release.status() or release.status(0) or {"problems": []}
            assert {each["problem"] for each in found["problems"]} <= {"under-replicated"}
            return not set(old.values()) & set(release.uids().values())

        eventually(upgraded, "all pods to be replaced")
        release.await_health(3)
    assert not traffic.failed_calls
    check()
    release.exec(0, "tinybroker topics create upgraded")
    described = json.loads(release.exec(0, "tinybroker topics describe upgraded --json"))
    assert len(described["partitions"]) == 2


@pytest.mark.slow
def test_new_pods_take_their_share_and_only_scaling_down_drains_them(release):
    check = fill(release, "single", 10, 1, [b"only copy"])
    with Traffic(release.address) as traffic:
        release.scale(5)
        release.await_health(5)
        shares = {number: node["replicas"] for number, node in release.members().items()}
        assert max(shares.values()) - min(shares.values()) <= 2, shares

        release.await_health(5, replaced=release.delete_pods(4))
        for paused in (2, 0):
            release.scale(paused)
            eventually(lambda: len(release.pods()) == paused, "a pause")  # noqa: B023
        release.scale(5)
        release.await_health(5)
        assert {number: node["replicas"] for number, node in release.members().items()} == shares
        assert not [number for number in range(5) if "Joined cluster" in release.log(number)]

        traffic.await_progress()
        release.scale(3)
        release.await_pods(3)
        assert sorted(release.members()) == [0, 1, 2]
    check()


@pytest.mark.slow
def test_helm_grows_over_an_old_claim_and_shrinks_without_a_restart(release):
    def resize(count):
        release.upgrade({"replicaCount": count}, "--reuse-values", *release.overruling_kubectl())
        release.await_health(count)

    with Traffic(release.address):
        first = release.uids()
        release.scale(4)
        release.await_health(4)
        release.upgrade({}, "--reuse-values")
        assert release.get("statefulset", NAME)["spec"]["replicas"] == 4
        resize(3)
        claims = release.claims()
        resize(4)
        assert release.claims() == claims
        assert release.members()[3]["replicas"] > 0
        resize(3)
    assert release.uids() == first


@pytest.mark.slow
def test_a_drain_that_outlasts_its_grace_period_keeps_its_claim_and_its_membership(release):
    with Traffic(release.address):
        release.scale(4)
        release.await_health(4)
        check, claims = fill(release, "stuck", 4, 1, BULK), release.claims()
        with copying_held_up(release):
            release.scale(3)
            eventually(lambda: release.members()[3]["state"] == "leaving", "the drain to begin")
            release.delete_pods(3, flags=["--grace-period=1"])
            release.await_pods(3)
            assert release.members()[3]["replicas"] > 0
            assert release.claims() == claims
            assert "offline" in {each["problem"] for each in release.status()["problems"]}
        release.scale(4)
        release.await_health(4)
        check()
        release.scale(3)
        release.await_health(3)


@pytest.mark.slow
def test_a_member_that_was_left_out_after_a_pause_is_removed_and_can_join_again(release):
    with Traffic(release.address):
        for size in (4, 3, 4):
            if size == 3:
                release.scale(0)
                release.await_pods(0)
            release.scale(size)
            release.await_health(size)
        assert release.members()[3]["replicas"] > 0
        release.scale(3)
        release.await_health(3)
