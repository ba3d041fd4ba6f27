"""A slow disk slows the work that needs it, and nothing else."""

import pytest

from tests.simulation.admin import TABLE, TRIMMED
from tests.simulation.plan import Plan
from tests.simulation.producers import CarelessProducer, IdempotentProducer
from tests.simulation.stage import play
from tests.simulation.violation import Violation
from tests.support.topics import Topic, fetch_request
from tinybroker.controller.raft.metadata_log import MetadataLog
from tinybroker.log.storage.files import sync_file
from tinybroker_protocol.records import iter_records


def slow_down(machine, *, sync_ms):
    """Each sync, removal and read of a worker takes this long. All records are in memory."""
    workers, disk = machine.process.ports.workers, machine.disk
    usual, disk.is_cold = workers.run, lambda: False

    async def run(work):
        def counted():
            nonlocal waits
            hook, disk.before_waiting = disk.before_waiting, lambda: calls.append(1)
            try:
                return work()
            finally:
                disk.before_waiting, waits = hook, len(calls)

        calls, waits = [], 0
        await machine.process.ports.clock.sleep(sync_ms)
        result = await usual(counted)
        await machine.process.ports.clock.sleep(sync_ms * max(waits - 1, 0))
        return result

    workers.run = run


def calm(world):
    """What any election or fencing would change."""
    return world.controller.components.quorum.epoch, dict(world.image.brokers)


async def slowest_write_ms(world, stage, duration_ms):
    slowest_ms, end_ms = 0, world.loop.now_ms + duration_ms
    while (began_ms := world.loop.now_ms) < end_ms:
        await stage.write()
        slowest_ms = max(slowest_ms, world.loop.now_ms - began_ms)
        await world.clock.sleep(200)
    return slowest_ms


@pytest.mark.parametrize("sync_ms", [300, 1000])
@pytest.mark.parametrize("measured", [True, False])
def test_a_controller_is_elected_when_syncs_are_slow(sync_ms, measured):
    async def scenario(world, stage):
        values = await stage.write()
        for machine in world.machines:
            slow_down(machine, sync_ms=sync_ms)
        if measured:
            await stage.admin.create_or_delete("scratch")
        old = world.controller
        epoch = old.components.quorum.epoch

        old.kill()

        assert await world.until(lambda: not world.image.is_live(old.id), 20 * sync_ms)
        assert world.controller.components.quorum.epoch <= epoch + 2
        values += await stage.write()
        old.start()
        assert await stage.read() == values

    play(scenario, seeds=range(3))


def test_a_follower_of_the_quorum_is_not_fenced_while_it_syncs():
    async def scenario(world, stage):
        await stage.write()
        slow_down(world.others(world.controller)[0], sync_ms=3000)
        before = calm(world)

        await stage.admin.create_or_delete("scratch")

        assert await slowest_write_ms(world, stage, 7000) < 100
        assert calm(world) == before

    play(scenario, seeds=[0])


def test_deleting_records_holds_up_no_write_even_to_that_partition():
    async def scenario(world, stage):
        await stage.write(3)
        before = calm(world)
        for machine in world.machines:
            slow_down(machine, sync_ms=500)

        world.tasks.spawn(stage.admin.delete_before(stage.partition, 2))

        assert await slowest_write_ms(world, stage, 6000) < 100
        assert [stage.log(machine).log_start_offset for machine in world.machines] == [2] * 3
        assert calm(world) == before

    play(scenario, Plan(segment_bytes=1 << 20), seeds=[0])


