"""Classic ways to lose data, each as a script. The monitors watch throughout."""

import pytest

from tests.simulation import events
from tests.simulation.ledger import stored_batches
from tests.simulation.plan import FIRST_DIRECTORY, SECOND_DIRECTORY, Plan
from tests.simulation.producers import CarelessProducer
from tests.simulation.stage import play
from tests.simulation.world import CLIENTS
from tinybroker_protocol.errors import ErrorCode

HOUR_MS = 3_600_000


def stored_bytes(log):
    return b"".join(batch for _, batch in stored_batches(log, 0, log.log_end_offset))


def test_a_record_survives_its_leader_dying_before_the_followers_learn_it_is_committed():
    async def scenario(world, stage):
        values = await stage.write()
        leader = stage.leader
        followers = world.others(leader)
        assert [stage.log(each).high_watermark for each in followers] == [0, 0]

        leader.founder = False
        leader.wipe()
        await stage.wait_until(lambda: stage.leader in followers)
        values += await stage.write()
        leader.start()

        assert await stage.read() == values

    play(scenario)


@pytest.mark.parametrize("is_controller", [True, False])
def test_an_isolated_old_leader_never_acknowledges(is_controller):
    async def scenario(world, stage):
        old = world.controller if is_controller else world.others(world.controller)[0]
        await stage.admin.reassign(stage.partition, [old, *world.others(old)])
        await stage.wait_until(lambda: stage.leader is old)
        values = await stage.write()

        heal = world.isolate(old)
        stranded = []
        while world.loop.now_ms < 45_000:  # beyond replica.lag.time.max.ms
            stranded.append(await stage.producer.send(old, stage.producer.draft(stage.partition)))
        assert stage.log(old).log_end_offset > len(values)
        assert stage.leader is not old
        values += await stage.write()
        waiting = stage.producer.send(old, stage.producer.draft(stage.partition))
        world.tasks.later(100, heal)

        assert await waiting == ErrorCode.NOT_LEADER_OR_FOLLOWER
        assert ErrorCode.NONE not in stranded
        assert await stage.read() == values

    play(scenario, seeds=[0])


def test_a_wiped_node_catches_up_byte_for_byte():
    async def scenario(world, stage):
        values = await stage.write(20)
        wiped = world.machine(2)
        wiped.wipe()
        values += await stage.write(20)

        wiped.start()

        assert await stage.read() == values
        assert wiped.id in stage.state.isr
        assert len(stage.log(wiped).segments.all) > 1
        assert stored_bytes(stage.log(wiped)) == stored_bytes(stage.log(world.machine(3)))

    play(scenario)


@pytest.mark.parametrize("survivor", [1, 2, 3])
def test_two_of_three_nodes_die_and_return(survivor):
    async def scenario(world, stage):
        values = await stage.write(3)
        first, second = world.others(world.machine(survivor))
        first.lose_power()
        second.kill()
        waiting = world.tasks.spawn(stage.write())
        await world.clock.sleep(5000)
        assert not waiting.done()

        first.start()
        values += await waiting
        second.start()

        assert await stage.read() == values

    play(scenario, seeds=[survivor])


def test_when_all_nodes_lose_power_only_unsynced_records_vanish():
    async def scenario(world, stage):
        synced = await stage.write(3)
        for machine in world.machines:
            await machine.process.spawn(stage.log(machine).flush())
        unsynced = await stage.write(3)

        for machine in world.machines:
            machine.lose_power()
        world.replicas.ledger(stage.partition).forget_from(len(synced))
        for write in stage.producer.writes[3:]:
            write.offset = None
        heal = world.cut(world.machines, world.machines)
        for machine in world.machines:
            machine.start()
        await stage.wait_until(lambda: all(stage.log(machine) for machine in world.machines))
        longest = max(stage.log(machine).log_end_offset for machine in world.machines)
        heal()

        assert longest >= len(synced)
        assert await stage.read() == (synced + unsynced)[:longest]
        return longest < len(synced + unsynced)

    assert any(play(scenario, seeds=range(6))), "no seed lost an unsynced record"


def test_with_every_write_synced_nothing_vanishes_when_all_nodes_lose_power():
    async def scenario(world, stage):
        values = await stage.write(5)
        for machine in world.machines:
            machine.lose_power()
        for machine in world.machines:
            machine.start()

        assert await stage.read() == values

    play(scenario, Plan().having({"log.flush.interval.messages": 1}))


@pytest.mark.parametrize("down_ms", [0, 3000])
def test_a_wiped_founder_restarted_with_its_old_command_forms_no_second_cluster(down_ms):
    async def scenario(world, stage):
        values = await stage.write(3)
        founder, cluster_id = world.machine(1), world.machine(1).components.cluster_id
        founder.wipe()
        await world.clock.sleep(down_ms)

        founder.start()
        values += await stage.write(3)

        assert await stage.read() == values
        assert [machine.components.cluster_id for machine in world.machines] == [cluster_id] * 3
        assert founder.components.node_id == 1

    play(scenario)


