"""Coordinators that lose their state, or whose clock steps back, each as a script."""

import itertools
from random import Random

import pytest

from tests.simulation.client import OFFSETS, TRANSACTIONS, Client
from tests.simulation.plan import Plan
from tests.simulation.readers import Consumer, committed_offset
from tests.simulation.stage import play
from tests.support.configs import SET, TOPIC, edit_request
from tests.support.groups import txn_commit_request
from tests.support.topics import Topic
from tests.support.transactions import OLD_ADD_PARTITIONS, OLD_END_TXN, OLD_PRODUCE, Producer
from tinybroker_protocol.errors import ErrorCode

FIRST, SECOND = ("events", 0), ("events", 1)
LONG_MS = 900_000
SWEEPS_MS = 35_000  # a restart, and two sweeps
THREE = Plan().having({"log.retention.ms": -1})  # the batches bear the real date
ALONE = THREE._replace(nodes=1)


def first_partition(field):
    return lambda response: getattr(response, field)[0].partitions[0].error_code


class WorstLuck(Random):
    """With it, a power loss keeps nothing that was not synced."""

    def random(self):
        return 0.0

    def randint(self, low, high):
        return low


class Application(Client):
    """A producer of KIP-890 that does one step at a time."""

    def __init__(self, world):
        super().__init__(world, "app")
        self.topic = Topic("events", world.image.topics["events"].id)
        self.producer = Producer("app")

    async def begin(self, timeout_ms=LONG_MS):
        code, response = await self.insist(TRANSACTIONS, Producer("app").init(timeout_ms))
        self.expect(code)
        self.producer.adopt(response)
        return self

    async def write(self, value, partition=FIRST, sequence=0, version=12):
        def code_of(response):
            return response.responses[0].partition_responses[0].error_code

        request = self.producer.produce(
            self.topic, value, sequence=sequence, partitions=[partition[1]]
        )
        return (await self.insist(partition, request, version, code_of=code_of))[0]

    async def commit_offset(self, index, offset):
        request = txn_commit_request("app", self.topic, {index: offset}, **self.producer.identity)
        self.expect((await self.insist(OFFSETS, request, 5, code_of=first_partition("topics")))[0])

    async def commit(self, version=None):
        code, response = await self.insist(TRANSACTIONS, self.producer.end(True), version)
        self.expect(code)
        self.producer.adopt(response)

    async def read(self, partition=FIRST):
        consumer = Consumer(self.world, "reader", partition, committed_only=True)
        for _ in range(5):
            await consumer.poll()
        return [entry.value for entry in consumer.seen]


def is_open(world, partition):
    leader = world.leader(partition)
    log = leader and world.log(leader, partition)
    return not log or log.last_stable_offset < log.log_end_offset


async def sync(world, *partitions):
    for machine in world.members:
        for partition in partitions:
            await machine.process.spawn(world.log(machine, partition).flush())


async def cut_power(world, stage):
    """Of all that was not synced, nothing is left. That is outside the promise."""
    kept = {}
    for topic, index, state in world.image.partitions():
        logs = [world.log(world.machine(node), (topic.name, index)) for node in state.replicas]
        if all(logs):
            kept[topic.name, index] = max(log.flushed_offset for log in logs)
    for machine in world.members:
        machine.kill()
        machine.disk.power_loss(WorstLuck())
    for partition, offset in kept.items():
        world.replicas.ledger(partition).forget_from(offset)
    for machine in world.members:
        machine.start()
    await stage.admin.await_health(at_rest=False)


async def sync_each_write(stage):
    request = edit_request(TOPIC, "events", ("flush.messages", SET, "1"))
    await stage.admin.call(stage.admin.any_node(), request)


@pytest.mark.parametrize("nodes", [1, 3])
def test_a_transaction_on_a_synced_topic_goes_on_after_a_power_cut(nodes):
    async def scenario(world, stage):
        await sync_each_write(stage)
        app = await Application(world).begin()
        await app.write(b"before")
        await cut_power(world, stage)

        await app.write(b"after", SECOND)
        await app.commit()
        assert (await app.read(FIRST), await app.read(SECOND)) == ([b"before"], [b"after"])

    play(scenario, THREE._replace(nodes=nodes), seeds=[0])


