"""Real clients find a record by its time, in the middle of a compressed batch."""

import asyncio

import aiokafka
import confluent_kafka
import kafka
import pytest

from tests.support.batches import YESTERDAY_MS
from tests.support.processes import run
from tests.support.programs import kafka_tool
from tests.support.toolchains import require
from tests.support.topics import stored_batches

TIMEOUT_S = 60


def with_kafka_python(address, topic, timestamp):
    partition = kafka.TopicPartition(topic, 0)
    with kafka.KafkaConsumer(bootstrap_servers=address) as consumer:
        return consumer.offsets_for_times({partition: timestamp})[partition].offset


def with_confluent_kafka(address, topic, timestamp):
    with confluent_kafka.Consumer({"bootstrap.servers": address, "group.id": topic}) as consumer:
        wanted = [confluent_kafka.TopicPartition(topic, 0, timestamp)]
        return consumer.offsets_for_times(wanted, TIMEOUT_S)[0].offset


def with_aiokafka(address, topic, timestamp):
    async def look_up():
        partition = aiokafka.TopicPartition(topic, 0)
        async with aiokafka.AIOKafkaConsumer(bootstrap_servers=address) as consumer:
            return (await consumer.offsets_for_times({partition: timestamp}))[partition].offset

    return asyncio.run(look_up())


def with_kcat(address, topic, timestamp):
    require("kcat")
    command = ["kcat", "-C", "-b", address, "-t", topic, "-p", 0, "-o", f"s@{timestamp}"]
    return int(run([*command, "-c", 1, "-f", "%o"]).stdout)


def with_java(address, topic, timestamp):
    wanted = ["--topic-partitions", f"{topic}:0", "--time", timestamp]
    return int(
        kafka_tool("GetOffsetShell", "--bootstrap-server", address, *wanted).stdout.split(":")[-1]
    )


@pytest.mark.parametrize(
    "look_up", [with_kafka_python, with_confluent_kafka, with_aiokafka, with_kcat, with_java]
)
def test_the_first_record_after_a_time_is_found(look_up, tinybroker_address, connection, topic):
    config = {"bootstrap_servers": tinybroker_address, "compression_type": "lz4"}
    with kafka.KafkaProducer(**config, linger_ms=TIMEOUT_S * 1000) as producer:
        for n in range(10):
            producer.send(
                topic.name, b"value" * 50, partition=0, timestamp_ms=YESTERDAY_MS + 10 * n
            )
        producer.flush(TIMEOUT_S)
    assert [each.codec for each in stored_batches(connection, topic, 0)] == ["lz4"]
    assert look_up(tinybroker_address, topic.name, YESTERDAY_MS + 55) == 6
