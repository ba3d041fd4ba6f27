"""One partition of a coordinator's topic, for one leader epoch.

An appended record stays in the log until the epoch ends, and then the state is dropped with it.
So the state always equals the log's end and never rolls back, and an answer that was read from it
only has to wait until that end is committed.
"""

from collections.abc import AsyncIterator, Callable, Hashable, Iterable, Sequence
from contextlib import asynccontextmanager
from typing import Generic, Protocol, TypeVar

from tinybroker.coordinators.runtime.lost_transactions import abort_of_earlier_epoch
from tinybroker.coordinators.runtime.records import (
    CoordinatorRecord,
    CoordinatorResult,
    RecordFormats,
    Steps,
)
from tinybroker.log.replication.leader_log import LeaderLog
from tinybroker.ports.clock import Clock, Timer
from tinybroker.ports.disk import Buffer
from tinybroker.ports.slices import Paced
from tinybroker.ports.tasks import Tasks
from tinybroker_protocol import records as batches
from tinybroker_protocol.codec import DecodeError
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.write_txn_markers_request import WritableTxnMarker


class ShardState(Protocol):
    """A coordinator's state machine. It replays the log on loading, and each record it writes."""

    @property
    def held_bytes(self) -> int:
        """About what it takes in memory."""

    def replay(self, record: CoordinatorRecord, offset: int, producer_id: int) -> None:
        """`producer_id` is -1 outside a transaction."""

    def replay_marker(self, producer_id: int, committed: bool) -> None: ...


S = TypeVar("S", bound=ShardState)
T = TypeVar("T")

_LOAD_SLICE_BYTES = 64 << 10
_SPLIT_BATCH_BYTES = 64 << 10

_COORDINATOR_ERRORS = {
    ErrorCode.NOT_LEADER_OR_FOLLOWER: ErrorCode.NOT_COORDINATOR,
    ErrorCode.KAFKA_STORAGE_ERROR: ErrorCode.NOT_COORDINATOR,
    ErrorCode.UNKNOWN_TOPIC_OR_PARTITION: ErrorCode.COORDINATOR_NOT_AVAILABLE,
    ErrorCode.NOT_ENOUGH_REPLICAS: ErrorCode.COORDINATOR_NOT_AVAILABLE,
    ErrorCode.NOT_ENOUGH_REPLICAS_AFTER_APPEND: ErrorCode.COORDINATOR_NOT_AVAILABLE,
    ErrorCode.REQUEST_TIMED_OUT: ErrorCode.COORDINATOR_NOT_AVAILABLE,
    ErrorCode.RECORD_LIST_TOO_LARGE: ErrorCode.MESSAGE_TOO_LARGE,
}


def _for_client(error: KafkaError) -> KafkaError:
    return KafkaError(_COORDINATOR_ERRORS.get(error.code, error.code), error.message)


def marker_batch(marker: WritableTxnMarker, now_ms: int) -> Buffer:
    """The control batch that ends a transaction in any partition."""
    return batches.build_marker(
        producer_id=marker.producer_id,
        producer_epoch=marker.producer_epoch,
        committed=marker.transaction_result,
        coordinator_epoch=marker.coordinator_epoch,
        timestamp=now_ms,
    )


