"""Aborts transactions that have timed out, and forgets transactional ids that are not used."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from tinybroker.config.broker import BrokerConfig
from tinybroker.ports.clock import Clock
from tinybroker.ports.tasks import Tasks
from tinybroker.transactions import machine
from tinybroker.transactions.driver import Driver, TransactionShard
from tinybroker.transactions.state import Status, Transaction, to_record
from tinybroker_protocol.errors import ErrorCode, KafkaError

logger = logging.getLogger(__name__)

_MARKER_WAIT_MS = 5000
_IDS_PER_SLICE = 500


class Housekeeping:
    def __init__(
        self, driver: Driver, clock: Clock, tasks: Tasks, config: Callable[[], BrokerConfig]
    ) -> None:
        self._driver = driver
        self._runtime = driver.runtime
        self._clock = clock
        self._tasks = tasks
        self._config = config

    def start(self) -> None:
        config = self._config
        self._tasks.every(
            lambda: config().transaction_abort_timed_out_transaction_cleanup_interval_ms,
            self._abort_timed_out,
        )
        self._tasks.every(
            lambda: config().transaction_remove_expired_transaction_cleanup_interval_ms,
            self._forget_unused,
        )

    async def catch_up(self) -> None:
        with suppress(KafkaError):  # a partition that is slow to load gets its turn next time
            await self._runtime.all_shards()
        await self._abort_timed_out()
        await self._all_markers_written()
        await self._forget_unused()

    async def reset(self) -> None:
        shards = await self._runtime.all_shards()
        for shard in shards:
            shard.state.dropping.update(shard.state.open)
            for name in list(shard.state.by_id):
                await self._driver.apply(shard, name, _drop)
        if not await self._all_markers_written():
            raise KafkaError(ErrorCode.CONCURRENT_TRANSACTIONS)
        for shard in shards:
            await shard.committed()

    async def _all_markers_written(self) -> bool:
        deadline_ms = self._clock.monotonic_ms() + _MARKER_WAIT_MS
        for shard in self._runtime.loaded_shards():
            for name in list(shard.state.open):
                left_ms = deadline_ms - self._clock.monotonic_ms()
                if not await self._driver.markers_written(shard, name, left_ms):
                    return False
        return True

    async def _abort_timed_out(self) -> None:
        for shard in self._runtime.loaded_shards():
            for name, transaction in list(shard.state.open.items()):
                if self._has_timed_out(transaction):
                    with suppress(KafkaError):  # it is due next time, too
                        await self._driver.apply(shard, name, partial(_abort, transaction))
                        logger.info("The transaction of %r timed out and is aborted", name)

    def _has_timed_out(self, transaction: Transaction) -> bool:
        ongoing = transaction.status is Status.ONGOING
        return ongoing and self._clock.age_ms(transaction.started_ms) > transaction.timeout_ms

    async def _forget_unused(self) -> None:
        for shard in self._runtime.loaded_shards():
            names = list(shard.state.by_id)
            with suppress(KafkaError):  # they are due next time, too
                for start in range(0, len(names), _IDS_PER_SLICE):
                    self._forget_if_unused(shard, names[start : start + _IDS_PER_SLICE])
                    await self._clock.sleep(0)

    def _forget_if_unused(self, shard: TransactionShard, names: list[str]) -> None:
        limit_ms = self._config().transactional_id_expiration_ms
        shard.write_in_batches(
            [
                to_record(name, None)
                for name in names
                if (transaction := shard.state.by_id.get(name))
                and not transaction.is_open
                and self._clock.age_ms(transaction.updated_ms) >= limit_ms
            ]
        )


def _abort(seen: Transaction, context: machine.Context, state: Transaction | None) -> Transaction:
    if state is not seen:  # it changed while a block of producer ids was fetched
        raise KafkaError(ErrorCode.CONCURRENT_TRANSACTIONS)
    return machine.fence(context, seen)


def _drop(context: machine.Context, state: Transaction | None) -> Transaction:
    assert state is not None  # a drop takes no producer id, so nothing else runs meanwhile
    return machine.drop(context, state)
