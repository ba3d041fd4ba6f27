"""A job that commits an order before it has billed it skips that order when it starts again."""

import contextlib

import pytest
from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from kafka.errors import KafkaError

ORDERS = TopicPartition("orders", 0)


def bill(settings, *, cured):
    """Bill the orders that are there. It stops at any error, and leaves retries to its caller."""
    reading = {"group_id": "billing", "auto_offset_reset": "earliest", "enable_auto_commit": False}
    writing = {"acks": "all", "retries": 0, "enable_idempotence": False}
    with (
        KafkaConsumer(**settings, **reading, client_id="billing") as consumer,
        KafkaProducer(**settings, **writing, client_id="billing") as producer,
    ):
        consumer.assign([ORDERS])
        end = consumer.end_offsets([ORDERS])[ORDERS]
        while consumer.position(ORDERS) < end:
            for order in consumer.poll(1000, max_records=1).get(ORDERS, []):
                if not cured:
                    consumer.commit()
                producer.send("invoices", order.value).get()
                if cured:
                    consumer.commit()


def supervise(job):
    for _ in range(20):
        with contextlib.suppress(KafkaError):
            return job()
    return job()


@pytest.mark.kafka(topics=["orders", "invoices"], at_least_once=True)
@pytest.mark.parametrize("cured", [False, True], ids=["buggy", "cured"])
def test_bills_every_order(kafka_cluster, cured):
    kafka_cluster.send("orders", [b"book", b"lamp"])

    supervise(lambda: bill(kafka_cluster.client_config("kafka-python"), cured=cured))

    assert {each.value for each in kafka_cluster.records("invoices")} == {b"book", b"lamp"}
