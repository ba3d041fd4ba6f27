"""Removes expired offsets and groups, and the offsets of deleted topics."""

import logging
from collections.abc import Callable
from contextlib import suppress

from tinybroker.config.broker import BrokerConfig
from tinybroker.coordination.records import Record
from tinybroker.coordination.runtime import Runtime
from tinybroker.coordination.shard import Shard
from tinybroker.groups import expiry
from tinybroker.groups.state import Group, GroupsState
from tinybroker.metadata.delta import Delta
from tinybroker.metadata.view import MetadataView
from tinybroker.ports.clock import Clock
from tinybroker.ports.tasks import Tasks
from tinybroker_protocol.errors import KafkaError

logger = logging.getLogger(__name__)

_GROUPS_PER_SLICE = 200


class Housekeeping:
    def __init__(
        self,
        runtime: Runtime[GroupsState],
        clock: Clock,
        tasks: Tasks,
        metadata: MetadataView,
        config: Callable[[], BrokerConfig],
    ) -> None:
        self._runtime = runtime
        self._clock = clock
        self._tasks = tasks
        self._metadata = metadata
        self._config = config
        self._sweep_pending = False

    def start(self) -> None:
        self._metadata.subscribe(self._on_metadata)
        self._tasks.every(lambda: self._config().offsets_retention_check_interval_ms, self.catch_up)

    async def catch_up(self) -> None:
        with suppress(KafkaError):  # a partition that is slow to load gets its turn next time
            await self._runtime.all_shards()
        await self._sweep(self._orphans)
        await self._sweep(self._expired)

    def sweep_orphans_soon(self) -> None:
        """Until then they are hidden from OffsetFetch."""
        if not self._sweep_pending:
            self._sweep_pending = True
            self._tasks.spawn(self._sweep_orphans())

    def _on_metadata(self, delta: Delta) -> None:
        if delta.removed_topics:
            self.sweep_orphans_soon()

    async def _sweep_orphans(self) -> None:
        self._sweep_pending = False
        await self._sweep(self._orphans)

    def _orphans(self, state: GroupsState, group: Group) -> list[Record]:
        return expiry.orphans(state, group.id, self._metadata.image)

    def _expired(self, state: GroupsState, group: Group) -> list[Record]:
        retention_ms = self._config().offsets_retention_minutes * 60_000
        return expiry.expired(state, group, retention_ms, self._clock.age_ms)

    async def _sweep(self, select: Callable[[GroupsState, Group], list[Record]]) -> None:
        for shard in self._runtime.loaded_shards():
            try:
                await self._sweep_shard(shard, select)
            except KafkaError as error:
                if shard.active:
                    logger.info("Offsets in partition %d stay for now: %s", shard.index, error)

    async def _sweep_shard(
        self, shard: Shard[GroupsState], select: Callable[[GroupsState, Group], list[Record]]
    ) -> None:
        state = shard.state
        for count, group_id in enumerate(list(state.groups), 1):
            if group := state.groups.get(group_id):
                shard.write_in_batches(select(state, group))
            if count % _GROUPS_PER_SLICE == 0:
                await self._clock.sleep(0)
