"""Writes records exactly once, on Spark's executors.

A load is divided into lanes, each a fixed sequence of records with a transactional id of its own.
A transaction holds some records and, as an offset of the load's consumer group, how many of the
lane's records are then written. Whoever takes a lane over first fences its last writer, then reads
that count, and skips as many.
"""

import contextlib
import itertools
import operator
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition

from tinybroker.errors import TinybrokerError

# Lane, partition, key, value, timestamp and headers.
Row = tuple[int, int, bytes | None, bytes | None, int | None, list[tuple[str, Any]] | None]

_TRANSACTION_ROWS = 50_000
_TRANSACTION_TIMEOUT_MS = 60_000
_BUFFER_KB = 32 << 10
_MIN_MESSAGE_BYTES = 1000  # the least that librdkafka can be set to


class Job(NamedTuple):
    """One file or archive on its way into a topic that had `partitions` when that began."""

    config: Mapping[str, str]
    topic: str
    group: str
    partitions: int
    max_message_bytes: int
    timeout: float


class Tally(NamedTuple):
    """How many records are written, and over how many partitions they were spread."""

    rows: int
    partitions: int | None


class Ledger:
    """Reads the lanes' counts. With `settled` it waits for a transaction that is ending."""

    def __init__(self, job: Job, *, settled: bool) -> None:
        isolation = "read_committed" if settled else "read_uncommitted"
        own = {"group.id": job.group, "enable.auto.commit": False, "isolation.level": isolation}
        self._job = job
        self.consumer = Consumer({**job.config, **own})

    def tally(self, lanes: Iterable[int]) -> Tally:
        asked = [TopicPartition(self._job.topic, lane) for lane in lanes]
        with _explained("read the load's progress"):
            found = self.consumer.committed(asked, self._job.timeout)
            for each in found:
                if each.error is not None:
                    raise KafkaException(each.error)
        begun = [each for each in found if each.offset > 0]
        partitions = next((int(each.metadata) for each in begun if each.metadata), None)
        return Tally(sum(each.offset for each in begun), partitions)

    def close(self) -> None:
        self.consumer.close()


def write_lanes(job: Job, rows: Iterable[Row]) -> None:
    for lane, own in itertools.groupby(rows, operator.itemgetter(0)):
        with (
            _explained(f"write to {job.topic!r}"),
            contextlib.closing(Ledger(job, settled=True)) as ledger,
        ):
            _write_lane(job, ledger, lane, own)


def _write_lane(job: Job, ledger: Ledger, lane: int, rows: Iterator[Row]) -> None:
    producer = Producer(
        {
            **job.config,
            "transactional.id": f"{job.group}-{lane}",
            "transaction.timeout.ms": _TRANSACTION_TIMEOUT_MS,
            "message.max.bytes": max(job.max_message_bytes, _MIN_MESSAGE_BYTES),
            "batch.size": min(job.max_message_bytes, 1_000_000),
            "queue.buffering.max.kbytes": max(_BUFFER_KB, job.max_message_bytes >> 9),
            "compression.type": "lz4",
            "linger.ms": 50,
        }
    )
    producer.list_topics(job.topic, job.timeout)  # or it finds the leaders only on a later tick
    _persist(job, producer.init_transactions)
    done, partitions = ledger.tally([lane])
    if partitions not in (None, job.partitions):
        raise TinybrokerError(f"topic {job.topic!r} gained partitions just now; load again")
    left = itertools.islice(rows, done, None)
    for first in left:
        producer.begin_transaction()
        try:
            some = itertools.chain([first], itertools.islice(left, _TRANSACTION_ROWS - 1))
            done += _produce(producer, job.topic, some)
            count = [TopicPartition(job.topic, lane, done, str(job.partitions))]
            group = ledger.consumer.consumer_group_metadata()
            _persist(job, producer.send_offsets_to_transaction, count, group)
            _persist(job, producer.commit_transaction)
        except Exception:
            with contextlib.suppress(KafkaException):  # else readers wait for its time-out
                producer.abort_transaction(job.timeout)
            raise


def _produce(producer: Producer, topic: str, rows: Iterable[Row]) -> int:
    count = 0
    for _, partition, key, value, timestamp_ms, headers in rows:
        # A row's bytes are a bytearray before Spark 4.1, and its headers are rows.
        key, value = _bytes(key), _bytes(value)
        pairs: Any = [(name, _bytes(data)) for name, data in headers] if headers else None
        while True:
            try:
                producer.produce(
                    topic, value, key, partition, timestamp=timestamp_ms or 0, headers=pairs
                )
                break
            except BufferError:
                producer.poll(0.05)
        count += 1
    return count


def _bytes(data: bytes | None) -> bytes | None:
    return None if data is None else bytes(data)


def _persist(job: Job, step: Callable[..., object], *arguments: object) -> None:
    """Repeat a step of a transaction while that may help, for as long as one may last."""
    deadline = time.monotonic() + max(job.timeout, _TRANSACTION_TIMEOUT_MS / 1000)
    while True:
        try:
            step(*arguments, job.timeout)
            return
        except KafkaException as error:
            if not error.args[0].retriable() or time.monotonic() > deadline:
                raise


@contextlib.contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        reason: KafkaError = error.args[0]
        raise TinybrokerError(f"could not {what}: {reason.str()} ({reason.name()})") from None