class Shard(Generic[S]):
    """A state machine, the log that it replays, and its timers."""

    def __init__(
        self,
        log: LeaderLog,
        state: S,
        *,
        formats: RecordFormats,
        clock: Clock,
        tasks: Tasks,
        commit_timeout_ms: Callable[[], int],
    ) -> None:
        self.state = state
        self.index = log.partition
        self.epoch = log.leader_epoch
        self.active = True
        self._log = log
        self._formats = formats
        self._clock = clock
        self._tasks = tasks
        self._commit_timeout_ms = commit_timeout_ms
        self._end_offset = 0  # the state holds all that is before it
        self._timers: dict[Hashable, tuple[int, Timer]] = {}

    def load_slice(self) -> bool:
        """Replay a little more of the log, and say whether that was all.

        After a `ColdRead`, the next slice is for `load_slice_from_disk`.
        """
        self._end_offset = max(self._end_offset, self._log.log_start_offset)
        if self._end_offset < self._log.log_end_offset:
            self._load_batches(self._log.read(self._end_offset, _LOAD_SLICE_BYTES))
        return self._end_offset >= self._log.log_end_offset

    async def load_slice_from_disk(self) -> None:
        self._load_batches(await self._log.read_anyhow(self._end_offset, _LOAD_SLICE_BYTES))

    def _load_batches(self, data: Buffer) -> None:
        for header, batch in batches.iter_batches(data):
            self._load_batch(header, batch)
            self._end_offset = header.next_offset
        if not data:
            self._end_offset = self._log.log_end_offset

    def close(self) -> None:
        self.active = False
        for _, timer in self._timers.values():
            timer.cancel()
        self._timers.clear()

    @asynccontextmanager
    async def after_commit(self) -> AsyncIterator[None]:
        """Hold back the block's result, or its `KafkaError`, until the state is committed."""
        try:
            yield
        except KafkaError:
            await self.committed()  # a refusal, too, tells of the state
            raise
        await self.committed()

    async def run(self, operation: Callable[[S], CoordinatorResult[T]]) -> T:
        async with self.after_commit():
            answer, records = operation(self.state)
            self.write(records)
            return answer

    def apply(self, steps: Steps[T]) -> T:
        """Run an operation to its end. Call it within `after_commit` if anyone is answered."""
        try:
            records = next(steps)
            while True:
                try:
                    self.write(records)
                except KafkaError as error:
                    records = steps.throw(error)
                else:
                    records = next(steps)
        except StopIteration as stop:
            result: T = stop.value
            return result

    def write(
        self, records: Sequence[CoordinatorRecord], *, producer: tuple[int, int] | None = None
    ) -> None:
        """Append `records` as one batch and replay them. On a `KafkaError`, nothing happened.

        With the id and epoch of a `producer`, they are part of its open transaction.
        """
        if not records:
            return
        now_ms = self._clock.wall_ms()
        producer_id, producer_epoch = producer or (batches.NO_PRODUCER_ID, -1)
        self._append(
            batches.build_batch(
                [batches.Record(*self._formats.encode(record), now_ms) for record in records],
                producer_id=producer_id,
                producer_epoch=producer_epoch,
                transactional=producer is not None,
            )
        )
        for offset, record in enumerate(records, self._end_offset - len(records)):
            self.state.replay(record, offset, producer_id)

    def write_in_batches(self, records: Sequence[CoordinatorRecord]) -> None:
        """Write any number of records in order. On a `KafkaError`, the first few may be written."""
        start = size = 0
        for position, record in enumerate(records):
            record_size = batches.record_size_bound(*self._formats.encode(record))
            if size + record_size > _SPLIT_BATCH_BYTES:
                self.write(records[start:position])
                start, size = position, 0
            size += record_size
        self.write(records[start:])

    async def write_for_each(
        self, keys: Iterable[str], select: Callable[[str], Iterable[CoordinatorRecord]]
    ) -> None:
        """Write the records selected for each key. Others run meanwhile, so a key may be gone."""

        async def write() -> None:
            async for key in Paced(keys):
                self.write_in_batches(list(select(key)))

        await self._tasks.slices.run(write())

    def write_marker(self, marker: WritableTxnMarker) -> None:
        """End a transaction in this log, and replay that."""
        self._append(marker_batch(marker, self._clock.wall_ms()), marker.transaction_version)
        self.state.replay_marker(marker.producer_id, marker.transaction_result)

    def abort_earlier_epoch(self, producer_id: int, epoch: int) -> None:
        """Call this when the producer's transaction in `epoch` has been verified."""
        if marker := abort_of_earlier_epoch(self._log.producer(producer_id), epoch):
            self.write_marker(marker)

    @property
    def is_committed(self) -> bool:
        """Whether `committed` would return at once."""
        return self.active and self._log.high_watermark >= self._end_offset

    async def committed(self) -> None:
        """Return once nothing in the state, as it is now, can be lost."""
        self._require_active()
        try:
            if self._log.high_watermark < self._end_offset:
                await self._log.committed(self._end_offset, self._commit_timeout_ms())
        except KafkaError as error:
            raise _for_client(error) from None

    async def flush(self) -> None:
        """Return once the state, as it is now, is synced on this node."""
        try:
            await self._log.flush()
        except KafkaError as error:
            raise _for_client(error) from None
        self._require_active()

    def wake_at(self, key: Hashable, deadline_ms: int, callback: Callable[[], object]) -> None:
        """Call back by `deadline_ms` of the monotonic clock.

        A key has one timer, and an earlier one stays: the callback sees what is due and asks again.
        """
        armed = self._timers.get(key)
        if not self.active or (armed is not None and armed[0] <= deadline_ms):
            return
        self.cancel_wake(key)

        def wake() -> None:
            del self._timers[key]
            callback()

        delay_ms = max(deadline_ms - self._clock.monotonic_ms(), 1)
        self._timers[key] = deadline_ms, self._tasks.later(delay_ms, wake)

    def cancel_wake(self, key: Hashable) -> None:
        if armed := self._timers.pop(key, None):
            armed[1].cancel()

    def _append(self, batch: Buffer, transaction_version: int = 0) -> None:
        self._require_active()
        try:
            self._end_offset = self._log.write(batch, transaction_version=transaction_version)
        except KafkaError as error:
            raise _for_client(error) from None

    def _require_active(self) -> None:
        if not self.active:
            raise KafkaError(ErrorCode.NOT_COORDINATOR)

    def _load_batch(self, header: batches.BatchHeader, batch: memoryview) -> None:
        if header.is_control:
            if marker := batches.read_marker(batch):
                self.state.replay_marker(header.producer_id, marker.committed)
            return
        producer_id = header.producer_id if header.is_transactional else batches.NO_PRODUCER_ID
        for stored in batches.read_records(batch):
            try:
                record = self._formats.decode(stored.key, stored.value)
            except DecodeError as error:
                message = f"the record at offset {stored.offset} is unreadable: {error}"
                raise KafkaError(ErrorCode.CORRUPT_MESSAGE, message) from None
            if record is not None:
                self.state.replay(record, stored.offset, producer_id)
