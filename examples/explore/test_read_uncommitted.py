"""Most consumers read uncommitted by default, and so see the records of aborted transactions."""

import contextlib

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.errors import ProducerFenced

LEDGER = TopicPartition("ledger", 0)


async def transfer(settings, entries):
    """All the entries or none. A transaction that was aborted is repeated by a new producer."""
    while True:
        producer = AIOKafkaProducer(**settings, client_id="teller", transactional_id="teller")
        with contextlib.suppress(ProducerFenced):
            async with producer, producer.transaction():
                for entry in entries:
                    await producer.send("ledger", entry)
            return


async def statement(settings, *, cured):
    options = {"isolation_level": "read_committed"} if cured else {}
    async with AIOKafkaConsumer(**settings, **options, client_id="statement") as consumer:
        consumer.assign([LEDGER])
        consumer.seek(LEDGER, 0)
        end, lines = (await consumer.end_offsets([LEDGER]))[LEDGER], []
        while await consumer.position(LEDGER) < end:
            found = await consumer.getmany(timeout_ms=100)
            lines += [each.value for each in found.get(LEDGER, [])]
        return lines


@pytest.mark.asyncio
@pytest.mark.kafka(topics=["ledger"])
@pytest.mark.parametrize("cured", [False, True], ids=["buggy", "cured"])
async def test_the_statement_has_each_entry_once(kafka_cluster, cured):
    settings = kafka_cluster.client_config("aiokafka")
    await transfer(settings, [b"ann -10", b"bob +10"])
    await kafka_cluster.aio.wait_for_records("ledger", 2)

    assert await statement(settings, cured=cured) == [b"ann -10", b"bob +10"]
