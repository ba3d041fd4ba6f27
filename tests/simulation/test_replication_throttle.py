"""Throttled copying of replicas, measured in virtual time."""

import pytest

from tests.simulation.plan import Plan
from tests.simulation.stage import play

RATE = 300
SIDES = ["leader", "follower"]


def throttled(side, rate=RATE):
    settings = {f"{side}.replication.throttled.rate": rate, "replication.quota.window.num": 2}
    return Plan(workloads=(), segment_bytes=1 << 20).having(settings)


async def fill_two_replicas(world, stage, side, listed):
    """Return the third machine, and the values. `listed` makes the topic's list from a node id."""
    leader = stage.leader
    follower, spare = world.others(leader)
    await stage.admin.reassign(stage.partition, [leader, follower])
    await stage.wait_until(lambda: len(stage.state.replicas) == 2)
    replicas = listed((leader if side == "leader" else spare).id)
    await stage.admin.configure(
        stage.partition[0], f"{side}.replication.throttled.replicas", replicas
    )
    values = await stage.write(60)
    await world.clock.sleep(3000)
    return spare, values


async def seconds_to_copy(world, stage, spare):
    started_ms = world.loop.now_ms
    await stage.admin.reassign(stage.partition, [*map(world.machine, stage.state.replicas), spare])
    await stage.wait_until(lambda: spare.id in stage.state.isr)
    return (world.loop.now_ms - started_ms) / 1000


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("is_listed", [True, False])
def test_a_listed_replica_is_copied_at_the_rate(side, is_listed):
    async def scenario(world, stage):
        partition = 0 if is_listed else 1
        spare, values = await fill_two_replicas(world, stage, side, lambda n: f"{partition}:{n}")
        due_s = stage.log(stage.leader).size / RATE
        took_s = await seconds_to_copy(world, stage, spare)
        assert due_s > 12
        assert took_s == pytest.approx(due_s, rel=0.3) if is_listed else took_s < 2
        assert await stage.read() == values

    play(scenario, throttled(side), seeds=[0])


@pytest.mark.parametrize("side", SIDES)
def test_a_throttle_holds_up_no_write_and_ends_with_its_list(side):
    async def scenario(world, stage):
        spare, values = await fill_two_replicas(world, stage, side, lambda _: "*")
        copying = world.tasks.spawn(seconds_to_copy(world, stage, spare))
        await world.clock.sleep(5000)
        started_ms = world.loop.now_ms
        values += await stage.write(5)
        assert world.loop.now_ms - started_ms < 500 and not copying.done()
        await stage.admin.configure(
            stage.partition[0], f"{side}.replication.throttled.replicas", ""
        )
        assert await copying < 8
        assert await stage.read() == values

    play(scenario, throttled(side, rate=1), seeds=[0])
