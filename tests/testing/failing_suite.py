"""A user's tests that all go wrong. test_plugin.py runs them, and reads what pytest reports."""

import asyncio
from contextlib import closing

import pytest
from confluent_kafka import Consumer, Producer

from tests.support.plain import break_an_invariant
from tests.support.waiting import wait_until
from tinybroker import Cluster, connect
from tinybroker.client import groups


def consumer(cluster, topic, **settings):
    defaults = {"group.id": "billing", "fetch.wait.max.ms": 10}
    client = Consumer({"bootstrap.servers": cluster.bootstrap_servers, **defaults, **settings})
    client.subscribe([topic])
    return closing(client)


def crash(cluster):
    cluster._supervisor.run(cluster._supervisor.members[0].call(break_an_invariant))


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
    groups.commit(kafka_cluster._session, "billing", {("orders", 0): 1})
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


def test_crash_blocked(kafka_cluster):
    kafka_cluster.create_topic("orders")
    with consumer(kafka_cluster, "orders", **{"enable.auto.commit": False}) as client:
        crash(kafka_cluster)
        while True:
            client.poll()


def test_crash_blocked_in_a_loop(kafka_cluster):
    crash(kafka_cluster)
    asyncio.run(asyncio.Event().wait())


def test_crash_unnoticed(kafka_cluster_session):
    (node,) = kafka_cluster_session.nodes
    crash(kafka_cluster_session)
    wait_until(lambda: not node.running)
