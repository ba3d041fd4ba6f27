"""Consumers that read from followers (KIP-392). Node N is in the rack "rack-N"."""

from tests.simulation.plan import RACK_AWARE, Plan
from tests.simulation.producers import CarelessProducer
from tests.simulation.readers import Consumer
from tests.simulation.stage import play
from tinybroker_protocol.errors import ErrorCode

RACKS = Plan(workloads=()).having(RACK_AWARE)


async def reader(world, stage):
    consumer = Consumer(world, "reader", stage.partition, committed_only=False)
    await consumer.leader(stage.partition)
    return consumer


def test_a_follower_gives_a_record_as_soon_as_it_is_committed_and_no_sooner():
    async def scenario(world, stage):
        leader = stage.leader
        near, slow = world.others(leader)
        consumer = await reader(world, stage)
        heal = world.delay([slow], [leader], 150)
        await world.clock.sleep(1000)
        waiting = world.tasks.spawn(consumer.fetch(near, 1400, rack="any"))
        await CarelessProducer(world, "careless").write(stage.partition, 1)
        await stage.wait_until(lambda: stage.log(near).log_end_offset > 0)
        await world.clock.sleep(20)
        assert stage.log(leader).high_watermark == 0 and not waiting.done()

        await stage.wait_until(lambda: stage.log(leader).high_watermark > 0)
        committed_ms = world.loop.now_ms
        assert (await waiting).records
        assert world.loop.now_ms - committed_ms < 50
        heal()

    play(scenario, RACKS)


def test_the_leader_chooses_only_a_follower_that_is_in_sync():
    async def scenario(world, stage):
        await stage.write()
        leader, consumer = stage.leader, await reader(world, stage)
        follower = world.others(leader, world.controller)[0]

        async def choice(machine):
            answer = await consumer.fetch(leader, rack=f"rack-{machine.id}")
            assert bool(answer.records) == (answer.preferred_read_replica < 0)
            return answer.preferred_read_replica

        assert (await choice(follower), await choice(leader)) == (follower.id, -1)
        heal = world.isolate(follower)
        await stage.wait_until(lambda: follower.id not in stage.state.isr)
        await world.clock.sleep(100)
        assert await choice(follower) == -1
        heal()
        await stage.admin.await_health()
        assert await choice(follower) == follower.id

    play(scenario, RACKS)


def test_a_waiting_consumer_hears_at_once_that_its_follower_has_been_moved():
    async def scenario(world, stage):
        leader, consumer = stage.leader, await reader(world, stage)
        consumer.timeout_ms = 60_000
        leaving, staying = world.others(leader)
        waiting = world.tasks.spawn(consumer.fetch(leaving, 50_000, rack="any"))
        started_ms = world.loop.now_ms
        await stage.admin.reassign(stage.partition, [leader, staying])
        errors = (ErrorCode.NOT_LEADER_OR_FOLLOWER, ErrorCode.FENCED_LEADER_EPOCH)
        assert (await waiting).error_code in errors
        assert world.loop.now_ms - started_ms < 5000

    play(scenario, RACKS, seeds=[0])
