"""A consumer that runs from one test into the next, across `reset()`."""

import asyncio
import contextlib
import threading

import aiokafka
import confluent_kafka
import kafka
import pytest

from tests.support.client import SupportClient
from tests.support.waiting import wait_until
from tinybroker import Cluster

HEARTBEAT_MS = 700  # long enough to read the next records before it
SETTINGS = {
    "group.consumer.min.heartbeat.interval.ms": HEARTBEAT_MS,
    "group.consumer.heartbeat.interval.ms": HEARTBEAT_MS,
    "auto.create.topics.enable": False,
}
PROCESSES = {"nodes": 3, "processes": True}


def confluent(cluster, protocol):
    settings = {"group.id": "app", "group.protocol": protocol, "auto.offset.reset": "earliest"}
    settings |= {"fetch.wait.max.ms": 20, "fetch.error.backoff.ms": 20}
    settings |= {"auto.commit.interval.ms": 50}
    if protocol == "classic":
        settings["heartbeat.interval.ms"] = HEARTBEAT_MS
    consumer = confluent_kafka.Consumer(cluster.client_config("confluent-kafka") | settings)
    consumer.subscribe(["orders"])

    def poll():
        message = consumer.poll(0.02)
        if message is None or message.error():
            assert message is None or message.error().code() != confluent_kafka.KafkaError._FATAL
            return []
        return [message.value()]

    return consumer, poll


def kafka_python(cluster, protocol):
    consumer = kafka.KafkaConsumer(
        "orders",
        group_id="app",
        auto_offset_reset="earliest",
        heartbeat_interval_ms=HEARTBEAT_MS,
        auto_commit_interval_ms=50,
        fetch_max_wait_ms=20,
        metadata_max_age_ms=100,
        **cluster.client_config("kafka-python"),
    )
    # kafka-python 3.0 drops an assignment that arrives between two polls, so each is long.
    return consumer, lambda: [r.value for some in consumer.poll(2000).values() for r in some]


@contextlib.contextmanager
def consuming(consumer, poll):
    seen, stop = [], threading.Event()

    def run():
        while not stop.is_set():
            seen.extend(poll())

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield seen
    finally:
        stop.set()
        thread.join()
        consumer.close()


def restart(cluster):
    cluster.nodes[0].restart()


def await_return(cluster):
    """A classic member that has already seen its topic go does not join, but waits for one."""

    def is_back():
        client, asked = SupportClient(cluster), cluster.requests(client_id="rdkafka")
        if client.list_groups():
            return client.describe_group("app").state == "Stable"
        told = [at for at, each in enumerate(asked) if each.api == "Heartbeat" and each.errors]
        return told and sum(each.api == "Metadata" for each in asked[told[0] :]) >= 3

    wait_until(is_back, "the member to join again, or to wait for its topic")


@pytest.mark.parametrize(
    ("client", "protocol", "meanwhile", "options"),
    [
        (confluent, "consumer", None, {}),
        (confluent, "classic", None, {}),
        pytest.param(confluent, "consumer", restart, {}, marks=pytest.mark.slow),
        pytest.param(confluent, "classic", restart, {}, marks=pytest.mark.slow),
        pytest.param(confluent, "consumer", await_return, {}, marks=pytest.mark.slow),
        pytest.param(confluent, "classic", await_return, {}, marks=pytest.mark.slow),
        pytest.param(confluent, "consumer", None, PROCESSES, marks=pytest.mark.slow),
        pytest.param(kafka_python, "classic", None, {}, marks=pytest.mark.slow),
    ],
)
def test_it_reads_the_next_records_once(client, protocol, meanwhile, options):
    with Cluster(broker_config=SETTINGS, **options) as cluster:

        def write_and_await_commit(values):
            for value in values:
                cluster.log("orders").append(value)
            committed = {("orders", 0): len(values)}
            wait_until(lambda: SupportClient(cluster).committed("app") == committed, "a commit", 20)

        cluster.create_topic("orders")
        with consuming(*client(cluster, protocol)) as seen:
            write_and_await_commit([b"w", b"x", b"y", b"z"])
            cluster.reset()
            if meanwhile:
                meanwhile(cluster)
            cluster.create_topic("orders")
            write_and_await_commit([b"a", b"b", b"c"])
        assert b" ".join(seen) == b"w x y z a b c"


@pytest.mark.parametrize(("nodes", "in_a_group"), [(1, False), (3, True)])
def test_a_consumer_that_was_never_closed_holds_up_neither_reset_nor_the_next(nodes, in_a_group):
    hour = 3_600_000
    names = ("min.heartbeat.interval", "heartbeat.interval", "max.heartbeat.interval")
    settings = {f"group.consumer.{name}.ms": hour for name in names}
    settings |= {f"group.consumer.{name}session.timeout.ms": 2 * hour for name in ("", "max.")}
    with Cluster(nodes=nodes, broker_config=settings) as cluster, contextlib.ExitStack() as stack:
        cluster.send("orders", [b"old"])
        forgotten, poll = confluent(cluster, "consumer")
        stack.callback(forgotten.close)
        assert wait_until(poll) == [b"old"]
        cluster.reset()
        cluster.send("orders", [b"new"])
        successor, poll = confluent(cluster, "classic")
        stack.callback(successor.close)
        if not in_a_group:
            successor.unsubscribe()
            successor.assign([confluent_kafka.TopicPartition("orders", 0, 0)])
        assert wait_until(poll) == [b"new"]


@pytest.mark.parametrize("partitions_before", [1, 2])
def test_aiokafka_takes_no_old_position_into_the_next_test(partitions_before):
    async def scenario(cluster):
        await cluster.aio.create_topic("orders", partitions=partitions_before)
        await cluster.aio.send("orders", [b"x", b"y"])
        async with aiokafka.AIOKafkaConsumer(
            "orders",
            group_id="app",
            auto_offset_reset="earliest",
            heartbeat_interval_ms=HEARTBEAT_MS,
            fetch_max_wait_ms=20,
            **cluster.client_config("aiokafka"),
        ) as consumer:
            seen = [(await consumer.getone()).value for _ in range(2)]
            await cluster.aio.reset()
            await cluster.aio.create_topic("orders")
            await cluster.aio.send("orders", [b"a", b"b", b"c"])
            async with asyncio.timeout(20):
                while seen[-1] != b"c":
                    seen.append((await consumer.getone()).value)
        return b" ".join(seen)

    with Cluster(broker_config=SETTINGS) as cluster:
        assert asyncio.run(scenario(cluster)) == b"x y a b c"
