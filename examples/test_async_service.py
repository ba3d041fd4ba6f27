"""The suite of an asyncio service that runs on the test's own loop, under pytest-asyncio."""

import asyncio
import contextlib
import json
from dataclasses import dataclass

import pytest
import pytest_asyncio
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

pytestmark = [
    pytest.mark.asyncio,
    pytest.mark.kafka(topics={"orders": 2, "invoices": 1, "orders.dead": 1}),
]


async def bill(settings):
    """The service: an invoice for each order, and a dead letter for what is no order."""
    consumer = AIOKafkaConsumer(
        "orders",
        group_id="billing",
        auto_offset_reset="earliest",
        enable_auto_commit=False,
        **settings,
    )
    async with consumer, AIOKafkaProducer(enable_idempotence=True, **settings) as producer:
        async for message in consumer:
            headers = list(message.headers)
            try:
                order = json.loads(message.value)
                invoice = {"order": order["id"], "total": order["count"] * order["price"]}
            except (ValueError, KeyError) as error:
                headers.append(("error", type(error).__name__.encode()))
                await producer.send_and_wait("orders.dead", message.value, headers=headers)
            else:
                value = json.dumps(invoice).encode()
                await producer.send_and_wait("invoices", value, message.key, headers=headers)
            await consumer.commit()


@dataclass
class Order:
    id: int
    user: str
    count: int = 1
    price: int = 10


@pytest_asyncio.fixture
async def kafka(kafka_cluster):
    """The cluster's coroutines, with the service running."""
    service = asyncio.create_task(bill(kafka_cluster.client_config("aiokafka")))
    yield kafka_cluster.aio
    service.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await service


async def test_an_invoice_has_the_total_and_the_trace_of_its_order(kafka):
    orders = [Order(1, "ann", count=3), Order(2, "bob")]
    await kafka.send("orders", orders, key="user", headers={"trace": "t-1"})

    (invoice,) = await kafka.wait_for_records("invoices", 1, where=lambda r: r.key == b"ann")
    assert invoice.json() == {"order": 1, "total": 30}
    assert invoice.headers == (("trace", b"t-1"),)


async def test_a_bad_order_becomes_a_dead_letter_and_holds_up_no_other(kafka):
    await kafka.send("orders", [b"not json", Order(1, "ann")], partition=1)

    await kafka.wait_for_lag("billing", 0)
    (dead,) = await kafka.records("orders.dead")
    assert (dead.value, dict(dead.headers)) == (b"not json", {"error": b"JSONDecodeError"})
    assert [each.json()["order"] for each in await kafka.records("invoices")] == [1]


async def test_a_lost_acknowledgement_bills_nobody_twice(kafka):
    lost = await kafka.drop_response("Produce", topic="invoices")
    await kafka.send("orders", [Order(1, "ann")])

    await kafka.wait_for_lag("billing", 0)
    assert lost.hits == 1
    assert len(await kafka.records("invoices")) == 1
