"""A user's tests that all go wrong. test_pytest_plugin.py runs them, and reads the reports."""

import asyncio
import unittest
from contextlib import closing

import pytest
from aiokafka import AIOKafkaProducer
from confluent_kafka import Consumer, Producer

from tests.support.client import SupportClient
from tests.support.inside import break_an_invariant
from tests.support.waiting import wait_until
from tinybroker import Cluster, connect


def consumer(cluster, topic, **settings):
    defaults = {"group.id": "billing", "fetch.wait.max.ms": 10}
    client = Consumer({"bootstrap.servers": cluster.bootstrap_servers, **defaults, **settings})
    client.subscribe([topic])
    return closing(client)


@pytest.mark.kafka(node=3)
def test_unknown_option(kafka_cluster): ...


@pytest.mark.kafka(3)
def test_positional_option(kafka_cluster): ...


@pytest.mark.kafka(nodes=0)
def test_bad_count(kafka_cluster): ...


@pytest.mark.kafka(topics="orders")
def test_bad_topics(kafka_cluster): ...


@pytest.mark.kafka(topics={"a": {"retention.ms": 1}})
def test_bad_topic_option(kafka_cluster): ...


@pytest.mark.kafka(topics=["a b"])
def test_bad_topic_name(kafka_cluster): ...


@pytest.mark.kafka(broker_config={"num.partition": 3})
def test_bad_setting(kafka_cluster): ...


@pytest.mark.kafka(nodes=3)
def test_marker_without_its_fixture(kafka_cluster_session): ...


def test_latest(kafka_cluster_session):
    kafka_cluster_session.send("orders", [b"a", b"b"])
    with consumer(kafka_cluster_session, "orders") as client:
        wait_until(lambda: client.poll(0) or kafka_cluster_session.requests("Fetch"))
        assert client.poll(0)


def test_later_on_the_shared_cluster(kafka_cluster_session):
    assert not kafka_cluster_session.records("orders")


@pytest.mark.kafka(topics=["orders"])
def test_misspelt(kafka_cluster):
    with connect(kafka_cluster.bootstrap_servers) as client:
        client.log("ordrs").append(b"a")
    assert kafka_cluster.records("orders")


@pytest.mark.kafka(topics=["orders"])
def test_missing(kafka_cluster):
    with consumer(kafka_cluster, "Orders") as client:
        assert not client.poll(30).error()


@pytest.mark.kafka(topics=["orders"])
def test_open_transaction(kafka_cluster):
    servers = kafka_cluster.bootstrap_servers
    producer = Producer({"bootstrap.servers": servers, "transactional.id": "one"})
    producer.init_transactions(30)
    producer.begin_transaction()
    producer.list_topics("orders", 30)
    producer.produce("orders", b"a")
    producer.flush(30)
    assert kafka_cluster.records("orders")


@pytest.mark.kafka(topics=["orders"])
def test_unflushed(kafka_cluster):
    servers = kafka_cluster.bootstrap_servers
    producer = Producer(
        {"bootstrap.servers": servers, "enable.idempotence": True, "linger.ms": 100_000}
    )
    producer.produce("orders", b"a")
    wait_until(lambda: kafka_cluster.requests("InitProducerId"))
    assert kafka_cluster.records("orders")


@pytest.mark.kafka(topics=["orders"])
def test_starved(kafka_cluster):
    async def scenario():
        settings = kafka_cluster.client_config("aiokafka")
        producer = AIOKafkaProducer(**settings, enable_idempotence=True)
        await producer.start()
        while not await kafka_cluster.aio.requests("InitProducerId"):
            pass
        sending = asyncio.create_task(producer.send("orders", b"a"))
        try:
            kafka_cluster.wait_for_records("orders", 1, timeout=0.01)
        finally:
            sending.cancel()
            await producer.stop()

    asyncio.run(scenario())


def test_retention(kafka_cluster):
    kafka_cluster.send("orders", [b"a"])
    kafka_cluster.advance_clock(30 * 86_400)
    with connect(kafka_cluster.bootstrap_servers) as client:
        client.log("orders").read(0)


@pytest.mark.kafka(topics={"orders": 2})
def test_facts(kafka_cluster):
    kafka_cluster.fail("Produce", error="NOT_LEADER_OR_FOLLOWER", times=2)
    kafka_cluster.delay("Fetch", seconds=1, topic="other")
    with connect(kafka_cluster.bootstrap_servers) as client:
        client.log("orders").append(b"a")
        client.log("orders").append(b"b")
    SupportClient(kafka_cluster).commit("billing", {("orders", 0): 1})
    kafka_cluster.wait_for_lag("billing", 0, timeout=0)


def test_no_cause(kafka_cluster):
    kafka_cluster.send("orders-1", [b"a"])
    kafka_cluster.send("orders-2", [b"a"])
    with consumer(kafka_cluster, "orders-1", **{"auto.offset.reset": "earliest"}) as client:
        assert client.poll(30).value() == b"b"


def test_dead_cluster(kafka_cluster):
    kafka_cluster.nodes[0].kill()
    kafka_cluster.records("orders")


@pytest.fixture
def own():
    with Cluster() as cluster:
        yield cluster


def test_own_fixture(own):
    assert own.log("mine").append(b"a") == 1


def test_records(kafka_cluster, monkeypatch):
    monkeypatch.setattr("tinybroker.testing.report._PART_TIMEOUT", 30)  # all of it, however slow
    kafka_cluster.create_topic("orders", partitions=2)
    rows = [{"n": n, "at": 1000 + n} for n in range(6)]
    kafka_cluster.send("orders", rows, key="n", timestamp="at", partition=lambda row: row["n"] % 2)
    with connect(kafka_cluster.bootstrap_servers) as client:
        client.log("dead").append(b"\xff" * 500, headers=[("why", b"\x1b[2J\n"), ("why", None)])
        client.log("dead").append(None)
    pytest.fail("wrong")


def test_other_topics_on_the_shared_cluster(kafka_cluster_session):
    assert not kafka_cluster_session.log("refunds").append(b"b") + 1


def test_in_the_body():
    with Cluster() as cluster:
        assert cluster.log("mine").append(b"a") == 1


def test_closed_before():
    with Cluster() as cluster:
        offset = cluster.log("mine").append(b"a")
    assert offset == 1


def test_in_an_async_body():
    async def scenario():
        async with Cluster() as cluster:
            assert await cluster.aio.log("mine").append(b"a") == 1

    asyncio.run(scenario())


def test_left_open(request):
    cluster = Cluster().start()
    request.addfinalizer(cluster.close)
    assert cluster.log("mine").append(b"a") == 1


class TestOfUnittest(unittest.TestCase):
    def test_unittest(self):
        self.assertEqual(self.enterContext(Cluster()).log("mine").append(b"a"), 1)


def test_crash_in_the_body():
    with Cluster() as cluster:
        (node,) = cluster.nodes
        break_an_invariant(cluster)
        assert not wait_until(lambda: not node.running)


def test_crash_blocked(kafka_cluster):
    kafka_cluster.create_topic("orders")
    with consumer(kafka_cluster, "orders", **{"enable.auto.commit": False}) as client:
        break_an_invariant(kafka_cluster)
        while True:
            client.poll()


def test_crash_blocked_in_a_loop(kafka_cluster):
    break_an_invariant(kafka_cluster)
    asyncio.run(asyncio.Event().wait())


def test_crash_unnoticed(kafka_cluster_session):
    (node,) = kafka_cluster_session.nodes
    break_an_invariant(kafka_cluster_session)
    wait_until(lambda: not node.running)
