"""A rebalance between the work and the commit delivers records again. Adding them up is wrong."""

import asyncio
import contextlib
import json

import pytest
from aiokafka import AIOKafkaConsumer
from aiokafka.errors import CommitFailedError


class Account:
    def __init__(self, *, cured):
        self.balance = 0
        self.booked = set()
        self.cured = cured

    def book(self, deposit):
        if not (self.cured and deposit["id"] in self.booked):
            self.booked.add(deposit["id"])
            self.balance += deposit["amount"]

    async def follow(self, settings):
        options = {"group_id": "bank", "auto_offset_reset": "earliest", "enable_auto_commit": False}
        async with AIOKafkaConsumer(
            "deposits", **settings, **options, client_id="bank"
        ) as consumer:
            while True:
                for messages in (await consumer.getmany(timeout_ms=1000)).values():
                    for message in messages:
                        self.book(json.loads(message.value))
                    with contextlib.suppress(CommitFailedError):  # the partition has moved on
                        await consumer.commit()


@pytest.mark.asyncio
@pytest.mark.kafka(topics=["deposits"])
@pytest.mark.parametrize("cured", [False, True], ids=["buggy", "cured"])
async def test_books_each_deposit_once(kafka_cluster, cured):
    await kafka_cluster.aio.send("deposits", [{"id": 1, "amount": 10}, {"id": 2, "amount": 25}])
    account = Account(cured=cured)
    service = asyncio.create_task(account.follow(kafka_cluster.client_config("aiokafka")))
    try:
        await kafka_cluster.aio.wait_for_lag("bank", 0)
    finally:
        service.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await service

    assert account.balance == 35