def test_a_power_cut_between_the_markers_of_a_synced_topic_tears_no_transaction():
    async def scenario(world, stage):
        await sync_each_write(stage)
        coordinator = world.leader(TRANSACTIONS)
        far, *_ = world.others(coordinator)
        await stage.admin.reassign(FIRST, [coordinator])
        await stage.admin.reassign(SECOND, [far])
        await stage.admin.await_health()
        app = await Application(world).begin()
        await app.write(b"a", FIRST)
        await app.write(b"b", SECOND)
        far.kill()
        await app.commit()
        assert await app.read(FIRST) == [b"a"]
        await cut_power(world, stage)

        await stage.wait_until(lambda: not is_open(world, SECOND))
        assert await app.read(SECOND) == [b"b"]

    play(scenario, THREE, seeds=[0])


@pytest.mark.parametrize("nodes", [1, 3])
def test_a_transaction_that_its_coordinator_lost_is_aborted(nodes):
    async def scenario(world, stage):
        app = await Application(world).begin()
        await app.write(b"lost")
        await app.commit_offset(0, 7)
        values = await stage.write()
        await sync(world, FIRST, OFFSETS)
        await cut_power(world, stage)
        assert is_open(world, FIRST) and is_open(world, OFFSETS)

        await world.clock.sleep(SWEEPS_MS)
        assert await app.read() == values
        assert await committed_offset(app, "app", FIRST) == -1
        assert await app.write(b"late", sequence=1) != ErrorCode.NONE

    play(scenario, THREE._replace(nodes=nodes), seeds=[0])


def test_an_id_whose_epochs_were_lost_goes_on_beyond_them():
    async def scenario(world, stage):
        app = await Application(world).begin()
        await sync(world, TRANSACTIONS)
        for _ in range(5):
            await app.begin()
        await app.write(b"lost")
        await sync(world, FIRST)
        await cut_power(world, stage)
        await world.clock.sleep(SWEEPS_MS)

        await app.begin()
        assert await app.write(b"next") == ErrorCode.NONE
        await app.commit()
        assert await app.read() == [b"next"]

    play(scenario, ALONE, seeds=[0])


def test_the_next_transaction_does_not_commit_what_a_lost_one_wrote():
    async def scenario(world, stage):
        app = await Application(world).begin()
        await sync(world, TRANSACTIONS)
        await app.write(b"lost")
        await app.commit_offset(0, 7)
        await sync(world, FIRST, OFFSETS)
        await cut_power(world, stage)

        await app.begin()
        await app.write(b"next")
        await app.commit_offset(1, 8)
        await app.commit()
        assert await app.read() == [b"next"]
        assert [await committed_offset(app, "app", each) for each in (FIRST, SECOND)] == [-1, 8]

    play(scenario, ALONE, seeds=[0])


def test_a_quiet_transaction_outlives_the_sweeps_and_its_coordinator():
    async def scenario(world, stage):
        app = await Application(world).begin()
        await app.insist(TRANSACTIONS, app.producer.add(app.topic), OLD_ADD_PARTITIONS)
        await app.write(b"slow", version=OLD_PRODUCE)
        await world.clock.sleep(SWEEPS_MS)
        away = world.leader(TRANSACTIONS)
        away.kill()
        await world.clock.sleep(SWEEPS_MS)

        await app.commit(OLD_END_TXN)
        assert await app.read() == [b"slow"]

    play(scenario, THREE, seeds=[0])


def test_limits_on_timestamps_refuse_nothing_that_a_coordinator_writes():
    async def scenario(world, stage):
        clock = world.machine(1).process.ports.clock
        clock.wall_ms = itertools.count(clock.wall_ms()).__next__  # time passes between readings
        app = await Application(world).begin()
        await app.commit_offset(0, 7)
        await app.commit()
        assert await committed_offset(app, "app", FIRST) == 7

    play(scenario, ALONE.having({"log.message.timestamp.before.max.ms": 0}), seeds=[0])
