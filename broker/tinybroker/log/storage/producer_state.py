"""What a log knows of its idempotent and transactional producers."""

from collections import deque
from collections.abc import Callable

from tinybroker.log.storage.segment import AbortedTxn
from tinybroker.ports.disk import Buffer
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.records import CONTROL, TRANSACTIONAL, BatchHeader, Marker, read_marker

REMEMBERED_BATCHES = 5
# A leader that fails may leave a producer in doubt of its last batches. A Java producer goes on
# with the next leader meanwhile, and retries them when far more than five others have followed.
_MAX_IN_DOUBT = 4 * REMEMBERED_BATCHES
SEQUENCE_MASK = 2**31 - 1
_MAX_EPOCH = 2**15 - 1
_LOG_BYTES_PER_SNAPSHOT_ENTRY = 2048

Appended = tuple[int, int, int]
"""A batch's base offset, the offset after it and its highest timestamp."""


class ProducerStateEntry:
    """One producer: its epoch, its last batches and its open transaction."""

    __slots__ = (
        "batches",
        "coordinator_epoch",
        "epoch",
        "in_doubt",
        "last_sequence",
        "last_timestamp",
        "leader_epoch",
        "markers",
        "producer_id",
        "transaction_start",
        "written_ms",
    )

    def __init__(self, producer_id: int, epoch: int) -> None:
        self.producer_id = producer_id
        self.epoch = epoch
        self.batches: list[tuple[int, Appended]] = []  # by last sequence, in this epoch
        self.in_doubt: tuple[tuple[int, Appended], ...] = ()  # the last under earlier leaders
        self.leader_epoch = -1
        self.last_sequence = -1
        self.last_timestamp = -1
        self.written_ms = 0
        self.coordinator_epoch = -1
        self.transaction_start = -1
        self.markers = 0


