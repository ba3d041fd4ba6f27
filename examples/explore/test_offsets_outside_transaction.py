"""A transaction makes a step exactly-once only if the input's offsets are committed with it."""

import contextlib

import pytest
from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

READING = {
    "group.id": "shipping",
    "group.instance.id": "shipping",  # a new instance takes the old one's place at once
    "auto.offset.reset": "earliest",
    "enable.auto.commit": False,
}


def ship(settings, count, *, cured):
    """Make a label for each of the first `count` orders. It stops at any error."""
    settings = {**settings, "client.id": "shipping"}
    producer = Producer({**settings, "transactional.id": "shipping"})
    producer.init_transactions(10)
    with contextlib.closing(Consumer({**settings, **READING})) as consumer:
        consumer.subscribe(["orders"])
        while consumer.committed([TopicPartition("orders", 0)], 10)[0].offset < count:
            order = consumer.poll(1)
            if order is None or order.error():
                continue
            producer.begin_transaction()
            producer.produce("labels", order.value())
            if cured:
                offsets = consumer.position(consumer.assignment())
                producer.send_offsets_to_transaction(
                    offsets, consumer.consumer_group_metadata(), 10
                )
            producer.commit_transaction(10)
            if not cured:
                consumer.commit(order, asynchronous=False)


def supervise(job):
    for _ in range(5):
        with contextlib.suppress(KafkaException):
            return job()
    return job()


@pytest.mark.kafka(topics=["orders", "labels"])
@pytest.mark.parametrize("cured", [False, True], ids=["buggy", "cured"])
def test_makes_one_label_for_an_order(kafka_cluster, cured):
    kafka_cluster.send("orders", [b"book"])

    supervise(lambda: ship(kafka_cluster.client_config("confluent-kafka"), 1, cured=cured))

    assert [each.value for each in kafka_cluster.records("labels")] == [b"book"]
