"""confluent-kafka retries a write whose answer it missed, and by default may write it twice."""

import pytest
from confluent_kafka import Producer


def pay(settings, payments, *, cured):
    producer = Producer({**settings, "client.id": "checkout", "enable.idempotence": cured})
    for payment in payments:
        producer.produce("payments", payment)
        producer.flush()


@pytest.mark.kafka(topics=["payments"])
@pytest.mark.parametrize("cured", [False, True], ids=["buggy", "cured"])
def test_pays_once(kafka_cluster, cured):
    pay(kafka_cluster.client_config("confluent-kafka"), ["10 EUR", "25 EUR"], cured=cured)

    assert [each.value for each in kafka_cluster.records("payments")] == [b"10 EUR", b"25 EUR"]
