"""The transaction coordinator: it stores each decision of `machine`, and then acts on it.

A transaction ends in two phases. The decision is committed to the coordinator's log, and only then
are markers written into the transaction's partitions.
"""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import ClassVar

from tinybroker.coordinators.runtime.records import CoordinatorRecord, CoordinatorResult
from tinybroker.coordinators.runtime.runtime import CoordinatorHost, CoordinatorRuntime, Sweep
from tinybroker.coordinators.transactions import machine, markers
from tinybroker.coordinators.transactions.producer_ids import OutOfIds, ProducerIdManager
from tinybroker.coordinators.transactions.state import (
    KIP_890,
    TOPIC,
    Partition,
    ProducerIdAndEpoch,
    Status,
    Transaction,
    TransactionsState,
    to_record,
    transaction_bytes,
)
from tinybroker.coordinators.transactions.verification import AddPartitionsToTxnManager
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import FindTransactionsRequest
from tinybroker_protocol.messages.add_partitions_to_txn_request import (
    AddPartitionsToTxnTopic,
    AddPartitionsToTxnTransaction,
)
from tinybroker_protocol.messages.add_partitions_to_txn_response import (
    AddPartitionsToTxnPartitionResult,
    AddPartitionsToTxnResult,
    AddPartitionsToTxnTopicResult,
)

logger = logging.getLogger(__name__)

Event = Callable[[machine.TransactionContext, Transaction | None], Transaction]

MAX_TRANSACTIONAL_IDS = 100_000  # on one node
# Markers are mostly written sooner than a client that was told to retry would come back.
_CLIENT_WAIT_MS = 250
_MARKER_WAIT_MS = 5000
_NO_CHANGE = to_record("", None)  # no transactional id is empty


