"""What Windows and macOS do differently: their file systems, and slow refusals."""

import pytest

from tests.simulation.plan import Plan, draw_plan
from tests.simulation.producers import IdempotentProducer
from tests.simulation.stage import play

SLOW_REFUSAL_MS = 2000


def test_the_seeds_have_every_kind_of_file_system():
    kinds = [(plan.windows_files, plan.ignores_case) for plan in map(draw_plan, range(100))]
    assert min(map(kinds.count, kinds)) >= 10 and len(set(kinds)) == 4


@pytest.mark.parametrize("windows_files", [False, True])
def test_topics_with_awkward_names_keep_their_own_records(windows_files):
    counts = {"Events": 1, "EVENTS": 2, "aux.events": 3, "ends.": 4}

    async def scenario(world, stage):
        values = await stage.write(5)
        for topic, count in counts.items():
            await stage.admin.create_or_delete(topic)
            await stage.admin.await_health()
            producer = IdempotentProducer(world, topic, (topic, 0))
            for _ in range(count):
                await producer.write()
        await stage.admin.await_health()
        before = {t: world.log(world.machine(1), (t, 0)).log_end_offset for t in counts}
        for machine in world.machines:
            machine.kill()
        for machine in world.machines:
            machine.start()

        assert await stage.read() == values
        for machine in world.machines:
            assert {t: world.log(machine, (t, 0)).log_end_offset for t in before} == before
        assert all(before[topic] >= counts[topic] for topic in before)

    play(scenario, Plan(windows_files=windows_files, ignores_case=True))


@pytest.mark.parametrize("is_controller", [True, False])
def test_fail_over_and_a_restart_do_not_wait_for_a_slow_refusal(is_controller):
    async def scenario(world, stage):
        old = world.controller if is_controller else world.others(world.controller)[0]
        await stage.admin.reassign(stage.partition, [old, *world.others(old)])
        await stage.wait_until(lambda: stage.leader is old)
        values = await stage.write()

        killed_ms = world.loop.now_ms
        old.kill()
        await stage.wait_until(lambda: stage.leader in world.others(old))
        started_ms = world.loop.now_ms
        old.start()
        await stage.wait_until(lambda: old.process.ready)
        took_ms = started_ms - killed_ms, world.loop.now_ms - started_ms

        assert await stage.read() == values
        return took_ms

    for took_ms in play(scenario, Plan(refusal_ms=SLOW_REFUSAL_MS), seeds=range(3)):
        assert max(took_ms) < SLOW_REFUSAL_MS, took_ms
