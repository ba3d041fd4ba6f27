"""What an application does to a broker: keyed records at a fixed rate, and a group that reads them.

The clients are confluent-kafka's, on default settings but for idempotence.
"""

import contextlib
import itertools
import random
import struct
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from confluent_kafka import Consumer, KafkaException, Producer

from benchmarks import topics
from benchmarks.peers import Peer
from tests.support.names import unique_name
from tests.support.waiting import wait_until

_PARTITIONS = 12
_MEMBERS = 3
_SENT_AT = struct.Struct("d")
_PADDING = random.Random(0).randbytes(200 - _SENT_AT.size)
_KEYS = [b"key-%d" % number for number in range(1009)]
_SHORTEST_SLEEP_S = 0.0005


class Load(NamedTuple):
    producers: int
    records_a_second: int  # of all the producers together
    transaction: int = 0  # its records
    nodes: int = 1

    def __str__(self) -> str:
        text = f"{self.producers} producer{'s' * (self.producers > 1)}"
        text += f", {self.records_a_second:,} records a second"
        text += f" in transactions of {self.transaction}" if self.transaction else ""
        return text + (f", {self.nodes} replicas" if self.nodes > 1 else "")


class Sample(NamedTuple):
    seconds: float
    cpu_seconds: float  # the broker's
    waits_s: Sequence[float]  # of each record, from `produce` until a member has it


class Application:
    """One load on one broker. Its group forms at once, and its producers write only in `run`."""

    def __init__(self, peer: Peer, load: Load) -> None:
        self._peer, self._load = peer, load
        self._topic = topics.create(peer, _PARTITIONS)
        self._settings = {"bootstrap.servers": ",".join(peer.addresses), "log_level": 3}
        self._threads = ThreadPoolExecutor(_MEMBERS + load.producers)
        self._closing = threading.Event()
        self._shares = [0] * _MEMBERS
        self._waits_s: list[float] = []
        self._members = [self._threads.submit(self._read, each) for each in range(_MEMBERS)]
        self._producers: list[Producer] = []

    def run(self, seconds: float) -> Sample:
        """Write for so long, and wait until the group has every record, once."""
        self._producers = self._producers or [self._producer() for _ in range(self._load.producers)]
        self._until(lambda: set(self._shares) == {_PARTITIONS // _MEMBERS}, "the group to form")
        self._waits_s = []
        cpu, started = self._peer.cpu_seconds(), time.perf_counter()
        sent = sum(each.result() for each in self._start_writing(started, started + seconds))
        self._until(lambda: len(self._waits_s) >= sent, f"the group to read {sent} records")
        if len(self._waits_s) != sent:
            raise RuntimeError(f"{self._peer.name} gave {len(self._waits_s)} records of {sent}")
        return Sample(time.perf_counter() - started, self._peer.cpu_seconds() - cpu, self._waits_s)

    def close(self) -> None:
        self._closing.set()
        self._threads.shutdown()
        self._producers.clear()
        with contextlib.suppress(OSError):  # a broker that has died is reported by `run`
            topics.delete(self._peer, self._topic)

    def _until(self, condition, what: str) -> None:
        wait_until(
            lambda: condition() or any(each.done() for each in self._members),
            f"{what} on {self._peer.name}",
            topics.PATIENCE_S,
        )
        for member in self._members:
            if member.done():
                member.result()

    def _producer(self) -> Producer:
        settings = self._settings | {"enable.idempotence": True}
        if self._load.transaction:
            settings["transactional.id"] = unique_name("bench")
        producer = Producer(settings)
        producer.list_topics(self._topic.name, topics.PATIENCE_S)
        if self._load.transaction:
            producer.init_transactions(topics.PATIENCE_S)
        return producer

    def _start_writing(self, start_s: float, end_s: float) -> list[Future[int]]:
        load = self._load
        if not load.transaction:
            moments = _moments(start_s, end_s, 1 / load.records_a_second)
            return [self._threads.submit(self._write, moments)]
        gap_s = load.transaction / load.records_a_second
        return [
            self._threads.submit(
                self._transact,
                producer,
                _moments(start_s + n * gap_s, end_s, load.producers * gap_s),
            )
            for n, producer in enumerate(self._producers)
        ]

    def _write(self, moments: Iterator[None]) -> int:
        sent = 0
        producers, keys = itertools.cycle(self._producers), itertools.cycle(_KEYS)
        for _ in moments:
            self._send(next(producers), next(keys))
            sent += 1
        for producer in self._producers:
            producer.flush(topics.PATIENCE_S)
        return sent

    def _transact(self, producer: Producer, moments: Iterator[None]) -> int:
        sent, source = 0, random.Random(self._producers.index(producer))
        for _ in moments:
            producer.begin_transaction()
            for key in source.choices(_KEYS, k=self._load.transaction):
                self._send(producer, key)
            producer.commit_transaction(topics.PATIENCE_S)
            sent += self._load.transaction
        return sent

    def _send(self, producer: Producer, key: bytes) -> None:
        producer.poll(0)
        while True:
            try:
                value = _SENT_AT.pack(time.perf_counter()) + _PADDING
                return producer.produce(self._topic.name, value, key)
            except BufferError:  # the broker is behind, which shows in the rate
                producer.poll(0.01)

    def _read(self, number: int) -> None:
        def note_share(size: int) -> None:
            self._shares[number] = size

        group = {"group.id": self._topic.name, "auto.offset.reset": "earliest"}
        with contextlib.closing(Consumer(self._settings | group)) as consumer:
            consumer.subscribe(
                [self._topic.name],
                on_assign=lambda _, partitions: note_share(len(partitions)),
                on_revoke=lambda *_: note_share(0),
            )
            while not self._closing.is_set():
                if (first := consumer.poll(0.1)) is None:
                    continue
                messages, now_s = [first, *consumer.consume(1000, 0)], time.perf_counter()
                for message in messages:
                    if (error := message.error()) is None:
                        self._waits_s.append(now_s - _SENT_AT.unpack_from(message.value())[0])
                    elif error.fatal():
                        raise KafkaException(error)


def _moments(start_s: float, end_s: float, gap_s: float) -> Iterator[None]:
    """Yield once for each moment that has come. A caller that is late catches up, until the end."""
    for number in itertools.count():
        due_s, now_s = start_s + number * gap_s, time.perf_counter()
        if due_s >= end_s or now_s >= end_s:
            return
        if due_s > now_s:
            time.sleep(max(due_s - now_s, _SHORTEST_SLEEP_S))
        yield
