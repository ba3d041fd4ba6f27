"""A producer that hears nothing back sends again, though the first write may have worked."""

import pytest
from confluent_kafka import Producer

pytestmark = pytest.mark.kafka(topics=["payments"])


def pay_while_a_response_is_lost(cluster, settings):
    lost = cluster.drop_response("Produce")
    producer = Producer({"bootstrap.servers": cluster.bootstrap_servers, **settings})
    producer.produce("payments", b"10 EUR")
    assert producer.flush(30) == 0
    assert lost.hits == 1
    return [record.value for record in cluster.records("payments")]


def test_bug_a_retry_pays_twice_with_librdkafkas_defaults(kafka_cluster):
    assert pay_while_a_response_is_lost(kafka_cluster, {}) == [b"10 EUR", b"10 EUR"]


def test_cure_an_idempotent_producer_pays_once(kafka_cluster):
    assert pay_while_a_response_is_lost(kafka_cluster, {"enable.idempotence": True}) == [b"10 EUR"]