class TransactionCoordinator:
    """The `Coordinator` of transactional ids."""

    TOPIC: ClassVar = TOPIC

    def __init__(self, host: CoordinatorHost) -> None:
        self._clock = host.ports.clock
        self._metadata = host.metadata
        self._config = host.metadata.broker_config
        self._markers = markers.TransactionMarkerChannelManager(host, self._context)
        self._verification = AddPartitionsToTxnManager(host, self.include)
        self.producer_ids = ProducerIdManager(
            host.metadata.node_id, host.tasks, host.ask_controller
        )
        self.runtime: CoordinatorRuntime[TransactionsState] = CoordinatorRuntime(self, host)

    def new_state(self) -> TransactionsState:
        return TransactionsState()

    def sweeps(self) -> list[Sweep[TransactionsState]]:
        return [
            Sweep(
                lambda config: config.transaction_abort_timed_out_transaction_cleanup_interval_ms,
                self._abort_timed_out,
                lambda: self._all_markers_written(self.runtime.loaded_shards()),
            ),
            Sweep(
                lambda config: config.transaction_remove_expired_transaction_cleanup_interval_ms,
                self._forget_unused,
            ),
        ]

    def on_loaded(self, shard: markers.TransactionShard) -> None:
        for name, transaction in shard.state.open.items():
            if transaction.is_ending:
                self._markers.begin(shard, name, transaction)
            else:
                self._note_deadline(shard, name, transaction)

    def on_unloaded(self, shard: markers.TransactionShard) -> None:
        self._markers.ended.notify()

    async def replace(self, shard: markers.TransactionShard, target: TransactionsState) -> None:
        """Open transactions are aborted first, or they would hang in their partitions.

        An id that `target` lacks keeps its producer id and epoch, so its producer is not fenced.
        """
        while shard.state.open:
            for name in list(shard.state.open):
                if shard.state.open[name].status is Status.ONGOING:
                    await self._apply(shard, name, _abort_in_same_epoch)
            if not (await self._all_markers_written([shard]) and shard.active):
                raise KafkaError(ErrorCode.CONCURRENT_TRANSACTIONS)
        now_ms = self._clock.wall_ms()
        dead = {
            name: each._replace(status=Status.DEAD, updated_ms=now_ms)
            for name, each in shard.state.by_id.items()
            if each.status is not Status.DEAD
        }
        shard.write_in_batches([to_record(*each) for each in (dead | target.by_id).items()])
        self.on_loaded(shard)

    async def initialise(
        self, name: str, timeout_ms: int, claimed: ProducerIdAndEpoch | None
    ) -> ProducerIdAndEpoch:
        _check_name(name)
        if not 0 < timeout_ms <= self._config().transaction_max_timeout_ms:
            raise KafkaError(ErrorCode.INVALID_TRANSACTION_TIMEOUT)

        def event(context: machine.TransactionContext, state: Transaction | None) -> Transaction:
            if state is None:
                self._check_room(name)
            return machine.initialise(context, state, timeout_ms, claimed)

        for _ in range(2):  # the first may only abort the transaction that was left open
            transaction = await self._run(name, event)
            if not transaction.is_ending:
                return transaction.producer
        raise KafkaError(ErrorCode.CONCURRENT_TRANSACTIONS)

    async def add(
        self,
        name: str,
        producer: ProducerIdAndEpoch,
        partitions: Sequence[Partition],
        version: int = 0,
    ) -> None:
        """The partitions must be in this node's metadata."""

        def event(context: machine.TransactionContext, state: Transaction | None) -> Transaction:
            added = machine.add_partitions(context, state, producer, partitions, version)
            before = transaction_bytes(name, len(state.partitions) if state else 0)
            growth = transaction_bytes(name, len(added.partitions)) - before
            self.runtime.require_room(ErrorCode.POLICY_VIOLATION, growth)
            return added

        await self._run(name, event)

    async def include(
        self, asked: AddPartitionsToTxnTransaction, version: int = KIP_890
    ) -> AddPartitionsToTxnResult:
        """Add all the partitions or none; or only say which are in the transaction."""
        name, producer = (
            asked.transactional_id,
            ProducerIdAndEpoch(asked.producer_id, asked.producer_epoch),
        )
        partitions = [(topic.name, index) for topic in asked.topics for index in topic.partitions]
        image = self._metadata.image
        if unknown := [each for each in partitions if image.find_partition(*each) is None]:
            codes = dict.fromkeys(unknown, ErrorCode.UNKNOWN_TOPIC_OR_PARTITION)
            return inclusion(asked, ErrorCode.OPERATION_NOT_ATTEMPTED, codes)
        try:
            if not asked.verify_only:
                await self.add(name, producer, partitions, version)
                return inclusion(asked, ErrorCode.NONE, {})
            transaction = await self._run(name, lambda _, state: machine.writable(state, producer))
        except KafkaError as error:
            return inclusion(asked, error.code, {})
        codes = dict.fromkeys(transaction.partitions, ErrorCode.NONE)
        return inclusion(asked, ErrorCode.TRANSACTION_ABORTABLE, codes)

    async def end(
        self, name: str, producer: ProducerIdAndEpoch, commit: bool, version: int
    ) -> ProducerIdAndEpoch:
        """Return who begins the next transaction. If all is well, the markers are written."""
        transaction = await self._run(
            name,
            lambda context, state: machine.end(context, state, producer, commit, version),
            await_markers=True,
        )
        return transaction.successor

    async def verify(
        self, name: str, producer_id: int, epoch: int, topic: str, index: int, *, add: bool
    ) -> None:
        """Raise unless the producer's open transaction includes a partition that this node leads.

        With `add`, as under KIP-890, it is made to. The coordinator may be any node.
        """
        if add or self._config().transaction_partition_verification_enable:
            await self._verification.check(
                AddPartitionsToTxnTransaction(
                    transactional_id=name,
                    producer_id=producer_id,
                    producer_epoch=epoch,
                    verify_only=not add,
                    topics=[AddPartitionsToTxnTopic(name=topic, partitions=[index])],
                )
            )

    def vouches_for(self, name: str, producer_id: int, epoch: int, partition: Partition) -> bool:
        """Whether `verify` is sure to pass, with nothing to write or wait for."""
        shard = self.runtime.ready_shard(name)
        if shard is None or not shard.is_committed:
            return False
        transaction = shard.state.open.get(name)
        return (
            transaction is not None
            and transaction.status is Status.ONGOING
            and transaction.producer == transaction.successor == (producer_id, epoch)
            and partition in transaction.partitions
            and not markers.any_syncs_each_write(self._metadata, transaction.partitions)
        )

    async def describe(self, name: str) -> Transaction:
        _check_name(name)
        transaction = await self.runtime.run(
            name, lambda state: CoordinatorResult(state.by_id.get(name))
        )
        if transaction is None or transaction.status is Status.DEAD:
            raise KafkaError(ErrorCode.TRANSACTIONAL_ID_NOT_FOUND)
        return transaction

    async def list_all(self) -> dict[str, Transaction]:
        found: dict[str, Transaction] = {}
        for shard in await self.runtime.all_shards():
            found |= await shard.run(lambda state: CoordinatorResult(dict(state.by_id)))
        return {name: each for name, each in found.items() if each.status is not Status.DEAD}

    async def find(self, request: FindTransactionsRequest) -> list[int]:
        """The positions of those transactions that the shards will send a marker for.

        A leader that was replaced may not know so yet, and lacks the later transactions. It cannot
        commit a record, which is what `confirm` asks of each shard.
        """
        shards = [await self.runtime.shard_at(index) for index in request.shards]
        due = {
            (each.producer.id, *partition)
            for shard in shards
            for each in shard.state.open.values()
            for partition in each.partitions
        }
        asked = request.transactions
        if request.confirm:
            epochs = {each.producer_id: each.producer_epoch for each in asked}
            for shard in shards:
                shard.write_in_batches([_NO_CHANGE, *self._overtaking(shard, epochs)])
            for shard in shards:
                await shard.committed()
        return [n for n, t in enumerate(asked) if (t.producer_id, t.topic, t.index) in due]

    def _overtaking(
        self, shard: markers.TransactionShard, epochs: Mapping[int, int]
    ) -> Iterator[CoordinatorRecord]:
        """An id that fell behind a partition's epoch would have its next producers fenced there."""
        for name, each in shard.state.by_id.items():
            epoch = epochs.get(each.producer.id, -1)
            if each.producer.epoch < epoch and not each.is_open:
                yield to_record(name, machine.overtake(self._context(), each, epoch))

    async def _run(self, name: str, event: Event, *, await_markers: bool = False) -> Transaction:
        """The state after a client's event, once it is committed."""
        _check_name(name)
        shard = await self.runtime.shard_for(name)
        await self._markers.written(shard, name, _CLIENT_WAIT_MS)
        async with shard.after_commit():
            transaction = await self._apply(shard, name, event)
        if markers.any_syncs_each_write(self._metadata, transaction.partitions):
            await shard.flush()
        if await_markers:
            await self._markers.written(shard, name, _CLIENT_WAIT_MS)
        return transaction

    async def _apply(self, shard: markers.TransactionShard, name: str, event: Event) -> Transaction:
        """Write what an event changes. It waits only if a block of producer ids is needed."""
        while True:
            before = shard.state.by_id.get(name)
            try:
                after = event(self._context(), before)
                break
            except OutOfIds:
                await self.producer_ids.refill()
        if after is not before:
            shard.write([to_record(name, after)])
            if after.is_ending:
                self._markers.begin(shard, name, after)
            elif after.is_open:
                self._note_deadline(shard, name, after)
        return after

    def _note_deadline(
        self, shard: markers.TransactionShard, name: str, ongoing: Transaction
    ) -> None:
        """The stored start is a date, and a wall clock that steps back would put off the end."""
        left_ms = ongoing.timeout_ms - max(self._clock.age_ms(ongoing.started_ms), 0)
        shard.state.deadlines_ms.setdefault(name, self._clock.monotonic_ms() + left_ms)

    def _context(self) -> machine.TransactionContext:
        return machine.TransactionContext(self._clock.wall_ms(), self.producer_ids.take_now)

    async def _all_markers_written(self, shards: list[markers.TransactionShard]) -> bool:
        deadline_ms = self._clock.monotonic_ms() + _MARKER_WAIT_MS
        for shard in shards:
            for name in list(shard.state.open):
                left_ms = deadline_ms - self._clock.monotonic_ms()
                if not await self._markers.written(shard, name, left_ms):
                    return False
        return True

    async def _abort_timed_out(self, shard: markers.TransactionShard) -> None:
        for name, each in list(shard.state.open.items()):
            now_ms = self._clock.monotonic_ms()
            if each.status is Status.ONGOING and (
                self._clock.age_ms(each.started_ms) > each.timeout_ms
                or now_ms > shard.state.deadlines_ms.get(name, now_ms)
            ):
                with suppress(KafkaError):  # it is due next time, too
                    await self._apply(shard, name, partial(_fence_if_unchanged, each))
                    logger.info("The transaction of %r timed out and is aborted", name)

    async def _forget_unused(self, shard: markers.TransactionShard) -> None:
        limit_ms = self._config().transactional_id_expiration_ms

        def tombstones(name: str) -> Iterator[CoordinatorRecord]:
            each = shard.state.by_id.get(name)
            if each and not each.is_open and self._clock.age_ms(each.updated_ms) >= limit_ms:
                yield to_record(name, None)

        await shard.write_for_each(shard.state.by_id, tombstones)

    def _check_room(self, name: str) -> None:
        self.runtime.require_room(ErrorCode.POLICY_VIOLATION, transaction_bytes(name, 0))
        count = sum(len(shard.state.by_id) for shard in self.runtime.loaded_shards())
        if count >= MAX_TRANSACTIONAL_IDS:
            logger.warning(
                "The transactional id %r is refused, since this node has %d already."
                " Reuse ids, or lower transactional.id.expiration.ms",
                name,
                count,
            )
            raise KafkaError(ErrorCode.POLICY_VIOLATION)


