"""Writes records exactly once, on Spark's executors.

A load is divided into lanes, each a fixed sequence of records with a transactional id of its own.
A transaction holds some records and, as an offset of a consumer group for each file, how many of
that file's records the lane has then written. Whoever takes a lane over first fences its last
writer, then reads those counts, and skips as many.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition

from tinybroker import real_time
from tinybroker.client import groups
from tinybroker.client.session import ClientSession
from tinybroker.errors import TinybrokerError
from tinybroker.spark import kafka

# Partition, key, value, timestamp and headers.
Row = tuple[int, bytes | None, bytes | None, int | None, list[tuple[str, Any]] | None]

_TRANSACTION_ROWS = 50_000
_TRANSACTION_FILES = 100
_TRANSACTION_TIMEOUT_MS = 60_000
_BUFFER_KB = 32 << 10
_MIN_MESSAGE_BYTES = 1000  # the least that librdkafka can be set to
_FENCED = (KafkaError._FENCED, KafkaError.PRODUCER_FENCED, KafkaError.INVALID_PRODUCER_EPOCH)


class FencedError(TinybrokerError):
    """Another writer has taken the transactional id."""


class Job(NamedTuple):
    """The topic, and how an executor reaches it."""

    bootstrap_servers: str
    security: Mapping[str, object]
    timeout: float
    topic: str
    max_message_bytes: int

    def session(self) -> ClientSession:
        return ClientSession(self.bootstrap_servers, timeout=self.timeout, security=self.security)


class TransactionalWriter:
    """A transactional producer. Making it fences whoever had its id before."""

    def __init__(self, job: Job, name: str, timeout_ms: int = _TRANSACTION_TIMEOUT_MS) -> None:
        with job.session() as session:
            config = kafka.client_config(session)
        self._job = job
        self.producer = Producer(
            {
                **config,
                "transactional.id": name,
                "transaction.timeout.ms": timeout_ms,
                "message.max.bytes": max(job.max_message_bytes, _MIN_MESSAGE_BYTES),
                "batch.size": min(job.max_message_bytes, 1_000_000),
                "queue.buffering.max.kbytes": max(_BUFFER_KB, job.max_message_bytes >> 9),
                "compression.type": "lz4",
                "linger.ms": 50,
            }
        )
        with self._explained():
            self.producer.list_topics(job.topic, job.timeout)  # or it finds the leaders only later
            _persist(job, self.producer.init_transactions)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        with self._explained():
            self.producer.begin_transaction()
            try:
                yield
                _persist(self._job, self.producer.commit_transaction)
            except Exception:
                with contextlib.suppress(KafkaException):  # else readers wait for its time-out
                    self.producer.abort_transaction(self._job.timeout)
                raise

    def commit_offset(self, group: str, partition: int, offset: int, metadata: str) -> None:
        """Within a transaction."""
        # Only a consumer can name a group to a producer. This one connects to nothing.
        with contextlib.closing(Consumer({"group.id": group, "log_level": 0})) as consumer:
            named = consumer.consumer_group_metadata()
        offsets = [TopicPartition(self._job.topic, partition, offset, metadata)]
        _persist(self._job, self.producer.send_offsets_to_transaction, offsets, named)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            reason: KafkaError = error.args[0]
            text = f"could not write to {self._job.topic!r}: {reason.str()} ({reason.name()})"
            raise (FencedError if reason.code() in _FENCED else TinybrokerError)(text) from None


def write_lane(job: Job, name: str, lane: int, files: Iterable[tuple[str, Iterable[Row]]]) -> None:
    """`files` gives, for each file in turn, the group of its progress and this lane's rows."""
    writer = TransactionalWriter(job, f"{name}-{lane}")
    with job.session() as session:
        counts: dict[str, int] = {}

        def unwritten() -> Iterator[Row]:
            """Keeps `counts` up with the rows that it has given."""
            for group, rows in files:
                done = groups.commits(session, group, stable=True).get((job.topic, lane), (0,))[0]
                for counts[group], row in enumerate(itertools.islice(rows, done, None), done + 1):
                    yield row

        def one_transaction(left: Iterator[Row]) -> Iterator[Row]:
            for row in itertools.islice(left, _TRANSACTION_ROWS - 1):
                yield row
                if len(counts) >= _TRANSACTION_FILES:
                    return

        left = unwritten()
        for first in left:
            with writer.transaction():
                _produce(
                    writer.producer, job.topic, itertools.chain([first], one_transaction(left))
                )
                for group, count in counts.items():
                    writer.commit_offset(group, lane, count, "")
            counts.clear()


def _produce(producer: Producer, topic: str, rows: Iterable[Row]) -> None:
    headers: Any
    for partition, key, value, timestamp_ms, headers in rows:
        while True:
            try:
                producer.produce(
                    topic, value, key, partition, timestamp=timestamp_ms or 0, headers=headers
                )
                break
            except BufferError:
                producer.poll(0.05)


def _persist(job: Job, step: Callable[..., object], *arguments: object) -> None:
    """Repeat a step of a transaction while that may help, for as long as one may last."""
    deadline = real_time.monotonic() + max(job.timeout, _TRANSACTION_TIMEOUT_MS / 1000)
    while True:
        try:
            step(*arguments, job.timeout)
            return
        except KafkaException as error:
            if not error.args[0].retriable() or real_time.monotonic() > deadline:
                raise
