"""The transactional ids of one partition of `__transaction_state`, and their records."""

from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

from tinybroker.config.broker import BrokerConfig
from tinybroker.coordinators.runtime.records import CoordinatorRecord, RecordFormats
from tinybroker.coordinators.runtime.topic import CoordinatorTopic, TopicLayout
from tinybroker_protocol.messages import TransactionLogKey
from tinybroker_protocol.messages.transaction_log_value import PartitionsSchema, TransactionLogValue

NO_ID = -1
LAST_EPOCH = 2**15 - 2  # the one above it is kept for the markers that end this one
KIP_890 = 2  # the transaction version in which every end of a transaction raises the epoch

Partition = tuple[str, int]


def _layout(config: BrokerConfig) -> TopicLayout:
    settings: dict[str, object] = {"compression.type": "uncompressed"}
    settings["unclean.leader.election.enable"] = "false"
    if config.is_set("transaction.state.log.min.isr"):
        settings["min.insync.replicas"] = config.transaction_state_log_min_isr
    return TopicLayout(
        config.transaction_state_log_num_partitions,
        config.transaction_state_log_replication_factor,
        config.transaction_state_log_segment_bytes,
        settings,
    )


TOPIC = CoordinatorTopic(
    "__transaction_state",
    key_type=1,
    key_name="transaction",
    formats=RecordFormats({0: (TransactionLogKey, TransactionLogValue)}),
    layout=_layout,
    commit_timeout_ms=lambda config: 5000,
)


class ProducerIdAndEpoch(NamedTuple):
    """One incarnation of a producer. A later epoch fences the earlier ones."""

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
    DEAD = 6  # only the producer is remembered: the id is not listed, but it may be used again

    @property
    def title(self) -> str:
        return self.name.title().replace("_", "")


class Transaction(NamedTuple):
    """A transactional id's producer, and its current or last transaction."""

    producer: ProducerIdAndEpoch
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
    def predecessor(self) -> ProducerIdAndEpoch | None:
        """What the producer still calls itself if it has not heard of the epoch's last rise."""
        if self.previous_id == NO_ID:
            return None
        same_id = self.previous_id == self.producer.id
        return ProducerIdAndEpoch(
            self.previous_id, self.producer.epoch - 1 if same_id else LAST_EPOCH
        )

    @property
    def successor(self) -> ProducerIdAndEpoch:
        """Who may begin the next transaction."""
        return self.producer if self.next_id == NO_ID else ProducerIdAndEpoch(self.next_id, 0)


def transaction_bytes(name: str, partitions: int) -> int:
    """Each id is counted with room for ten partitions, so a full node still serves those."""
    return 1000 + len(name) + 100 * max(partitions, 10)


class TransactionsState:
    """The transaction coordinator's `ShardState`."""

    def __init__(self) -> None:
        self.by_id: dict[str, Transaction] = {}
        self.open: dict[str, Transaction] = {}
        self.held_bytes = 0
        # When each open one times out on the monotonic clock, as the coordinator has noted it.
        self.deadlines_ms: dict[str, int] = {}

    def replay(self, record: CoordinatorRecord, offset: int, producer_id: int) -> None:
        assert isinstance(record.key, TransactionLogKey)
        name = record.key.transactional_id
        if (old := self.by_id.get(name)) is not None:
            self.held_bytes -= transaction_bytes(name, len(old.partitions))
        if record.value is None:
            self.by_id.pop(name, None)
        else:
            assert isinstance(record.value, TransactionLogValue)
            transaction = self.by_id[name] = _from_value(record.value)
            self.held_bytes += transaction_bytes(name, len(transaction.partitions))
            if transaction.is_open:
                self.open[name] = transaction
                return
        self.open.pop(name, None)
        self.deadlines_ms.pop(name, None)

    def replay_marker(self, producer_id: int, committed: bool) -> None:
        """Nothing in this log is part of a transaction."""


def by_topic(partitions: Iterable[Partition]) -> dict[str, list[int]]:
    topics: dict[str, list[int]] = {}
    for topic, index in partitions:
        topics.setdefault(topic, []).append(index)
    return topics


def to_record(name: str, transaction: Transaction | None) -> CoordinatorRecord:
    key = TransactionLogKey(transactional_id=name)
    if transaction is None:
        return CoordinatorRecord(key, None)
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
    return CoordinatorRecord(key, value)


def _from_value(value: TransactionLogValue) -> Transaction:
    topics = value.transaction_partitions or ()
    return Transaction(
        producer=ProducerIdAndEpoch(value.producer_id, value.producer_epoch),
        status=Status(value.transaction_status),
        timeout_ms=value.transaction_timeout_ms,
        updated_ms=value.transaction_last_update_timestamp_ms,
        started_ms=value.transaction_start_timestamp_ms,
        partitions=tuple((each.topic, index) for each in topics for index in each.partition_ids),
        version=value.client_transaction_version,
        previous_id=value.previous_producer_id,
        next_id=value.next_producer_id,
    )
