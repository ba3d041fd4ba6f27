"""The compose files in docker/."""

import contextlib
import itertools
import threading

import pytest
from kafka import KafkaProducer

from tests.docker.projects import (
    assert_round_trip,
    consume,
    produce,
    started,
    status,
    wait_until_healthy,
)
from tests.support.docker import ROOT, container, docker
from tests.support.waiting import wait_until

CLUSTER = ROOT / "docker" / "compose.cluster.yaml"
VALUES = [b"%03d" % number for number in range(200)]


class Load:
    """Writes to every partition without a pause, and notes what is acknowledged."""

    def __init__(self, servers, topic, partitions):
        self.acknowledged = []
        self._rounds = 0
        self._stopping = False
        self._thread = threading.Thread(target=self._write, args=(servers, topic, partitions))
        self._thread.start()

    def wait_for_progress(self):
        wanted = self._rounds + 5
        wait_until(lambda: self._rounds >= wanted, "writes to every partition", timeout=120)

    def close(self):
        self._stopping = True
        self._thread.join()

    def _write(self, servers, topic, partitions):
        producer = KafkaProducer(bootstrap_servers=servers, acks="all", request_timeout_ms=2000)
        numbers = itertools.count()
        with contextlib.closing(producer):
            while not self._stopping:
                values = [b"%d" % next(numbers) for _ in range(partitions)]
                sent = [producer.send(topic, value, partition=n) for n, value in enumerate(values)]
                producer.flush()
                good = [value for value, each in zip(values, sent, strict=True) if each.succeeded()]
                self.acknowledged += good
                self._rounds += good == values


def create(project, topic, partitions):
    project["kafka-1"].exec(f"tinybroker topics create {topic} --partitions {partitions}")


def test_no_acknowledged_record_is_lost_to_a_kill_a_cut_or_a_down(tmp_path):
    with started(CLUSTER, tmp_path) as project:
        first, second, third = (project[f"kafka-{n}"] for n in (1, 2, 3))
        create(project, "orders", 3)
        with contextlib.closing(Load(project.addresses, "orders", 3)) as load:
            load.wait_for_progress()
            docker("kill", first.name)
            load.wait_for_progress()
            docker("start", first.name)
            wait_until_healthy(third, 3)
            docker("network", "disconnect", project.network, second.name)
            load.wait_for_progress()
            wait_until(lambda: second.exec("tinybroker-health", check=False).returncode == 1)
            docker("network", "connect", "--alias=kafka-2", project.network, second.name)
            wait_until_healthy(third, 3)
            load.wait_for_progress()
        project("down")
        project.compose.start()
        stored = consume(project.addresses, "orders")
        assert set(load.acknowledged) <= set(stored)
        assert len(stored) == len(set(stored))
        seen = project.from_a_container("tinybroker consume orders --bootstrap kafka-2:9092")
        assert sorted(seen.encode().split()) == sorted(stored)


@pytest.mark.slow
@pytest.mark.parametrize("file", [ROOT / "compose.yaml", ROOT / "docker" / "compose.yaml"])
def test_one_node_serves_the_host_and_other_containers_at_once(file, tmp_path):
    with started(file, tmp_path) as project:
        project.from_a_container("echo a | tinybroker produce t --bootstrap kafka:9092")
        assert consume(project.addresses[0], "t") == [b"a"]
        assert project["kafka"].complaints == []


@pytest.mark.slow
def test_the_first_node_founds_no_second_cluster_when_its_volume_is_lost(tmp_path):
    with started(CLUSTER, tmp_path) as project:
        create(project, "orders", 3)
        produce(project.addresses, "orders", VALUES)
        cluster_id = wait_until_healthy(project["kafka-1"], 3)["cluster_id"]
        project("down")
        docker("volume", "rm", f"{project.name}_kafka-1")
        project("up", "--detach", "kafka-1")
        assert "is ready" not in project["kafka-1"].wait_for_log("Still waiting to join").log
        project.compose.start()
        assert wait_until_healthy(project["kafka-1"], 3)["cluster_id"] == cluster_id
        assert sorted(consume(project.addresses[0], "orders")) == VALUES


@pytest.mark.slow
def test_scaled_nodes_join_take_a_share_and_keep_it_through_down_and_up(tmp_path):
    def replicas(nodes):
        return {n["id"]: n["replicas"] for n in wait_until_healthy(first(), nodes)["nodes"]}

    def first():
        return project["kafka-1"]

    with started(CLUSTER, tmp_path) as project:
        create(project, "orders", 10)
        produce(project.addresses, "orders", VALUES)
        project("up", "--wait", "--scale=extra=2")
        wait_until(lambda: replicas(5) == dict.fromkeys(range(1, 6), 6), "even shares")
        assert_round_trip(project.addresses)
        project("down")
        project("up", "--wait", "--scale=extra=3")
        assert sorted(replicas(6)) == [1, 2, 3, 4, 5, 6]
        assert sorted(consume(project.addresses, "orders")) == VALUES

        first().exec("tinybroker cluster remove 6")
        wait_until(lambda: "its data deleted" in project("logs", "extra"), "node 6 to stop")
        assert len(status(first())["nodes"]) == 5
        project("up", "--wait", "--scale=extra=3")
        assert 6 in replicas(6)


@pytest.mark.slow
def test_nodes_without_advertised_listeners_come_back_with_each_others_addresses(network):
    def nodes(order, stack):
        found = {}
        for name in order:
            options = [f"--network={network}", f"--network-alias={name}"]
            options.append(f"--volume={network}-{name}:/var/lib/kafka/data")
            join = "" if name == "a" else "a:9092"
            found[name] = stack.enter_context(container(*options, TINYBROKER_JOIN=join))
        return {name: node.ready() for name, node in found.items()}

    try:
        with contextlib.ExitStack() as stack:
            before = nodes("abc", stack)
            addresses = {name: node.ip for name, node in before.items()}
            wait_until_healthy(before["a"], 3)
            before["a"].exec("tinybroker topics create t --partitions 6")
            produce(f"{addresses['a']}:9092", "t", VALUES)
        with contextlib.ExitStack() as stack:
            after = nodes("bca", stack)
            assert all(node.ip != addresses[name] for name, node in after.items())
            assert {node.ip for node in after.values()} == set(addresses.values())
            wait_until_healthy(after["b"], 3)
            assert sorted(consume(f"{after['c'].ip}:9092", "t")) == VALUES
    finally:
        docker("volume", "rm", "--force", *(f"{network}-{name}" for name in "abc"))
