"""The coordinator of schemas. Its topic has one partition, so one node gives out all ids."""

import asyncio
from typing import ClassVar

from tinybroker.coordinators.runtime.runtime import CoordinatorHost, CoordinatorRuntime, Sweep
from tinybroker.coordinators.runtime.shard import Shard
from tinybroker.coordinators.schemas.state import (
    GLOBAL,
    NEXT_ID,
    TOPIC,
    SchemasState,
    schema_tombstone,
    setting_record,
)
from tinybroker.ports.slices import Paced

SchemaShard = Shard[SchemasState]


class SchemaCoordinator:
    """The `Coordinator` of schemas. Whoever changes the state holds `changing`.

    A change waits for its checks between reading the state and writing, so changes take turns.
    """

    TOPIC: ClassVar = TOPIC

    def __init__(self, host: CoordinatorHost) -> None:
        self.changing = asyncio.Lock()
        self.workers = host.ports.workers
        self._slices = host.tasks.slices
        self.runtime: CoordinatorRuntime[SchemasState] = CoordinatorRuntime(self, host)

    def new_state(self) -> SchemasState:
        return SchemasState()

    def sweeps(self) -> list[Sweep[SchemasState]]:
        return []

    def on_loaded(self, shard: SchemaShard) -> None:
        """Nothing is ever left unfinished."""

    def on_unloaded(self, shard: SchemaShard) -> None:
        """Callers wait only for the log, which tells them."""

    async def replace(self, shard: SchemaShard, target: SchemasState) -> None:
        """The next id does not go back, since clients remember what each id meant."""
        async with self.changing:
            await self._slices.run(_replace(shard, target))

    async def confirm(self, shard: SchemaShard) -> None:
        """Return only if no later coordinator has taken over, which could know of more."""
        shard.write([setting_record(GLOBAL, NEXT_ID, str(shard.state.next_id))])
        await shard.committed()


async def _replace(shard: SchemaShard, target: SchemasState) -> None:
    """Each batch leaves a whole state: a schema comes after, and goes before, what it refers to."""
    state = shard.state
    async for schema in Paced(reversed(await _in_order_of_need(state))):
        gone = [state.versions[s][v].tombstone() for s, v in state.uses.get(schema, ())]
        shard.write_in_batches([*gone, schema_tombstone(schema)])
    if target.next_id > state.next_id:
        shard.write([setting_record(GLOBAL, NEXT_ID, str(target.next_id))])
    async for schema in Paced(await _in_order_of_need(target)):
        added = [target.versions[s][v].record() for s, v in target.uses.get(schema, ())]
        shard.write_in_batches([target.schemas[schema].record(), *added])
    async for key in Paced(state.settings | target.settings):
        if key != (GLOBAL, NEXT_ID):
            shard.write([setting_record(*key, target.settings.get(key))])


async def _in_order_of_need(state: SchemasState) -> list[int]:
    ordered: dict[int, None] = {}

    def visit(schema_id: int) -> None:
        if schema_id not in ordered:
            for _, subject, version in state.schemas[schema_id].references:
                visit(state.versions[subject][version].id)
            ordered[schema_id] = None

    async for schema_id in Paced(state.schemas):
        visit(schema_id)
    return list(ordered)
