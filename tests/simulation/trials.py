"""Faults after which the cluster owes more than safety: it must also act, and in good time.

Each begins by healing all the others, so that nothing else can be the cause. The clients go on.
"""

from itertools import cycle

from tests.simulation.admin import MIXED, TABLE, partitions_of
from tests.simulation.audit import check_replicas, check_writes, ledger_fates
from tests.simulation.producers import IdempotentProducer

_SESSIONS_TO_ACT = 8


class Trials:
    def __init__(self, world, admin, faults, workload):
        self._world = world
        self._admin = admin
        self._faults = faults
        self._workload = workload
        self._random = world.random
        self._in_time_ms = _SESSIONS_TO_ACT * world.plan.session_ms

    async def start_a_copy(self):
        """A copy of a running node's directories, perhaps an old one, must refuse to start."""
        world = self._world
        await self._calm()
        original = self._random.choice((world.controller, *world.members))
        if len(world.members) == 1 or original.removable:
            return
        self._faults.history.append("copied start")
        copy = world.add_copy(original)
        self._workload.stir(MIXED)
        await world.clock.sleep(self._random.choice((0, 2000)))
        copy.start()
        self._workload.stir(MIXED)
        if not await world.until(lambda: copy.refusal, self._in_time_ms):
            world.fail("copy runs", f"{copy} has not refused to start beside {original}")

    async def fill_a_leaders_disk(self):
        """Writes go on elsewhere, the node serves no old metadata, and it can start again."""
        world, random = self._world, self._random
        await self._calm()
        machine, room_bytes = world.leader(MIXED), random.choice((None, 0, 0))
        state = world.state(MIXED)
        self._faults.history.append("lasting full disk")
        free = machine.fill_disk(room_bytes)
        if len(state.isr) > state.min_isr and len(world.members) >= 3:
            probe = self._new_producer()
            probe.any_node = cycle(world.members).__next__  # by chance, it could ask only one
            writing = world.tasks.spawn(probe.write())
            if not await world.clock.wait(writing, self._in_time_ms + 10_000):
                world.fail("full disk", f"{MIXED} takes no write beside the full disk of {machine}")
        await self._admin.create_or_delete("scratch")
        offset = world.image.offset

        def is_current():
            node = machine.process and machine.process.node
            return not node or node.obstacle() or node.components.quorum.applied_offset >= offset

        if not await world.until(is_current, self._in_time_ms):
            world.fail("full disk", f"{machine} serves clients, and lacks the metadata at {offset}")
        if room_bytes is not None and random.random() < 0.6:
            machine.kill()
            machine.start()
            if not await world.until(lambda: machine.process.ready, self._in_time_ms):
                world.fail("full disk", f"{machine} does not get ready")
        free()

    async def start_wiped_first(self):
        """All nodes stop. The founder, and perhaps an observer, come back empty and alone."""
        world, random, limits = self._world, self._random, self._faults.limits
        await self._calm()
        founder = world.machine(1)
        if founder.retired or not limits.allow_wipe(founder):
            return
        self._faults.history.append("wiped founder first")
        observers = [each for each in world.others(founder) if not limits.is_voter(each)]
        wiped = [founder, *(each for each in observers[:1] if limits.allow_wipe(each))]
        for machine in world.members:
            machine.kill()
        for machine in wiped:
            machine.wipe()
            machine.start()
        await world.clock.sleep(random.uniform(0, 3) * world.plan.session_ms)
        self._workload.stir(MIXED)
        producer = self._new_producer()
        asking = world.tasks.spawn(producer.restart(founder))
        if founder.components and random.random() < 0.3:
            await self._admin.create_or_delete("scratch", founder)
        await world.clock.wait(asking, world.plan.session_ms)
        for machine in world.members:
            machine.start()
        await asking
        await producer.write()

    async def cut_all_power(self):
        """The end of a run, and beyond the guarantee. What was synced stays, and nothing hangs."""
        world, workload, random = self._world, self._workload, self._random
        self._faults.history.append("total power loss")
        if TABLE in workload.partitions:
            while "flush.messages" not in world.image.topics[TABLE[0]].config:
                await self._admin.configure(TABLE[0], "flush.messages", 1)
            await self._admin.configure(MIXED[0], "flush.ms", random.choice((0, 0, 60_000)))
            await self._admin.await_health()
        for transactor in workload.transactors:
            await transactor.leave_open(random.choice((MIXED, TABLE)))
        for producer in workload.producers:
            await producer.write()
        await world.clock.sleep(random.choice((0, 500)))
        unsynced = [each for each in partitions_of(world.plan) if each != TABLE]
        world.replicas.accept_losses([] if world.plan.syncs_every_write else unsynced)
        for machine in world.members:
            machine.lose_power()
            world.tasks.later(random.uniform(0, 2) * world.plan.session_ms, machine.start)
        await self._admin.await_health()
        committed = {each: ledger_fates(world, each) for each in workload.partitions}
        check_writes(workload.writers, committed)
        await check_replicas(world)

    async def set_clocks_back(self):
        """The end of a run. A transaction that is left open must time out as soon as ever."""
        self._faults.history.append("clock step")
        await self._workload.transactors[0].leave_open(MIXED)
        for machine in self._world.members:
            machine.step_clock(-1_800_000)
        await self._admin.await_health()

    async def _calm(self):
        self._faults.heal()
        await self._admin.await_health(at_rest=False)

    def _new_producer(self):
        producer = IdempotentProducer(self._world, f"probe-{len(self._workload.writers)}", MIXED)
        self._workload.writers.append(producer)
        return producer
