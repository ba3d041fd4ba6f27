"""Crashes have the same outcome on every system."""

import itertools

import pytest
from confluent_kafka import Producer

from tests.support.plain import values
from tinybroker import Cluster
from tinybroker.log.storage.checkpoint import CheckpointFile
from tinybroker.ports.native import machine
from tinybroker.ports.os_disk import OsDisk


def test_three_processes_die_in_turn_under_load_and_nothing_is_lost_or_doubled():
    with Cluster(nodes=3, processes=True) as cluster:
        cluster.create_topic("orders", config={"internal.segment.bytes": 2000})
        settings = {"enable.idempotence": True, "batch.num.messages": 10}
        producer = Producer({"bootstrap.servers": cluster.bootstrap_servers, **settings})
        numbers, failures = itertools.count(), []

        def send(count):
            for number in itertools.islice(numbers, count):
                producer.produce("orders", b"%d" % number, on_delivery=report)

        def report(error, _):
            failures.extend([error] if error else [])

        for fault in ("kill", "power_off", "kill"):
            leader = cluster.leader("orders")
            send(200)
            producer.poll(60)  # the first are acknowledged, and the rest are under way
            getattr(leader, fault)()
            send(100)
            assert producer.flush(120) == 0
            leader.restart()
            cluster.wait_until_healthy(timeout=60)
        assert failures == []
        assert [int(record.value) for record in cluster.records("orders")] == list(range(900))


@pytest.mark.parametrize("has_boot_id", [True, False])
def test_two_of_three_killed_nodes_bring_the_partition_back(monkeypatch, has_boot_id):
    if not has_boot_id:
        monkeypatch.setattr(machine, "boot_id", lambda: "")
    with Cluster(nodes=3) as cluster:
        cluster.create_topic("orders", partitions=3)
        for partition in range(3):
            cluster.log("orders", partition=partition).append(b"a")
        for node in cluster.nodes:
            node.kill()
        for node in cluster.nodes[:2]:
            node.restart()
        assert [cluster.log("orders", partition=n).append(b"b") for n in range(3)] == [1, 1, 1]
        assert values(cluster, "orders") == [b"a", b"b"]


@pytest.mark.parametrize(("boot_id", "trusted"), [("one", True), ("", False)])
def test_a_node_on_its_own_without_a_boot_id_assumes_a_reboot(
    tmp_path, monkeypatch, boot_id, trusted
):
    monkeypatch.setattr(machine, "boot_id", lambda: boot_id)
    before, after = (CheckpointFile(OsDisk(), f"{tmp_path}/checkpoint") for _ in range(2))
    before.write(before.begin({}), {})
    assert after.load() and after.same_boot == trusted
