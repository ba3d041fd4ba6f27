"""Pools over the real dialer, on a network where nodes accept connections and never answer."""

import asyncio
from random import Random

import pytest

from tests.support.clock import FakeClock
from tinybroker.config.address import Address
from tinybroker.ports import Ports
from tinybroker.ports.tasks import Tasks
from tinybroker.rpc.channel import Dialer, Unreachable
from tinybroker.rpc.pool import MAX_NODES, ConnectionPool
from tinybroker_protocol.messages.api_versions_request import ApiVersionsRequest


class Wire:
    def __init__(self, address, protocol):
        self.port, self.protocol = address.port, protocol
        self.requests, self.closed = 0, False

    def write(self, frame):
        self.requests += 1

    def writelines(self, frames):
        self.requests += len(frames)

    def is_closing(self):
        return self.closed

    def abort(self):
        self.closed = True


class SilentNodes:
    def __init__(self):
        self.addresses = {node: Address("127.0.0.1", 9000 + node) for node in (1, 2, 3)}
        self.wires, self.crashes = [], []
        self.clock = FakeClock()
        self.tasks = Tasks(self.clock, self.crashes.append)
        self.dialer = Dialer(Ports(self.clock, None, self, None, Random(0)), self.tasks)

    async def connect(self, address, protocol):
        self.wires.append(Wire(address, protocol))
        protocol.connection_made(self.wires[-1])

    def pool(self, **options):
        return ConnectionPool(self.dialer, self.addresses.get, **options)

    async def call(self, pool, node, timeout_ms=1000):
        """Begin a call, and return its task once the request is on a wire."""

        async def outcome():
            try:
                return await pool.channel(node).call(ApiVersionsRequest(), timeout_ms)
            except Unreachable as error:
                return str(error)

        before, task = self.requests(), asyncio.create_task(outcome())
        while self.requests() == before and not task.done():
            await asyncio.sleep(0)
        return task

    def requests(self):
        return sum(wire.requests for wire in self.wires)

    def open_wires(self):
        return [(wire.port, wire.requests) for wire in self.wires if not wire.closed]


def with_nodes(test):
    async def main():
        nodes = SilentNodes()
        async with asyncio.timeout(30):
            await test(nodes)
        assert nodes.crashes == []

    return lambda: asyncio.run(main())


@with_nodes
async def test_calls_to_one_node_share_a_connection(nodes):
    pool = nodes.pool()
    for node in (1, 2, 1):
        await nodes.call(pool, node)
    assert nodes.open_wires() == [(9001, 2), (9002, 1)]


@with_nodes
async def test_a_time_out_in_one_pool_leaves_the_connection_of_another(nodes):
    poll = await nodes.call(nodes.pool(), 1, timeout_ms=100)
    heartbeat = await nodes.call(nodes.pool(), 1)
    nodes.clock.advance(100)
    assert "gave no answer in 100 ms" in await poll
    assert not heartbeat.done() and nodes.open_wires() == [(9001, 1)]


@with_nodes
async def test_a_further_connection_opens_only_while_all_are_busy(nodes):
    pool = nodes.pool(per_node=2)
    assert pool.channel(1) is pool.channel(1)
    for _ in range(4):
        await nodes.call(pool, 1)
    assert nodes.open_wires() == [(9001, 2), (9001, 2)]


@with_nodes
async def test_a_node_without_an_address_is_refused_at_once(nodes):
    with pytest.raises(Unreachable, match="node 4 is not live"):
        nodes.pool().channel(4)


@with_nodes
async def test_pruning_fails_the_calls_to_nodes_that_died_or_moved(nodes):
    pool = nodes.pool()
    dead, moved, live = [await nodes.call(pool, node) for node in (1, 2, 3)]
    del nodes.addresses[1]
    nodes.addresses[2] = Address("127.0.0.1", 9999)
    assert pool.prune() == [1, 2]
    assert "was closed" in await dead and "was closed" in await moved and not live.done()
    await nodes.call(pool, 2)
    assert nodes.open_wires() == [(9003, 1), (9999, 1)]


@with_nodes
async def test_only_a_connection_that_the_other_end_closed_counts_as_lost(nodes):
    lost = asyncio.Queue()
    pool = nodes.pool(on_lost=lost.put_nowait)
    for node in (1, 2):
        await nodes.call(pool, node)
    pool.disconnect(1)
    for wire in nodes.wires:
        wire.protocol.connection_lost(None)
    assert await lost.get() == 2 and lost.empty()


@with_nodes
async def test_a_full_pool_closes_its_oldest_connection(nodes):
    nodes.addresses.update(dict.fromkeys(range(2, MAX_NODES + 2), nodes.addresses[2]))
    pool = nodes.pool()
    oldest = await nodes.call(pool, 1)
    for node in range(2, MAX_NODES + 1):
        pool.channel(node)
    assert 1 in pool
    pool.channel(MAX_NODES + 1)
    assert "was closed" in await oldest
    assert 1 not in pool and 2 in pool