def test_a_follower_goes_on_copying_one_partition_while_it_truncates_another():
    async def scenario(world, stage):
        deposed, leader, third = *world.others(world.controller), world.controller
        await stage.admin.reassign(stage.partition, [leader, deposed, third])
        await stage.admin.reassign(TRIMMED, [deposed, leader, third])
        await stage.wait_until(lambda: (world.leader(TRIMMED), stage.leader) == (deposed, leader))
        await IdempotentProducer(world, "other", TRIMMED).write()
        await stage.write()
        heal, careless = world.isolate(deposed), CarelessProducer(world, "careless")
        assert not await careless.send(deposed, careless.draft(TRIMMED), acks=1)
        await stage.wait_until(lambda: world.leader(TRIMMED) is not deposed)
        slow_down(deposed, sync_ms=1000)
        log = world.log(deposed, TRIMMED)
        heal()

        await stage.wait_until(lambda: log.cuts_pending and deposed.id in stage.state.isr)
        assert await slowest_write_ms(world, stage, 500) < 100
        assert log.cuts_pending and deposed.id in stage.state.isr

    settings = {"leader.imbalance.check.interval.seconds": 1}
    play(scenario, Plan(segment_bytes=1 << 20).having(settings), seeds=[0])


def test_a_fetch_of_records_that_are_not_in_memory_gets_them_and_holds_up_nobody():
    async def scenario(world, stage):
        node, values = world.machine(1), await stage.write(2)
        await IdempotentProducer(world, "other", TRIMMED).write()
        slow_down(node, sync_ms=1000)
        node.disk.is_cold = lambda: True
        topic = Topic("events", world.image.topics["events"].id)
        request = fetch_request(topic, {0: 0, 1: 0}, max_wait_ms=0)

        fetching = world.tasks.spawn(stage.admin.call(node, request))

        assert await slowest_write_ms(world, stage, 500) < 100 and not fetching.done()
        first, second = (await fetching).responses[0].partitions
        assert [record.value for record in iter_records(first.records)][: len(values)] == values
        assert second.records

    play(scenario, Plan(nodes=1, segment_bytes=1 << 20), seeds=[0])


def test_a_sync_on_the_loop_fails_the_run(monkeypatch):
    async def flush_here(log):
        sync_file(log._ports.disk, log._log.segments.all[-1].path)
        await usual(log)

    async def scenario(world, stage):
        await stage.write()

    usual = MetadataLog.flush
    monkeypatch.setattr(MetadataLog, "flush", flush_here)
    with pytest.raises(Violation, match="the loop waits for the disk"):
        play(scenario, Plan(nodes=1), seeds=[0])


def test_a_partition_that_joins_a_fetcher_while_it_waits_for_a_flush_is_fetched():
    async def scenario(world, stage):
        follower, leader, other = world.controller, *world.others(world.controller)
        await stage.admin.reassign(stage.partition, [leader, other, follower])
        await stage.admin.reassign(TABLE, [leader, other, follower])  # keeps the session open
        await stage.admin.reassign(TRIMMED, [other, leader, follower])
        await stage.wait_until(lambda: stage.leader is world.leader(TABLE) is leader)
        await stage.wait_until(lambda: world.leader(TRIMMED) is other)
        await world.clock.sleep(500)
        io, released = stage.log(follower).io, world.loop.create_future()
        usual = io.flush

        async def held_flush(work):
            await released
            await usual(work)

        io.flush = held_flush
        writer = CarelessProducer(world, "careless")
        for partition in (stage.partition, TRIMMED):
            await writer.send(world.leader(partition), writer.draft(partition), acks=1)
        await world.clock.sleep(50)
        await stage.admin.reassign(TRIMMED, [leader, other, follower])
        await stage.wait_until(lambda: world.leader(TRIMMED) is leader)
        await world.clock.sleep(3000)
        released.set_result(None)

        await stage.wait_until(lambda: world.log(follower, TRIMMED).high_watermark > 0)

    patience = {"tinybroker.log.replication.replica_fetcher._FLUSH_PATIENCE_MS": 2000}
    settings = {"log.flush.interval.messages": 1, "leader.imbalance.check.interval.seconds": 1}
    play(scenario, Plan(constants=patience).having(settings), seeds=[0])
