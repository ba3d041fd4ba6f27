"""Retention does not wait for consumers, and by default they skip what is gone without a word."""

from contextlib import closing
from datetime import timedelta

from confluent_kafka import Consumer, KafkaError

DAY_MS = 86_400_000


def next_invoice(cluster, offset_reset):
    """Start the billing service, let it take one record, and stop it."""
    settings = {
        "bootstrap.servers": cluster.bootstrap_servers,
        "group.id": "billing",
        "auto.offset.reset": offset_reset,
        "fetch.wait.max.ms": 10,
    }
    with closing(Consumer(settings)) as consumer:
        consumer.subscribe(["invoices"])
        return consumer.poll(30)


def stay_down_over_the_weekend(cluster, *, retention_days):
    cluster.create_topic("invoices", config={"retention.ms": retention_days * DAY_MS})
    cluster.send("invoices", [b"thursday", b"friday"])
    assert next_invoice(cluster, "earliest").value() == b"thursday"
    cluster.advance_clock(timedelta(days=3))
    cluster.send("invoices", [b"monday"])


def test_bug_a_consumer_behind_retention_silently_skips_records(kafka_cluster):
    stay_down_over_the_weekend(kafka_cluster, retention_days=1)
    assert next_invoice(kafka_cluster, "earliest").value() == b"monday"


def test_cure_keep_records_for_longer_than_the_longest_outage(kafka_cluster):
    stay_down_over_the_weekend(kafka_cluster, retention_days=7)
    assert next_invoice(kafka_cluster, "earliest").value() == b"friday"


def test_cure_make_a_gap_an_error(kafka_cluster):
    stay_down_over_the_weekend(kafka_cluster, retention_days=1)
    assert next_invoice(kafka_cluster, "error").error().code() == KafkaError._AUTO_OFFSET_RESET
