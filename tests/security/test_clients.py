"""Each kind of client, by each way in, with the settings that `client_config` gives."""

import asyncio
from pathlib import Path

import aiokafka
import confluent_kafka
import faststream.kafka
import kafka
import pytest

import tinybroker
from tests.support.names import unique_name
from tests.support.processes import run
from tests.support.programs import java_program
from tests.support.toolchains import require
from tests.support.waiting import wait_until

VALUE = bytes(range(256)) * 2000  # many TLS records


def test_kafka_python_writes_and_reads(way):
    topic, config = unique_name("secure"), way.config("kafka-python")
    way.cluster.create_topic(topic)
    producer = kafka.KafkaProducer(**config)
    producer.send(topic, VALUE).get(60)
    producer.close()
    consumer = kafka.KafkaConsumer(
        topic, **config, auto_offset_reset="earliest", consumer_timeout_ms=60_000
    )
    assert next(consumer).value == VALUE
    consumer.close()


def test_confluent_kafka_writes_and_reads(way):
    topic, config = unique_name("secure"), way.config("confluent-kafka")
    way.cluster.create_topic(topic)
    producer = confluent_kafka.Producer(config)
    producer.produce(topic, VALUE)
    assert producer.flush(60) == 0
    consumer = confluent_kafka.Consumer({**config, "group.id": topic})
    consumer.assign([confluent_kafka.TopicPartition(topic, 0, 0)])
    assert wait_until(lambda: consumer.consume(1, 0.1), "a record")[0].value() == VALUE
    consumer.close()


def test_aiokafka_writes_and_reads(way):
    topic, config = unique_name("secure"), way.config("aiokafka")
    way.cluster.create_topic(topic)

    async def round_trip():
        async with aiokafka.AIOKafkaProducer(**config) as producer:
            await producer.send_and_wait(topic, VALUE)
        async with aiokafka.AIOKafkaConsumer(
            topic, **config, auto_offset_reset="earliest"
        ) as reader:
            return (await reader.getone()).value

    assert asyncio.run(round_trip()) == VALUE


def test_faststream_writes_and_reads(way):
    topic = unique_name("secure")
    way.cluster.create_topic(topic)

    async def round_trip():
        broker = faststream.kafka.KafkaBroker(**way.config("faststream"), logger=None)
        received = asyncio.Queue()

        @broker.subscriber(topic, auto_offset_reset="earliest")
        async def handle(body: bytes):
            received.put_nowait(body)

        async with broker:
            await broker.start()
            await broker.publish(VALUE, topic)
            return await asyncio.wait_for(received.get(), 60)

    assert asyncio.run(round_trip()) == VALUE


def test_connect_writes_and_reads(way):
    with tinybroker.connect(way.cluster.bootstrap_servers, security=way.config("java")) as client:
        log = client.log(unique_name("secure"))
        assert log.read(log.append(VALUE))[0].value == VALUE


@pytest.mark.parametrize(
    "names",
    [
        ["SCRAM-SHA-512"],
        pytest.param(["SSL", "mutual", "PLAIN", "SCRAM-SHA-256"], marks=pytest.mark.slow),
    ],
)
def test_the_java_client_writes_and_reads_but_not_with_a_wrong_password(ways, tmp_path, names):
    configs = [ways[name].config("java") for name in names]
    wrong = configs[-1]["sasl.jaas.config"].replace('password="', 'password="not ')
    configs.append(configs[-1] | {"sasl.jaas.config": wrong})
    paths = [tmp_path / f"{number}.properties" for number in range(len(configs))]
    for path, config in zip(paths, configs, strict=True):
        lines = [f"{k}={v}\n" for k, v in (config | {"topic": unique_name("java")}).items()]
        path.write_text("".join(lines).replace("\\", "\\\\"), encoding="utf-8")
    program = java_program(Path(__file__).with_name("SecureClients.java"))
    lines = run([*program, *paths], timeout=280).stdout.splitlines()
    results = [line.removeprefix("result ") for line in lines if line.startswith("result ")]
    assert results == ["hello"] * len(names) + ["SaslAuthenticationException"]


@pytest.mark.slow
def test_spark_writes_and_reads(way, request):
    require("java")
    spark, topic, options = (
        request.getfixturevalue("kafka_spark"),
        unique_name("spark"),
        way.config("spark"),
    )
    writer = spark.sql("SELECT 'hello' AS value").write.format("kafka")
    writer.options(**options, topic=topic).save()
    rows = spark.read.format("kafka").options(**options, subscribe=topic).load().collect()
    assert [bytes(row.value) for row in rows] == [b"hello"]


@pytest.mark.slow
def test_the_spark_functions_take_the_same_settings(ways, request, tmp_path):
    require("java")
    from tinybroker.spark import load, sql

    spark, way = request.getfixturevalue("kafka_spark"), ways["SCRAM-SHA-256"]
    where = {"bootstrap_servers": way.cluster.bootstrap_servers, "security": way.config("java")}
    (tmp_path / "rows.csv").write_text("id,name\n1,a\n2,b\n")
    load(spark, tmp_path / "rows.csv", topic="loaded", **where)
    assert sql(spark, "SELECT count(*) FROM loaded", **where).first()[0] == 2
