"""Every supported client behind one small interface, with its default settings.

`produce(address, topic, codecs, records)` sends the (key, value) pairs once for each codec, with
the header `codec=<codec>`. `consume(address, topic, group, count)` reads that many records in a
group, from the start if it has no offsets, commits, and returns lines of "key value header=value".

A client in another language is a program that takes `produce ADDRESS TOPIC CODEC...`, with lines
of "key value" as input, or `consume ADDRESS TOPIC GROUP COUNT`.
"""

import asyncio
import itertools
from pathlib import Path

import aiokafka
import confluent_kafka
import kafka

from tests.support.processes import run
from tests.support.programs import go_program, java_program, node_program
from tests.support.toolchains import require

HERE = Path(__file__).parent
ALL_CODECS = ("none", "gzip", "snappy", "lz4", "zstd")
TIMEOUT_S = 60


class KafkaPython:
    codecs = ALL_CODECS

    def produce(self, address, topic, codecs, records):
        for codec in codecs:
            options = {"bootstrap_servers": address, "compression_type": _or_none(codec)}
            with kafka.KafkaProducer(**options) as producer:
                sends = [producer.send(topic, **_fields(record, codec)) for record in records]
                for send in sends:
                    send.get(TIMEOUT_S)

    def consume(self, address, topic, group, count):
        consumer = kafka.KafkaConsumer(
            topic,
            bootstrap_servers=address,
            group_id=group,
            auto_offset_reset="earliest",
            consumer_timeout_ms=TIMEOUT_S * 1000,
        )
        with consumer:
            lines = [_line(r.key, r.value, r.headers) for r in itertools.islice(consumer, count)]
            consumer.commit()
        return lines


class ConfluentKafka:
    codecs = ALL_CODECS

    def __init__(self, group_protocol="classic"):
        self._group_protocol = group_protocol

    def produce(self, address, topic, codecs, records):
        errors = []
        for codec in codecs:
            producer = confluent_kafka.Producer(
                {"bootstrap.servers": address, "compression.type": codec},
                on_delivery=lambda error, _: errors.append(error),
            )
            for record in records:
                producer.produce(topic, **_fields(record, codec))
            producer.flush(TIMEOUT_S)
        assert errors == [None] * len(codecs) * len(records)

    def consume(self, address, topic, group, count):
        config = {
            "bootstrap.servers": address,
            "group.id": group,
            "group.protocol": self._group_protocol,
            "auto.offset.reset": "earliest",
        }
        with confluent_kafka.Consumer(config) as consumer:
            consumer.subscribe([topic])
            messages = consumer.consume(count, TIMEOUT_S)
            assert [m.error() for m in messages] == [None] * count
            return [_line(m.key(), m.value(), m.headers()) for m in messages]  # closing commits


class Aiokafka:
    codecs = ALL_CODECS

    def produce(self, address, topic, codecs, records):
        async def send_all(codec):
            options = {"bootstrap_servers": address, "compression_type": _or_none(codec)}
            async with aiokafka.AIOKafkaProducer(**options) as producer:
                sends = [await producer.send(topic, **_fields(r, codec)) for r in records]
                await asyncio.gather(*sends)

        for codec in codecs:
            asyncio.run(asyncio.wait_for(send_all(codec), TIMEOUT_S))

    def consume(self, address, topic, group, count):
        async def read_all():
            async with aiokafka.AIOKafkaConsumer(
                topic, bootstrap_servers=address, group_id=group, auto_offset_reset="earliest"
            ) as consumer:
                records = [await consumer.getone() for _ in range(count)]
                await consumer.commit()
            return [_line(r.key, r.value, r.headers) for r in records]

        return asyncio.run(asyncio.wait_for(read_all(), TIMEOUT_S))


class Kcat:
    codecs = ALL_CODECS

    def produce(self, address, topic, codecs, records):
        require("kcat")
        for codec in codecs:
            command = ["kcat", "-P", "-b", address, "-t", topic, "-K", " "]
            command += ["-X", f"compression.codec={codec}", "-H", f"codec={codec}"]
            run(command, stdin=_input(records))

    def consume(self, address, topic, group, count):
        command = ["kcat", "-b", address, "-G", group, "-X", "auto.offset.reset=earliest"]
        return run([*command, "-c", count, "-f", r"%k %s %h\n", topic]).stdout.splitlines()


class Program:
    """A client in another language. `build(*source)` returns its command."""

    def __init__(self, build, *source, codecs=ALL_CODECS, env=None):
        self.codecs = codecs
        self._build = build
        self._source = source
        self._env = env

    def produce(self, address, topic, codecs, records):
        self._run("produce", address, topic, *codecs, stdin=_input(records))

    def consume(self, address, topic, group, count):
        return self._run("consume", address, topic, group, count).splitlines()

    def _run(self, *arguments, stdin=""):
        return run([*self._build(*self._source), *arguments], stdin=stdin, env=self._env).stdout


_JAVA_SOURCE = HERE / "java" / "JavaClient.java"

CLIENTS = {
    "kafka-python": KafkaPython(),
    "confluent-kafka": ConfluentKafka(),
    "confluent-kafka-kip-848": ConfluentKafka("consumer"),
    "aiokafka": Aiokafka(),
    "kcat": Kcat(),
    "java": Program(java_program, _JAVA_SOURCE),
    "java-kip-848": Program(java_program, _JAVA_SOURCE, env={"GROUP_PROTOCOL": "consumer"}),
    "franz-go": Program(go_program, HERE / "go", "franzgo"),
    "sarama": Program(go_program, HERE / "go", "sarama"),
    "kafka-go": Program(go_program, HERE / "go", "kafkago"),
    "kafkajs": Program(node_program, HERE / "node" / "kafkajs_client.js", codecs=("none", "gzip")),
}


def _or_none(codec):
    return None if codec == "none" else codec


def _fields(record, codec):
    key, value = record
    return {"key": key.encode(), "value": value.encode(), "headers": [("codec", codec.encode())]}


def _input(records):
    return "".join(f"{key} {value}\n" for key, value in records)


def _line(key, value, headers):
    ((header_key, header_value),) = headers
    return f"{key.decode()} {value.decode()} {header_key}={header_value.decode()}"