def test_a_reassignment_completes_when_the_controller_dies_during_it():
    async def scenario(world, stage):
        values = await stage.write(10)
        (newcomer,) = [m for m in world.machines if m.id not in stage.state.replicas]
        target = [newcomer, *map(world.machine, stage.state.replicas[1:])]
        world.tasks.spawn(stage.admin.reassign(stage.partition, target))
        await world.events.next(
            events.METADATA, within_ms=5000, where=lambda _: stage.state.reassigning
        )
        assert stage.state.adding == (newcomer.id,)

        controller = world.controller
        controller.kill()
        values += await stage.write(3)
        assert world.controller is not controller
        controller.start()

        assert await stage.read() == values
        assert stage.state.replicas == tuple(machine.id for machine in target)
        assert [m for m in world.others(*target) if stage.log(m)] == []

    play(scenario, Plan(nodes=4))


def test_a_laptop_sleeps_for_an_hour_and_nothing_is_elected_or_evicted():
    async def scenario(world, stage):
        values = await stage.write(3)
        writing = world.tasks.spawn(stage.write())
        await world.clock.sleep(2)
        before = world.controller.components.quorum.epoch, world.image.offset

        await world.suspend(HOUR_MS)
        values += await writing
        await world.clock.sleep(10_000)

        assert (world.controller.components.quorum.epoch, world.image.offset) == before
        assert await stage.read() == values

    play(scenario)


def test_a_voter_that_is_gone_for_good_is_replaced_by_a_fresh_node():
    async def scenario(world, stage):
        values = await stage.write(3)
        dead = world.controller
        dead.lose_power()
        dead.retired = True
        fresh = world.add_machine()
        fresh.start()
        await stage.wait_until(lambda: fresh.process.ready)

        assert not (await stage.admin.remove(dead)).error_code
        values += await stage.write(3)

        assert await stage.read() == values
        assert fresh.id in stage.state.isr
        assert fresh.components.quorum.member_set.is_voter(fresh.components.quorum.me)

    play(scenario, seeds=[0])


def test_a_write_that_is_held_up_until_after_its_retry_is_not_stored_twice():
    async def scenario(world, stage):
        values = await stage.write()
        stage.producer.timeout_ms = 500
        world.tasks.later(100, world.delay([CLIENTS], [stage.leader], 4000))
        values += await stage.write()
        assert stage.producer.unanswered
        await world.clock.sleep(6000)

        assert await stage.read() == values

    play(scenario, seeds=[0])


@pytest.mark.parametrize("end", ["kill", "lose_power"])
def test_a_deposed_leaders_later_epoch_does_not_outrank_a_committed_record(end):
    """The record is committed in a third epoch, which has no record of its own to show for it."""

    async def scenario(world, stage):
        async def elect(leader, *followers):
            await stage.admin.reassign(stage.partition, [leader, *followers])
            await stage.wait_until(lambda: stage.leader is leader)
            await world.clock.sleep(500)

        first, second, deposed = world.others(world.controller)[-3:]
        await elect(first, second, deposed)
        values = await stage.write()
        heal = world.cut([deposed], [first, second])
        late = world.tasks.spawn(stage.write())
        await world.clock.sleep(500)
        await elect(deposed, first, second)
        careless = CarelessProducer(world, "careless")
        assert not await careless.send(deposed, careless.draft(stage.partition), acks=1)
        await elect(first, second, deposed)
        deposed.kill()
        heal()
        values += await late

        for machine in (first, second):
            getattr(machine, end)()
        deposed.start()
        await stage.wait_until(lambda: deposed.process.ready)
        first.start()
        second.start()

        assert await stage.read() == values

    settings = {
        "controller.quorum.target.voters": 1,
        "leader.imbalance.check.interval.seconds": 1,
        "log.flush.interval.messages": 1,
    }
    play(scenario, Plan(nodes=4).having(settings), seeds=[0])


def test_the_replicas_of_a_directory_that_stays_failed_are_copied_to_other_nodes():
    async def scenario(world, stage):
        values = await stage.write()
        machine = stage.leader
        await stage.admin.move(stage.partition, machine, SECOND_DIRECTORY)
        await stage.wait_until(lambda: stage.log(machine).path.startswith(SECOND_DIRECTORY))
        sound = [log for log in machine.components.store.logs() if FIRST_DIRECTORY in log.path]
        machine.fail_second_directory()
        values += await stage.write()

        await world.clock.sleep(9000)
        assert stage.state.offline == (machine.id,) and not stage.state.reassigning
        await stage.wait_until(lambda: machine.id not in stage.state.replicas)

        assert len(stage.state.isr) == 3
        assert sound and all(log.error is None for log in sound)
        assert await stage.read() == values

    settings = {
        "log.dirs": f"{FIRST_DIRECTORY},{SECOND_DIRECTORY}",
        "auto.replica.repair.delay.ms": 10_000,
    }
    play(scenario, Plan(nodes=4).having(settings), seeds=[0])
