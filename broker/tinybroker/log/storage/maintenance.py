"""The logs' periodic work: checkpoints, retention, expiry of producers and compaction."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from tinybroker.config.broker import BrokerConfig
from tinybroker.log.storage.checkpoint import LogKey
from tinybroker.log.storage.directory import LogDirectory
from tinybroker.log.storage.segments import LogSegments
from tinybroker.log.storage.unified_log import UnifiedLog
from tinybroker.ports import Ports
from tinybroker.ports.slices import Paced
from tinybroker.ports.tasks import Tasks
from tinybroker_protocol.errors import KafkaError

if TYPE_CHECKING:
    from tinybroker.log.storage.cleaner import LogCleaner

logger = logging.getLogger(__name__)

_MAX_TURN_S = 0.010
_LOGS_PER_MS_OF_REST = 10


class LogMaintenance:
    """Runs each job on its schedule. A log that fails one has reported why, and is passed over."""

    def __init__(
        self,
        ports: Ports,
        tasks: Tasks,
        config: Callable[[], BrokerConfig],
        directories: list[LogDirectory],
        logs: dict[LogKey, UnifiedLog],
    ) -> None:
        self._ports = ports
        self._tasks = tasks
        self._config = config
        self._directories = directories
        self._logs = logs
        self._running: list[asyncio.Task[None]] = []
        self._checkpoint_is_queued = False
        self._rested_ms = 0
        self._cleaner: LogCleaner | None = None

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
        await self.changes_done()
        await self._clean()
        for directory in self._directories:
            await directory.io.trash_emptied()

    async def changes_done(self) -> None:
        for log in list(self._logs.values()):
            await log.changes.passed()

    async def compact(self, logs: list[UnifiedLog]) -> None:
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
        await self._for_each(self._logs.values(), UnifiedLog.save)

    async def _retain_on_schedule(self) -> None:
        await self._ports.clock.sleep(self._config().log_initial_task_delay_ms)
        while True:
            await self._retain()
            await self._ports.clock.sleep(self._config().log_retention_check_interval_ms)

    async def _retain(self) -> None:
        await self._tasks.slices.run(self._retain_each())

    async def _retain_each(self) -> None:
        async for log in Paced(self._logs.values()):
            with suppress(KafkaError):
                await apply_retention(log)

    async def _expire(self) -> None:
        clock, limit_ms = self._ports.clock, self._config().producer_id_expiration_ms

        def expire(log: UnifiedLog) -> None:
            log.producer_state.expire(lambda written_ms: clock.age_ms(written_ms) >= limit_ms)

        await self._for_each(self._logs.values(), expire)

    async def _clean(self) -> None:
        if self._config().log_cleaner_enable:
            for log in [log for log in self._logs.values() if log.config.compact and log.size]:
                with suppress(KafkaError):
                    await self._get_cleaner().clean(log)

    def _get_cleaner(self) -> "LogCleaner":
        if self._cleaner is None:
            from tinybroker.log.storage.cleaner import LogCleaner

            self._cleaner = LogCleaner(self._ports, self._config)
        return self._cleaner

    async def _for_each(
        self, logs: Iterable[UnifiedLog], work: Callable[[UnifiedLog], None]
    ) -> None:
        """Work through the logs, and let the loop serve requests in between."""
        clock = self._ports.clock
        started_s = clock.precise_s()
        for log in list(logs):
            with suppress(KafkaError):
                work(log)
            if clock.precise_s() - started_s >= _MAX_TURN_S:
                await clock.sleep(0)
                started_s = clock.precise_s()


async def apply_retention(log: UnifiedLog) -> None:
    """Ask for what has expired to go. The log, or its leader, does the rest in the background."""
    if not log.config.delete or (log.is_replicated and log.on_expired is None):
        return
    offset = await log.consult(partial(_expired_offset, log))
    if offset is None:
        return
    logger.info("The records of %r before offset %d have expired", log.path, offset)
    if not log.is_replicated:
        log.advance_start(offset)
    if log.on_expired is not None:
        log.on_expired(offset)


def _expired_offset(log: UnifiedLog, segments: LogSegments) -> int | None:
    """Only whole segments go, and only those that lie below the high watermark."""
    config, every = log.config, list(segments.all)
    ends = [*(segment.base_offset for segment in every[1:]), every[-1].next_offset]
    size = sum(segment.size for segment in every)
    spare_bytes = size - config.retention_bytes if config.retention_bytes >= 0 else -1
    offset = None
    for segment, end_offset in zip(every, ends, strict=True):
        if end_offset > log.high_watermark or end_offset == segment.base_offset:
            break
        spare_bytes -= segment.size
        if spare_bytes < 0 and not (
            0 <= config.retention_ms < segments.described(segment).age_ms(config)
        ):
            break
        offset = end_offset
    return offset
