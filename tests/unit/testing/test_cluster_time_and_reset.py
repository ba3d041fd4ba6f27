import threading
from datetime import timedelta

import pytest
from confluent_kafka import Consumer, Producer

from tests.support.client import SupportClient
from tests.support.plain import metadata, values
from tests.support.waiting import wait_until
from tinybroker import ArgumentError, BrokerError


@pytest.fixture
def member():
    """Runs a consumer of "orders" in group "app", and lists the assignments that it gets."""
    stop, assignments = threading.Event(), []

    def consume(cluster):
        settings = {"group.id": "app", "heartbeat.interval.ms": 50, "fetch.wait.max.ms": 20}
        consumer = Consumer({"bootstrap.servers": cluster.bootstrap_servers, **settings})
        consumer.subscribe(["orders"], on_assign=lambda _, given: assignments.append(given))
        while not stop.is_set():
            consumer.poll(0.02)
        consumer.close()

    threads = []

    def start(cluster):
        threads.append(threading.Thread(target=consume, args=[cluster]))
        threads[-1].start()
        wait_until(lambda: assignments, "the first assignment")
        return assignments

    yield start
    stop.set()
    for thread in threads:
        thread.join()


def test_advancing_the_clock_expires_old_records_but_not_later_ones(trio):
    log = trio.log("orders")
    log.append(b"old")
    epoch = metadata(trio.nodes[0], "orders").topics[0].partitions[0].leader_epoch
    trio.advance_clock(timedelta(days=6))
    log.append(b"new")
    assert values(trio, "orders") == [b"old", b"new"]
    trio.advance_clock(timedelta(days=2))
    with pytest.raises(BrokerError, match="the log starts at offset 1 and ends at 2"):
        log.read(0)
    assert values(trio, "orders", 1) == [b"new"]
    assert metadata(trio.nodes[0], "orders").topics[0].partitions[0].leader_epoch == epoch


def test_a_restarted_node_remembers_the_time_that_was_skipped(single):
    single.log("orders").append(b"old")
    single.advance_clock(timedelta(days=4))
    single.nodes[0].restart()
    single.advance_clock(timedelta(days=4).total_seconds())
    assert single.log("orders").latest() is None


def test_advancing_the_clock_expires_an_empty_groups_offsets(single):
    single.create_topic("orders")
    SupportClient(single).commit("app", {("orders", 0): 5})
    single.advance_clock(timedelta(days=6))
    assert SupportClient(single).committed("app") == {("orders", 0): 5}
    single.advance_clock(timedelta(days=2))
    assert SupportClient(single).committed("app") == {}


@pytest.mark.parametrize("by", [timedelta(seconds=-1), "1d", float("nan")])
def test_the_clock_only_moves_forwards(single, by):
    with pytest.raises(ArgumentError, match="the clock moves forwards"):
        single.advance_clock(by)


def test_compact_keeps_the_last_value_of_each_key(trio):
    trio.create_topic("prices", config={"cleanup.policy": "compact"})
    for key, value in [(b"x", b"1"), (b"y", b"2"), (b"x", b"3")]:
        trio.log("prices").append(value, key=key)
    trio.compact("prices")
    assert values(trio, "prices") == [b"2", b"3"]
    with pytest.raises(ArgumentError, match=r"does not have cleanup\.policy=compact"):
        trio.compact("orders")
    with pytest.raises(BrokerError, match="'missing' does not exist"):
        trio.compact("missing")


def test_rebalance_makes_a_groups_members_join_again(single, member):
    single.create_topic("orders")
    assignments = member(single)
    single.rebalance("app")
    wait_until(lambda: len(assignments) == 2, "a second assignment")
    with pytest.raises(BrokerError, match="GROUP_ID_NOT_FOUND"):
        single.rebalance("nobody")


def test_a_groups_offsets_move_with_its_coordinator(trio):
    SupportClient(trio).commit("app", {("orders", 0): 5})
    old = trio.coordinator("app")
    old.kill()
    assert trio.coordinator("app") is not old
    assert SupportClient(trio).committed("app") == {("orders", 0): 5}


def test_reset_empties_the_cluster_and_keeps_its_ports(trio):
    trio.log("orders").append(b"a")
    SupportClient(trio).commit("app", {("orders", 0): 1})
    servers = trio.bootstrap_servers
    metadata(trio.nodes[0])
    trio.nodes[1].kill()
    trio.reset()
    assert trio.requests() == []
    assert trio.bootstrap_servers == servers
    for node in trio.nodes:
        assert [topic.name for topic in metadata(node).topics if not topic.is_internal] == []
    assert SupportClient(trio).list_groups() == []
    assert trio.log("orders").append(b"b") == 0


def test_reset_never_lowers_a_leader_epoch(trio):
    trio.leader("orders").restart()
    (before,) = SupportClient(trio).describe_topic("orders").partitions
    trio.reset()
    trio.create_topic("orders")
    (after,) = SupportClient(trio).describe_topic("orders").partitions
    assert after.leader_epoch >= before.leader_epoch > 0


def test_a_long_lived_idempotent_producer_carries_on_after_a_reset(single):
    producer = Producer({"bootstrap.servers": single.bootstrap_servers, "enable.idempotence": True})
    for value in (b"before", b"after"):
        single.reset()
        single.create_topic("orders")
        producer.produce("orders", value)
        assert producer.flush(30) == 0
        assert values(single, "orders") == [value]
