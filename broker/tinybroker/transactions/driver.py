"""Runs the state machines of the partitions of `__transaction_state` that this node leads."""

import logging
from collections.abc import Callable
from contextlib import suppress

from tinybroker.config.topic_names import TRANSACTIONS_TOPIC
from tinybroker.coordination.runtime import Runtime
from tinybroker.coordination.shard import Shard
from tinybroker.metadata.view import MetadataView
from tinybroker.ports import Ports
from tinybroker.ports.signal import Signal
from tinybroker.ports.tasks import Tasks
from tinybroker.transactions import machine
from tinybroker.transactions.markers import Markers
from tinybroker.transactions.producer_ids import OutOfIds, ProducerIds
from tinybroker.transactions.state import FORMATS, Transaction, TransactionsState, to_record
from tinybroker_protocol.errors import KafkaError

logger = logging.getLogger(__name__)

Event = Callable[[machine.Context, Transaction | None], Transaction]
TransactionShard = Shard[TransactionsState]

# Markers are mostly written sooner than a client that was told to retry would come back.
MARKER_WAIT_MS = 250
_COMMIT_TIMEOUT_MS = 5000
_FIRST_BACKOFF_MS = 10
_MAX_BACKOFF_MS = 1000
_ATTEMPTS_BEFORE_WARNING = 30


class Driver:
    """A decided transaction has one task, which sees it to its end while the shard is active."""

    def __init__(
        self,
        ports: Ports,
        tasks: Tasks,
        metadata: MetadataView,
        producer_ids: ProducerIds,
        markers: Markers,
    ) -> None:
        self._clock = ports.clock
        self._tasks = tasks
        self._metadata = metadata
        self._producer_ids = producer_ids
        self._markers = markers
        self._ended = Signal(ports.clock)
        self.runtime = Runtime(
            ports,
            tasks,
            metadata,
            topic=TRANSACTIONS_TOPIC,
            formats=FORMATS,
            new_state=TransactionsState,
            commit_timeout_ms=lambda: _COMMIT_TIMEOUT_MS,
            on_loaded=self._resume,
            on_unloaded=lambda shard: self._ended.notify(),
        )

    async def run(self, name: str, event: Event) -> tuple[TransactionShard, Transaction]:
        """The state after a client's event, once it is committed."""
        shard = await self.runtime.shard_for(name)
        await self.markers_written(shard, name)
        async with shard.settling():
            return shard, await self.apply(shard, name, event)

    async def apply(self, shard: TransactionShard, name: str, event: Event) -> Transaction:
        """Write what an event changes. It waits only if a block of producer ids is needed."""
        while True:
            before = shard.state.by_id.get(name)
            try:
                after = event(self._context(), before)
                break
            except OutOfIds:
                await self._producer_ids.refill()
        if after is not before:
            shard.write([to_record(name, after)])
            if after.is_ending:
                self._tasks.spawn(self._finish(shard, name, after))
        return after

    async def markers_written(
        self, shard: TransactionShard, name: str, timeout_ms: int = MARKER_WAIT_MS
    ) -> bool:
        """Wait while the id's transaction is ending here. False if the time ran out."""

        def written() -> bool:
            transaction = shard.state.open.get(name)
            return not (shard.active and transaction and transaction.is_ending)

        return await self._ended.until(written, timeout_ms)

    def _context(self) -> machine.Context:
        return machine.Context(self._clock.wall_ms(), self._producer_ids.take_now)

    def _resume(self, shard: TransactionShard) -> None:
        for name, transaction in shard.state.open.items():
            if transaction.is_ending:
                self._tasks.spawn(self._finish(shard, name, transaction))

    async def _finish(self, shard: TransactionShard, name: str, decided: Transaction) -> None:
        missing = list(decided.partitions)
        backoff_ms, attempts = _FIRST_BACKOFF_MS, 0
        while shard.active:
            with suppress(KafkaError):  # too few replicas, or the shard is no longer active
                await shard.committed()  # no marker may leave while the decision can be lost
                missing = await self._markers.send(decided, shard.epoch, missing)
                if not missing:
                    self._complete(shard, name, decided)
                    return
            attempts += 1
            if attempts == _ATTEMPTS_BEFORE_WARNING:
                awaited = missing or [(TRANSACTIONS_TOPIC, shard.index)]
                logger.warning("The transaction of %r cannot end without %r", name, awaited[:10])
            await self._metadata.changed.wait(backoff_ms)
            backoff_ms = min(2 * backoff_ms, _MAX_BACKOFF_MS)

    def _complete(self, shard: TransactionShard, name: str, decided: Transaction) -> None:
        context = self._context()
        ended = machine.complete(context, decided)
        if name in shard.state.dropping:
            ended = machine.drop(context, ended)
        shard.write([to_record(name, ended)])
        self._ended.notify()