class ProducerStateManager:
    """Tells a retry from a gap or a fenced producer, and knows which transactions are open.

    It follows from the log's batches, so a new leader has it too.
    """

    __slots__ = ("_open", "by_id", "completed")

    def __init__(self) -> None:
        self.by_id: dict[int, ProducerStateEntry] = {}
        # First and marker offsets of the transactions whose markers may not be replicated yet.
        self.completed: deque[tuple[int, int]] = deque()
        self._open: dict[int, None] = {}  # the first offsets of open transactions, rising

    def get(self, producer_id: int) -> ProducerStateEntry | None:
        return self.by_id.get(producer_id)

    @property
    def bytes_between_snapshots(self) -> int:
        """Of records. A snapshot holds every producer, and is to cost less than writing those."""
        return _LOG_BYTES_PER_SNAPSHOT_ENTRY * len(self.by_id)

    def active(self) -> list[ProducerStateEntry]:
        return list(self.by_id.values())

    def in_transaction(self, producer_id: int, epoch: int) -> bool:
        producer = self.by_id.get(producer_id)
        return producer is not None and producer.epoch == epoch and producer.transaction_start >= 0

    def restore(self, producers: list[ProducerStateEntry]) -> None:
        self.by_id = {producer.producer_id: producer for producer in producers}
        starts = (producer.transaction_start for producer in producers)
        self._open = dict.fromkeys(sorted(start for start in starts if start >= 0))

    def stable_offset(self, high_watermark: int) -> int:
        """The offset below which every transaction's fate is both decided and replicated."""
        offset = high_watermark
        if self._open:
            offset = min(offset, next(iter(self._open)))
        if self.completed:
            self._forget_replicated(high_watermark)
            for first_offset, _ in self.completed:
                offset = min(offset, first_offset)
        return offset

    def check_data(
        self, header: BatchHeader, from_client: bool, transaction_version: int
    ) -> Appended | None:
        """Raise unless the batch may come next. For a retry, return where the original went."""
        producer = self.by_id.get(header.producer_id)
        epoch, sequence = header.producer_epoch, header.base_sequence
        if producer is None:
            must_start_at_zero = transaction_version >= 2 and header.attributes & TRANSACTIONAL
            if from_client and must_start_at_zero and sequence != 0:
                raise _out_of_order(header, 0)
            return None
        if epoch < producer.epoch:
            raise _fenced(header, producer)
        if from_client:
            expected = (producer.last_sequence + 1) & SEQUENCE_MASK
            if epoch != producer.epoch:
                if sequence != 0:
                    raise _out_of_order(header, 0)
            elif sequence != expected:
                for last_sequence, appended in (*producer.batches, *producer.in_doubt):
                    same_size = appended[1] - appended[0] == header.last_offset_delta + 1
                    if same_size and last_sequence == header.last_sequence:
                        return appended
                raise _out_of_order(header, expected)
        if producer.transaction_start >= 0 and not header.attributes & TRANSACTIONAL:
            raise KafkaError(
                ErrorCode.INVALID_TXN_STATE,
                f"Producer {header.producer_id} has an open transaction, "
                "but sent a batch that is not transactional",
            )
        return None

    def check_marker(self, header: BatchHeader, marker: Marker, transaction_version: int) -> None:
        producer = self.by_id.get(header.producer_id)
        if producer is None:
            return
        # Under KIP-890 each marker bumps the epoch. One with the open transaction's own epoch is
        # therefore a late copy of the previous transaction's.
        late = (
            transaction_version >= 2
            and header.producer_epoch == producer.epoch != _MAX_EPOCH
            and producer.transaction_start >= 0
        )
        if late or header.producer_epoch < producer.epoch:
            raise _fenced(header, producer)
        if marker.coordinator_epoch < producer.coordinator_epoch:
            raise KafkaError(
                ErrorCode.TRANSACTION_COORDINATOR_FENCED,
                f"The marker for producer {header.producer_id} has coordinator epoch "
                f"{marker.coordinator_epoch}, but {producer.coordinator_epoch} has been seen",
            )

    def apply(
        self, header: BatchHeader, batch: Buffer, written_ms: int, high_watermark: int
    ) -> AbortedTxn | None:
        """Account for a stored batch that has a producer id. Returns what it aborts."""
        if header.attributes & CONTROL:
            marker = read_marker(batch)
            return self.apply_marker(header, marker, header.base_offset, written_ms, high_watermark)
        appended = header.base_offset, header.next_offset, header.max_timestamp
        self.apply_data(header, appended, header.leader_epoch, written_ms)
        return None

    def apply_data(
        self, header: BatchHeader, appended: Appended, leader_epoch: int, written_ms: int
    ) -> None:
        producer = self._writer(header, written_ms)
        if leader_epoch != producer.leader_epoch:
            producer.leader_epoch = leader_epoch
            distinct = dict.fromkeys((*producer.in_doubt, *producer.batches))
            producer.in_doubt = tuple(distinct)[-_MAX_IN_DOUBT:]
        sequence = header.base_sequence
        if sequence >= 0:
            sequence = (sequence + header.last_offset_delta) & SEQUENCE_MASK
        producer.last_sequence = sequence
        batches = producer.batches
        batches.append((sequence, appended))
        if len(batches) > REMEMBERED_BATCHES:
            del batches[0]
        if header.attributes & TRANSACTIONAL and producer.transaction_start < 0:
            producer.transaction_start = appended[0]
            self._open[appended[0]] = None

    def apply_marker(
        self,
        header: BatchHeader,
        marker: Marker | None,
        offset: int,
        written_ms: int,
        high_watermark: int,
    ) -> AbortedTxn | None:
        """`marker` is None where compaction has left only the batch's header."""
        producer = self._writer(header, written_ms)
        producer.markers += 1
        if marker is not None:
            producer.coordinator_epoch = marker.coordinator_epoch
        first_offset, producer.transaction_start = producer.transaction_start, -1
        if first_offset < 0:
            return None
        del self._open[first_offset]
        self.completed.append((first_offset, offset))
        self._forget_replicated(high_watermark)
        if marker is None or marker.committed:
            return None
        return AbortedTxn(
            header.producer_id, first_offset, offset, next(iter(self._open), offset + 1)
        )

    def expire(self, is_expired: Callable[[int], bool]) -> None:
        """Forget producers by the time of their last write, unless they are in a transaction."""
        for producer in self.active():
            if producer.transaction_start < 0 and is_expired(producer.written_ms):
                del self.by_id[producer.producer_id]

    def _writer(self, header: BatchHeader, written_ms: int) -> ProducerStateEntry:
        producer = self.by_id.get(header.producer_id)
        if producer is None:
            producer = ProducerStateEntry(header.producer_id, header.producer_epoch)
            self.by_id[header.producer_id] = producer
        elif producer.epoch != header.producer_epoch:
            producer.epoch = header.producer_epoch
            producer.batches.clear()
            producer.in_doubt = ()
            producer.last_sequence = -1
        producer.last_timestamp = header.max_timestamp
        producer.written_ms = written_ms
        return producer

    def _forget_replicated(self, high_watermark: int) -> None:
        while self.completed and self.completed[0][1] < high_watermark:
            self.completed.popleft()


def continues(previous: BatchHeader, header: BatchHeader) -> bool:
    """Whether `check_data` is sure to accept a batch once `previous` has been appended."""
    if (header.attributes ^ previous.attributes) & TRANSACTIONAL:
        return False  # also without a producer id: only a run's first batch is verified
    if header.producer_id < 0:
        return previous.producer_id < 0
    return (
        header.producer_id == previous.producer_id
        and header.producer_epoch == previous.producer_epoch
        and header.base_sequence == previous.base_sequence + previous.record_count
        and not (header.attributes | previous.attributes) & CONTROL
    )


def _out_of_order(header: BatchHeader, expected: int) -> KafkaError:
    return KafkaError(
        ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER,
        f"Producer {header.producer_id} (epoch {header.producer_epoch}) sent sequence number "
        f"{header.base_sequence}, but {expected} is next",
    )


def _fenced(header: BatchHeader, producer: ProducerStateEntry) -> KafkaError:
    return KafkaError(
        ErrorCode.INVALID_PRODUCER_EPOCH,
        f"Epoch {header.producer_epoch} of producer {header.producer_id} is over: "
        f"the partition has seen epoch {producer.epoch}",
    )
