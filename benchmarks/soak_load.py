"""A light, steady load of every kind, in which all that is created is later let go."""

import contextlib
import itertools
import random
import socket
from collections import Counter
from typing import Any

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

from benchmarks import topics
from benchmarks.peers import Peer
from tests.support.topics import creatable
from tests.support.wire import Connection
from tinybroker.client.reader import read_topic
from tinybroker.client.session import ClientSession
from tinybroker_protocol.messages.create_topics_request import CreateTopicsRequest
from tinybroker_protocol.messages.metadata_request import MetadataRequest

TICK_S = 0.25
_PATIENCE_S = 60
_KEYS = 500
_SMALL_SEGMENTS = {"segment.bytes": "1048576", "segment.ms": "10000"}
_TOPICS = {
    "events": {"retention.ms": "30000"},
    "latest": {"cleanup.policy": "compact", "delete.retention.ms": "10000"},
    "ledger": {"retention.ms": "30000"},
}

# Everything expires within the run's first minutes, so that what still grows after them is a leak.
SETTINGS = {
    "log.initial.task.delay.ms": 0,
    "log.retention.check.interval.ms": 5000,
    "log.roll.ms": 30_000,
    "log.cleaner.delete.retention.ms": 30_000,
    "offsets.retention.minutes": 1,
    "offsets.retention.check.interval.ms": 10_000,
    "offsets.topic.num.partitions": 6,
    "transaction.state.log.num.partitions": 6,
    "transactional.id.expiration.ms": 60_000,
    "transaction.remove.expired.transaction.cleanup.interval.ms": 10_000,
    "producer.id.expiration.ms": 60_000,
    "producer.id.expiration.check.interval.ms": 10_000,
    "metadata.log.max.record.bytes.between.snapshots": 65_536,
}


class Load:
    """Call `tick` every `TICK_S`. `done` counts what succeeded, and the failures."""

    def __init__(self, peer: Peer) -> None:
        self.done: Counter[str] = Counter()
        self._peer = peer
        self._random = random.Random(0)
        self._ticks = itertools.count()
        self._common: dict[str, Any] = {
            "bootstrap.servers": ",".join(peer.addresses),
            "log_level": 0,
        }
        wanted = [creatable(name, 3, 3, _SMALL_SEGMENTS | own) for name, own in _TOPICS.items()]
        with Connection(peer.addresses[0]) as connection:
            created = connection.call(CreateTopicsRequest(topics=wanted, timeout_ms=60_000))
        assert not any(topic.error_code for topic in created.topics), created
        self._producer = Producer(
            self._common | {"enable.idempotence": True, "compression.type": "zstd"}
        )
        self._steady = self._consumer("steady", "events", "consumer")
        self._passing = self._consumer("passing-0", "ledger", "classic")
        self._transactor = self._new_transactor(0)

    def tick(self) -> None:
        tick = next(self._ticks)
        steps = [
            (1, self._produce),
            (1, self._consume),
            (1, self._churn_connections),
            (4, self._transact),
            (20, self._churn_topic),
            (80, self._churn_clients),
        ]
        for period, step in steps:
            if tick % period == period - 1:
                try:
                    step(tick)
                except (KafkaException, OSError) as error:
                    print(f"{step.__name__} failed: {error}", flush=True)
                    self.done["Failures"] += 1

    def close(self) -> None:
        self._producer.flush(_PATIENCE_S)
        self._steady.close()
        self._passing.close()

    def first_offsets(self) -> dict[str, int]:
        """The oldest record of a partition of each topic, which retention or compaction moves."""
        with ClientSession(self._peer.addresses[0]) as session:
            return {name: next(read_topic(session, name)).offset for name in ("events", "latest")}

    def _consumer(self, group: str, topic: str, protocol: str) -> Consumer:
        own = {"group.id": group, "group.protocol": protocol, "auto.offset.reset": "earliest"}
        consumer = Consumer(self._common | own | {"fetch.min.bytes": 1 << 16})
        consumer.subscribe([topic])
        return consumer

    def _new_transactor(self, tick: int) -> Producer:
        producer = Producer(self._common | {"transactional.id": f"transactor-{tick}"})
        producer.init_transactions(_PATIENCE_S)
        return producer

    def _delivered(self, error: object, _: object) -> None:
        self.done["Failures" if error else "Records written"] += 1

    def _produce(self, _: int) -> None:
        for topic in ["events"] * 40 + ["latest"] * 10:
            key, value = b"%d" % self._random.randrange(_KEYS), self._random.randbytes(500)
            self._producer.produce(topic, value, key, on_delivery=self._delivered)
        self._producer.poll(0)

    def _consume(self, _: int) -> None:
        for consumer in (self._steady, self._passing):
            for message in consumer.consume(1000, 0):
                self.done["Failures" if message.error() else "Records read in groups"] += 1

    def _churn_connections(self, tick: int) -> None:
        """One ends in good order, and one in the middle of a request."""
        address = self._random.choice(self._peer.addresses)
        with Connection(address) as connection:
            connection.call(MetadataRequest(topics=[]))
        with Connection(address) as connection, contextlib.suppress(OSError):
            connection.socket.sendall((100_000).to_bytes(4) + bytes(20_000))
            connection.socket.shutdown(socket.SHUT_WR)
        self.done["Connections"] += 2

    def _transact(self, tick: int) -> None:
        producer = self._transactor
        producer.begin_transaction()
        for index in range(3):
            producer.produce("ledger", b"%d" % tick, partition=index)
        producer.flush(_PATIENCE_S)
        offsets = [TopicPartition("latest", 0, tick)]
        producer.send_offsets_to_transaction(offsets, self._steady.consumer_group_metadata())
        end = producer.abort_transaction if tick % 5 == 0 else producer.commit_transaction
        end(_PATIENCE_S)
        self.done["Transactions"] += 1

    def _churn_topic(self, _: int) -> None:
        with topics.scratch(self._peer, 3):
            self.done["Topics created and deleted"] += 1

    def _churn_clients(self, tick: int) -> None:
        self._passing.close()
        protocol = self._random.choice(["classic", "consumer"])
        self._passing = self._consumer(f"passing-{tick}", "ledger", protocol)
        self._transactor = self._new_transactor(tick)
        self.done["Groups and transactional ids abandoned"] += 1
