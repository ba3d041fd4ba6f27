"""Real consumers with `client.rack` read from the follower in their rack (KIP-392)."""

import asyncio
import contextlib

import pytest
from aiokafka import AIOKafkaConsumer
from confluent_kafka import Consumer, TopicPartition
from kafka import KafkaConsumer

from tests.compat.tools.runner import Tools
from tests.support.metrics import METRICS, metric
from tests.support.names import unique_name
from tests.support.server import Server
from tests.support.topics import creatable
from tests.support.waiting import wait_until
from tests.support.wire import Connection
from tinybroker import connect
from tinybroker.config.broker import RACK_AWARE_SELECTOR
from tinybroker_protocol.messages.create_topics_request import (
    CreatableReplicaAssignment,
    CreateTopicsRequest,
)

VALUES = [b"%020000d" % number for number in range(20)]
SIZE = sum(map(len, VALUES))
FAR = "far"


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    """Node 1 leads, and node 3 is in the consumers' rack."""
    with contextlib.ExitStack() as stack:
        started = []
        for node_id, rack in enumerate(["home", "home", FAR], 1):
            settings = {"node.id": node_id, "broker.rack": rack}
            settings["replica.selector.class"] = RACK_AWARE_SELECTOR
            join = started[0].bootstrap_servers if started else None
            directory = tmp_path_factory.mktemp("rack")
            server = Server(directory, settings=settings, join=join, arguments=METRICS)
            started.append(stack.enter_context(server))
        yield started


@pytest.fixture
def topic(nodes):
    name = unique_name("racks")
    placed = CreatableReplicaAssignment(partition_index=0, broker_ids=[1, 2, 3])
    with Connection(nodes[0].bootstrap_servers) as connection:
        request = CreateTopicsRequest(topics=[creatable(name, -1, -1, assignments=[placed])])
        assert not connection.call(request).topics[0].error_code
    append(nodes, name, VALUES)
    return name


def append(nodes, topic, values):
    with connect(nodes[0].bootstrap_servers) as client:
        for value in values:
            client.log(topic).append(value)


def confluent_consumer(servers, topic):
    consumer = Consumer({"bootstrap.servers": servers, "group.id": topic, "client.rack": FAR})
    consumer.assign([TopicPartition(topic, 0, 0)])
    return contextlib.closing(consumer)


def poll_all(consumer, count):
    def next_value():
        message = consumer.poll(0.5)
        return message is not None and not message.error() and message.value()

    return [wait_until(next_value, "a record") for _ in range(count)]


def with_confluent_kafka(servers, topic):
    with confluent_consumer(servers, topic) as consumer:
        return poll_all(consumer, len(VALUES))


def with_kafka_python(servers, topic):
    options = {"client_rack": FAR, "auto_offset_reset": "earliest", "consumer_timeout_ms": 60_000}
    with contextlib.closing(KafkaConsumer(topic, bootstrap_servers=servers, **options)) as consumer:
        return [next(consumer).value for _ in VALUES]


def with_aiokafka(servers, topic):
    async def read():
        options = {"client_rack": FAR, "auto_offset_reset": "earliest"}
        async with asyncio.timeout(60):
            async with AIOKafkaConsumer(topic, bootstrap_servers=servers, **options) as consumer:
                return [(await consumer.getone()).value for _ in VALUES]

    return asyncio.run(read())


def with_java(servers, topic):
    with Tools(servers) as tools:
        printed = tools(
            f"console-consumer --topic {topic} --partition 0 --offset earliest --timeout-ms 60000"
            f" --max-messages {len(VALUES)} --command-property client.rack={FAR}"
        )
    return printed.encode().splitlines()


@pytest.mark.parametrize(
    "read",
    [
        with_confluent_kafka,
        with_kafka_python,
        with_aiokafka,
        pytest.param(with_java, marks=pytest.mark.slow),
    ],
)
def test_the_records_come_from_the_node_in_the_consumers_rack(nodes, topic, read):
    before = [metric(node, "sent_bytes_total") for node in nodes]
    assert read(nodes[0].bootstrap_servers, topic) == VALUES
    sent = [metric(node, "sent_bytes_total") - old for node, old in zip(nodes, before, strict=True)]
    assert [size >= SIZE for size in sent] == [False, False, True]


@pytest.mark.slow
def test_a_consumer_goes_on_when_its_follower_dies(nodes, topic):
    with confluent_consumer(nodes[0].bootstrap_servers, topic) as consumer:
        assert poll_all(consumer, len(VALUES)) == VALUES
        nodes[2].kill()
        try:
            append(nodes, topic, [b"after"])
            assert poll_all(consumer, 1) == [b"after"]
        finally:
            nodes[2].start()
