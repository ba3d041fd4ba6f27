"""aiokafka's default is acks=1: the leader alone vouches for a record, which can die with it."""

import pytest
from aiokafka import AIOKafkaProducer


async def audit(settings, events, *, cured):
    acks = "all" if cured else 1
    async with AIOKafkaProducer(**settings, client_id="auditor", acks=acks) as producer:
        for event in events:
            await producer.send_and_wait("audit", event)


@pytest.mark.asyncio
@pytest.mark.kafka(topics=["audit"], at_least_once=True)
@pytest.mark.parametrize("cured", [False, True], ids=["buggy", "cured"])
async def test_keeps_every_event(kafka_cluster, cured):
    await audit(kafka_cluster.client_config("aiokafka"), [b"login", b"logout"], cured=cured)

    assert {each.value for each in await kafka_cluster.aio.records("audit")} == {
        b"login",
        b"logout",
    }
