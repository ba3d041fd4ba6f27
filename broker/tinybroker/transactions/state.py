"""The transactional ids of one partition of `__transaction_state`, and their records."""

from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

from tinybroker.coordination.records import Record, RecordFormats
from tinybroker_protocol.messages.transaction_log_key import TransactionLogKey
from tinybroker_protocol.messages.transaction_log_value import PartitionsSchema, TransactionLogValue

FORMATS = RecordFormats({0: (TransactionLogKey, TransactionLogValue)})
NO_ID = -1
LAST_EPOCH = 2**15 - 2  # the one above it is kept for the markers that end this one
KIP_890 = 2  # the transaction version in which every end of a transaction raises the epoch

Partition = tuple[str, int]


class Producer(NamedTuple):
    id: int
    epoch: int


class Status(IntEnum):
    """Kafka's numbers, which are stored."""

    EMPTY = 0
    ONGOING = 1
    PREPARE_COMMIT = 2
    PREPARE_ABORT = 3
    COMPLETE_COMMIT = 4
    COMPLETE_ABORT = 5
    DEAD = 6  # dropped by a test's reset: not listed, but its producer may carry on

    @property
    def title(self) -> str:
        return self.name.title().replace("_", "")


class Transaction(NamedTuple):
    """A transactional id's producer, and its current or last transaction."""

    producer: Producer
    status: Status
    timeout_ms: int
    updated_ms: int
    started_ms: int = -1
    partitions: tuple[Partition, ...] = ()
    version: int = 0
    previous_id: int = NO_ID  # set while the epoch's last rise may be asked for again
    next_id: int = NO_ID  # set while the markers of an id's last epoch are written

    @property
    def is_ending(self) -> bool:
        """Its outcome is decided, and its markers are being written."""
        return self.status in (Status.PREPARE_COMMIT, Status.PREPARE_ABORT)

    @property
    def is_open(self) -> bool:
        return self.status is Status.ONGOING or self.is_ending

    @property
    def predecessor(self) -> Producer | None:
        """What the producer still calls itself if it has not heard of the epoch's last rise."""
        if self.previous_id == NO_ID:
            return None
        same_id = self.previous_id == self.producer.id
        return Producer(self.previous_id, self.producer.epoch - 1 if same_id else LAST_EPOCH)

    @property
    def successor(self) -> Producer:
        """Who may begin the next transaction."""
        return self.producer if self.next_id == NO_ID else Producer(self.next_id, 0)


class TransactionsState:
    def __init__(self) -> None:
        self.by_id: dict[str, Transaction] = {}
        self.open: dict[str, Transaction] = {}
        self.dropping: set[str] = set()  # open ones that a reset has reached; not stored

    def replay(self, record: Record, offset: int, producer_id: int) -> None:
        assert isinstance(record.key, TransactionLogKey)
        name = record.key.transactional_id
        if record.value is None:
            self.by_id.pop(name, None)
        else:
            assert isinstance(record.value, TransactionLogValue)
            transaction = self.by_id[name] = _from_value(record.value)
            if transaction.is_open:
                self.open[name] = transaction
                return
        self.open.pop(name, None)
        self.dropping.discard(name)

    def replay_marker(self, producer_id: int, committed: bool) -> None:
        """Nothing in this log is part of a transaction."""


def by_topic(partitions: Iterable[Partition]) -> dict[str, list[int]]:
    topics: dict[str, list[int]] = {}
    for topic, index in partitions:
        topics.setdefault(topic, []).append(index)
    return topics


def to_record(name: str, transaction: Transaction | None) -> Record:
    key = TransactionLogKey(transactional_id=name)
    if transaction is None:
        return Record(key, None)
    partitions = [
        PartitionsSchema(topic=topic, partition_ids=indexes)
        for topic, indexes in by_topic(transaction.partitions).items()
    ]
    value = TransactionLogValue(
        producer_id=transaction.producer.id,
        producer_epoch=transaction.producer.epoch,
        previous_producer_id=transaction.previous_id,
        next_producer_id=transaction.next_id,
        transaction_timeout_ms=transaction.timeout_ms,
        transaction_status=transaction.status,
        transaction_partitions=None if transaction.status is Status.EMPTY else partitions,
        transaction_last_update_timestamp_ms=transaction.updated_ms,
        transaction_start_timestamp_ms=transaction.started_ms,
        client_transaction_version=transaction.version,
    )
    return Record(key, value)


def _from_value(value: TransactionLogValue) -> Transaction:
    topics = value.transaction_partitions or ()
    return Transaction(
        producer=Producer(value.producer_id, value.producer_epoch),
        status=Status(value.transaction_status),
        timeout_ms=value.transaction_timeout_ms,
        updated_ms=value.transaction_last_update_timestamp_ms,
        started_ms=value.transaction_start_timestamp_ms,
        partitions=tuple((each.topic, index) for each in topics for index in each.partition_ids),
        version=value.client_transaction_version,
        previous_id=value.previous_producer_id,
        next_id=value.next_producer_id,
    )