def inclusion(
    asked: AddPartitionsToTxnTransaction, usual: ErrorCode, codes: Mapping[Partition, ErrorCode]
) -> AddPartitionsToTxnResult:
    """The result in which each partition that is not in `codes` has the `usual` code."""
    return AddPartitionsToTxnResult(
        transactional_id=asked.transactional_id,
        topic_results=[
            AddPartitionsToTxnTopicResult(
                name=topic.name,
                results_by_partition=[
                    AddPartitionsToTxnPartitionResult(
                        partition_index=index,
                        partition_error_code=codes.get((topic.name, index), usual),
                    )
                    for index in topic.partitions
                ],
            )
            for topic in asked.topics
            if topic.partitions
        ],
    )


def _fence_if_unchanged(
    seen: Transaction, context: machine.TransactionContext, state: Transaction | None
) -> Transaction:
    if state is not seen:  # it changed while a block of producer ids was fetched
        raise KafkaError(ErrorCode.CONCURRENT_TRANSACTIONS)
    return machine.fence(context, seen)


def _abort_in_same_epoch(
    context: machine.TransactionContext, state: Transaction | None
) -> Transaction:
    """As its producer would, in the protocol before KIP-890."""
    assert state is not None
    return machine.end(context, state, state.producer, commit=False, version=0)


def _check_name(name: str) -> None:
    if not name:
        raise KafkaError(ErrorCode.INVALID_REQUEST, "the transactional id is empty")
