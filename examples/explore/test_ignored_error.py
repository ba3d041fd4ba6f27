"""An outbox keeps each row until it is sent. `flush` returns whether or not the sends worked."""

import time

import pytest
from kafka import KafkaProducer


def relay(settings, outbox, *, cured):
    """The outbox is what retries, so the client does not."""
    options = {"client_id": "outbox", "acks": "all", "retries": 0, "enable_idempotence": False}
    with KafkaProducer(**settings, **options) as producer:
        while outbox:
            receipt = producer.send("signups", outbox[0])
            producer.flush()
            if cured and receipt.failed():
                time.sleep(0.1)
            else:
                outbox.pop(0)


@pytest.mark.kafka(topics=["signups"], at_least_once=True)
@pytest.mark.parametrize("cured", [False, True], ids=["buggy", "cured"])
def test_relays_every_row(kafka_cluster, cured):
    relay(kafka_cluster.client_config("kafka-python"), [b"ann", b"bob"], cured=cured)

    assert {each.value for each in kafka_cluster.records("signups")} == {b"ann", b"bob"}
