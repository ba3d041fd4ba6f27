"""A suite that starts from a snapshot: 100 orders, of which the billing service has done 97.

`python examples/test_seeded.py` writes the file anew. For a copy of a real cluster, use
`tinybroker snapshot shop.snapshot --bootstrap HOST:PORT --topic orders`.
"""

import json
from datetime import timedelta
from pathlib import Path

import pytest
from kafka import KafkaConsumer, KafkaProducer

import tinybroker

SHOP = Path(__file__).with_name("shop.snapshot")


def bill(cluster, count):
    """The service under test: it writes an invoice for each of the next `count` orders."""
    settings = cluster.client_config("kafka-python")
    reading = {"group_id": "billing", "auto_offset_reset": "earliest", "fetch_max_wait_ms": 10}
    with (
        KafkaConsumer("orders", enable_auto_commit=False, **reading, **settings) as orders,
        KafkaProducer(**settings) as invoices,
    ):
        for _ in range(count):
            order = json.loads(next(orders).value)
            invoices.send("invoices", json.dumps({"order": order["id"]}).encode()).get(30)
        orders.commit()


def invoiced(cluster):
    return [record.json()["order"] for record in cluster.records("invoices")]


@pytest.mark.kafka(snapshot=SHOP)
def test_billing_goes_on_where_it_had_stopped(kafka_cluster):
    bill(kafka_cluster, 3)
    assert invoiced(kafka_cluster) == list(range(100))


@pytest.mark.kafka(snapshot=SHOP, nodes=3)
def test_billing_does_so_after_a_fail_over(kafka_cluster):
    kafka_cluster.leader("orders").stop()
    bill(kafka_cluster, 3)
    assert invoiced(kafka_cluster) == list(range(100))


@pytest.fixture(scope="module")
def shared_cluster():
    with tinybroker.Cluster() as cluster:
        yield cluster


@pytest.fixture
def shop(shared_cluster):
    """One cluster for many tests, each of which finds the same data in it."""
    shared_cluster.restore(SHOP)
    return shared_cluster


def test_orders_are_kept_for_a_week_however_old_the_file_is(shop):
    shop.advance_clock(timedelta(days=6))
    assert len(shop.records("orders")) == 100
    shop.advance_clock(timedelta(days=2))
    assert shop.records("orders") == []


def test_three_orders_are_waiting(shop):
    assert shop.committed("billing") == {("orders", 0): 97}
    assert shop.log("orders").latest().offset == 99


if __name__ == "__main__":
    with tinybroker.Cluster() as source:
        source.send("orders", [{"id": number} for number in range(100)], key="id")
        bill(source, 97)
        source.snapshot(SHOP)
