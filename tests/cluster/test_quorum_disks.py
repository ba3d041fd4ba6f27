"""Nodes on one loop, whose disks are in memory."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from tests.support.memory_disk import MemoryDisk
from tests.support.processes import free_ports
from tests.support.workers import InlineWorkers
from tinybroker.config.broker import BrokerConfig
from tinybroker.server.node.broker_server import BrokerServer
from tinybroker.server.node.system import system_ports
from tinybroker_protocol.errors import KafkaError

PATIENCE_MS = 60_000
NO_TIME_OUT = {"controller.quorum.fetch.timeout.ms": 10 * PATIENCE_MS}


@asynccontextmanager
async def bound_nodes():
    """Gives a function that makes a node and binds it. All are stopped at the end."""
    nodes = []

    async def bind(disk, port=0, **options):
        config = BrokerConfig.parse({"listeners": f"PLAINTEXT://127.0.0.1:{port}", **NO_TIME_OUT})
        node = BrokerServer(
            config, system_ports()._replace(disk=disk, workers=InlineWorkers()), **options
        )
        nodes.append(node)
        await node.bind()
        return node

    try:
        yield bind
        assert not [node.crashed.result() for node in nodes if node.crashed.done()]
    finally:
        for node in nodes:
            node.abort()
            await node.join()


def test_a_leader_with_a_full_disk_hands_over_and_catches_up_later():
    async def scenario():
        async with bound_nodes() as bind:
            disk = MemoryDisk()
            first = await bind(disk)
            others = [await bind(MemoryDisk(), join=[first.address]) for _ in range(2)]
            await asyncio.gather(first.start(), *(node.start() for node in others))
            old, other = first.components.quorum, others[0].components.quorum
            await old.changed.until(
                lambda: len(old.member_set.voters) == 3 and old.member_set_committed
            )

            disk.full = True
            with pytest.raises(KafkaError, match="No space left"):
                old.change_member_set(old.member_set)
            assert await other.changed.until(
                lambda: other.leader and other.leader.node_id != 1, PATIENCE_MS
            )
            stuck_at = old.applied_offset
            disk.full = False
            assert await old.changed.until(
                lambda: old.applied_offset > stuck_at and old.epoch == other.epoch, PATIENCE_MS
            )

    asyncio.run(scenario())


def test_the_leader_dials_a_member_as_soon_as_it_dies_however_often_it_came_back():
    async def scenario():
        async with bound_nodes() as bind:
            (port,) = free_ports(1)
            first = await bind(MemoryDisk())
            second = await bind(MemoryDisk(), port, join=[first.address])
            await asyncio.gather(first.start(), second.start())
            quorum = first.components.quorum

            def fetches():
                mine = second.has_id and second.components.quorum
                return any(mine and r.member == mine.me and r.live for r in quorum.replicas())

            for may_found in (False, True, True):
                second.abort()
                await second.join()
                second = await bind(MemoryDisk(), port, may_found=may_found)
                await second.start()
                assert await quorum.changed.until(fetches, PATIENCE_MS)
                assert second.components.node_id == 2

    asyncio.run(scenario())
