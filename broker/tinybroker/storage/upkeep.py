"""A store's periodic work: checkpoints, retention, expiry of producers and compaction."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from tinybroker.config.broker import BrokerConfig
from tinybroker.ports import Ports
from tinybroker.ports.tasks import Tasks
from tinybroker.storage.checkpoint import LogKey
from tinybroker.storage.directory import Directory
from tinybroker.storage.log import Log
from tinybroker.storage.retention import apply_retention
from tinybroker_protocol.errors import KafkaError

if TYPE_CHECKING:
    from tinybroker.storage.cleaner import Cleaner

_MAX_TURN_S = 0.010
_LOGS_PER_MS_OF_REST = 10


class Upkeep:
    """A log that fails its upkeep has reported why, and is passed over."""

    def __init__(
        self,
        ports: Ports,
        tasks: Tasks,
        config: Callable[[], BrokerConfig],
        directories: list[Directory],
        logs: dict[LogKey, Log],
    ) -> None:
        self._ports = ports
        self._tasks = tasks
        self._config = config
        self._directories = directories
        self._logs = logs
        self._running: list[asyncio.Task[None]] = []
        self._checkpoint_is_queued = False
        self._rested_ms = 0
        self._cleaner: Cleaner | None = None

    def start(self) -> None:
        config, every = self._config, self._tasks.every
        self._running = [
            every(lambda: config().replica_high_watermark_checkpoint_interval_ms, self.checkpoint),
            every(lambda: config().log_flush_offset_checkpoint_interval_ms, self._save),
            every(lambda: config().producer_id_expiration_check_interval_ms, self._expire),
            every(lambda: config().log_cleaner_backoff_ms, self._clean),
            self._tasks.spawn(self._retain_on_schedule()),
        ]
        self.checkpoint_soon()  # until it has this boot's id, a kill counts as a power loss

    async def stop(self) -> None:
        running, self._running = self._running, []
        for task in running:
            task.cancel()
        if running:
            await asyncio.wait(running)

    def checkpoint_soon(self) -> None:
        """A checkpoint visits every log, so the more there are, the longer the next one waits."""

        async def write() -> None:
            self._checkpoint_is_queued = False
            self._rested_ms = clock.monotonic_ms() + len(self._logs) // _LOGS_PER_MS_OF_REST
            await self.checkpoint()

        if self._checkpoint_is_queued:
            return
        self._checkpoint_is_queued = True
        clock = self._ports.clock
        if (wait_ms := self._rested_ms - clock.monotonic_ms()) > 0:
            self._tasks.later(wait_ms, lambda: self._tasks.spawn(write()))
        else:
            self._tasks.spawn(write())

    async def catch_up(self) -> None:
        await self._expire()
        await self._retain()
        await self._clean()
        for directory in self._directories:
            await directory.volume.trash_emptied()

    async def compact(self, logs: list[Log]) -> None:
        for log in logs:
            if log.config.compact:
                with suppress(KafkaError):
                    log.roll()
                    await self._get_cleaner().clean(log, force=True)

    async def checkpoint(self) -> None:
        for directory in self._directories:
            with suppress(KafkaError):
                await directory.checkpoint()

    async def _save(self) -> None:
        await self._for_each(self._logs.values(), Log.save)

    async def _retain_on_schedule(self) -> None:
        await self._ports.clock.sleep(self._config().log_initial_task_delay_ms)
        while True:
            await self._retain()
            await self._ports.clock.sleep(self._config().log_retention_check_interval_ms)

    async def _retain(self) -> None:
        await self._for_each(self._logs.values(), apply_retention)

    async def _expire(self) -> None:
        clock, limit_ms = self._ports.clock, self._config().producer_id_expiration_ms

        def expire(log: Log) -> None:
            log.producers.expire(lambda written_ms: clock.age_ms(written_ms) >= limit_ms)

        await self._for_each(self._logs.values(), expire)

    async def _clean(self) -> None:
        if self._config().log_cleaner_enable:
            for log in [log for log in self._logs.values() if log.config.compact and log.size]:
                with suppress(KafkaError):
                    await self._get_cleaner().clean(log)

    def _get_cleaner(self) -> "Cleaner":
        if self._cleaner is None:
            from tinybroker.storage.cleaner import Cleaner

            self._cleaner = Cleaner(self._ports, self._config)
        return self._cleaner

    async def _for_each(self, logs: Iterable[Log], work: Callable[[Log], None]) -> None:
        """Work through the logs, and let the loop serve requests in between."""
        clock = self._ports.clock
        started_s = clock.precise_s()
        for log in list(logs):
            with suppress(KafkaError):
                work(log)
            if clock.precise_s() - started_s >= _MAX_TURN_S:
                await clock.sleep(0)
                started_s = clock.precise_s()
