"""Sequences of faults, each set off by what the cluster did about the last one.

Evenly scattered faults hardly ever hit the few milliseconds in which a protocol is most exposed.
"""

from tests.simulation import events
from tests.simulation.admin import AGING, LOOSE, TABLE, TRIMMED

_LONG_MS = 20_000
_TRIGGERS = (
    events.ACK,
    events.CONTROLLER,
    events.END_TXN,
    events.EVICTION,
    events.EXPANSION,
    events.LEADER,
    events.METADATA,
    events.VOTER_CHANGE,
    events.VOTE,
)


class Plots:
    def __init__(self, world, admin, faults, workload):
        self._world = world
        self._admin = admin
        self._faults = faults
        self._stir = workload.stir
        self._random = world.random
        self._session_ms = world.plan.session_ms
        self._plots = {self._chain: 8} | faults.some_of(
            {
                self._strike_after_ack: 2,
                self._strand_a_write: 2,
                self._lose_the_last_in_sync: 2,
                self._race_an_expansion: 2,
                self._upset_an_election: 2,
                self._strike_after_metadata: 2,
                self._keep_a_replica_away: 1,
                self._repair_the_last_in_sync: 2,
            }
        )
        if world.plan.spares_one_replica:
            self._plots[self._spare_one_replica] = 3
        unused = () if "trimming" in world.plan.workloads else (TRIMMED,)
        self._partitions = [each for each in faults.partitions if each not in unused]
        self._partitions += [each for each in self._partitions if each in (AGING, LOOSE, TABLE)]

    async def play_one(self):
        partition, plot = self._random.choice(self._partitions), self._faults.pick(self._plots)
        if self._random.random() < 0.5:
            if partition == LOOSE:
                plot = self._force_an_unclean_election
            elif partition in (AGING, TRIMMED):
                plot = self._random.choice((self._strand_a_write, self._keep_a_replica_away))
            elif partition == TABLE and self._world.plan.expires_tombstones:
                plot = self._keep_a_replica_away
        leader = self._world.leader(partition)
        followers = [self._world.machine(n) for n in self._world.state(partition).isr]
        followers = [each for each in followers if each is not leader]
        if not followers:
            plot = self._chain
        self._random.shuffle(followers)
        self._world.note("plot %s on %s", plot.__name__, partition)
        await plot(partition, leader, followers)

    async def _chain(self, partition, leader, followers):
        """Up to four faults of any kind, each on a party to some event."""
        world, random = self._world, self._random
        parties = [leader, world.controller, random.choice(world.members)]
        for _ in range(random.randint(1, 4)):
            self._stir(partition)
            await world.clock.sleep(random.expovariate(0.2 / world.plan.latency_ms))
            self._faults.strike(random.choice([each for each in parties if each is not None]))
            event = await self._next(*random.sample(_TRIGGERS, 3), sessions=1.2)
            parties = [world.controller, random.choice(world.members)]
            if event is not None:
                parties += [event.machine, event.machine, event.other]
                if random.random() < 0.5:
                    self._faults.strike(event.machine)

    async def _strike_after_ack(self, partition, leader, followers):
        """The followers have the record, but not yet the high watermark that covers it."""
        self._stir(partition)
        if await self._next(events.ACK, on=partition):
            await self._world.clock.sleep(4 * self._world.plan.latency_ms)
            self._faults.delay(followers, followers, 100)
            self._faults.crash(leader)
            if event := await self._next(events.LEADER, on=partition):
                self._faults.strike(event.machine)

    async def _strand_a_write(self, partition, leader, followers):
        """The leader writes and deletes where nobody follows, and then learns it was replaced."""
        cut = self._faults.isolate(leader, _LONG_MS)
        self._stir(partition)
        await self._next(events.LEADER, on=partition, sessions=3)
        await self._world.clock.sleep(self._random.choice((0, 500)))
        self._faults.undo(cut)
        if await self._next(events.EXPANSION, on=partition) and self._random.random() < 0.5:
            await self._world.clock.sleep(100)
            self._faults.crash(self._world.leader(partition) or leader)

    async def _lose_the_last_in_sync(self, partition, leader, followers):
        """The ISR shrinks to one replica, which then loses what it has not synced."""
        world, faults = self._world, self._faults
        last, *rest = self._random.sample([leader, *followers], len(followers) + 1)
        self._stir(partition)
        await self._next(events.ACK, on=partition)
        cut = faults.cut([rest[0]], world.others(rest[0]), _LONG_MS)
        await world.until(lambda: rest[0].id not in world.state(partition).isr, _LONG_MS / 2)
        self._stir(partition)
        await self._next(events.ACK, on=partition)
        # The first one comes back, so that the quorum lives, but the ISR must not grow.
        hinder = faults.fill_disk if len(rest) == 1 else faults.isolate
        hindrance = hinder(rest[-1], _LONG_MS)
        faults.undo(cut)
        faults.crash(last, 20, harshly=True)
        await self._next(events.LEADER, on=partition, sessions=3)
        faults.undo(hindrance)

    async def _repair_the_last_in_sync(self, partition, leader, followers):
        """All that are in sync go down. One loses its folder, and is first back, in two starts."""
        world, faults, random = self._world, self._faults, self._random
        behind, last, *rest = random.sample([leader, *followers], len(followers) + 1)
        cut = faults.isolate(behind, _LONG_MS)
        await world.until(lambda: behind.id not in world.state(partition).isr, _LONG_MS / 2)
        self._stir(partition)
        await self._next(events.ACK, on=partition)
        away = [faults.kill(machine, _LONG_MS) for machine in rest]
        stopped = faults.stop(last, _LONG_MS)
        await world.until(lambda: last.process is None, 3 * self._session_ms)
        faults.remove_folder(last, "/{}-{}".format(*partition))
        faults.interrupt_start(last)
        faults.undo(stopped)
        await world.clock.sleep(self._session_ms / 2)
        faults.undo(cut)
        await self._next(events.LEADER, on=partition)
        for each in away:
            faults.undo(each)

    async def _race_an_expansion(self, partition, leader, followers):
        """A follower is let into the ISR, and stops fetching before the leader hears of it."""
        world, faults = self._world, self._faults
        faults.crash(followers[0], 50)
        event = await self._next(events.EXPANSION, on=partition, sessions=3)
        if event is None:
            return
        if world.controller is event.machine:
            faults.slow_disk(event.machine)
        else:
            faults.delay([world.controller], [event.machine], 300, 1000)
        faults.cut([event.machine], [event.other], 1000, both_ways=False)
        self._stir(partition)
        await self._next(events.ACK, on=partition, sessions=0.5)
        faults.strike(event.machine)

    async def _upset_an_election(self, *_):
        """A voter forgets whatever it has not synced, while rivals still ask for its vote."""
        world, faults = self._world, self._faults
        self._random.choice((faults.crash, faults.isolate))(world.controller)
        for _ in range(2):
            if event := await self._next(events.VOTE, sessions=2):
                faults.cut([event.other], world.others(event.other), both_ways=False)
                faults.crash(event.machine, 5, harshly=True)

    async def _strike_after_metadata(self, partition, leader, followers):
        """Metadata commits on a bare majority, which then falls apart."""
        world, faults, controller = self._world, self._faults, self._world.controller
        absent, *others = self._random.sample(world.others(controller), len(world.members) - 1)
        cut = faults.isolate(absent, _LONG_MS)
        (faults.reassign if world.plan.moves_replicas else faults.change_topics)(controller)
        await self._next(events.METADATA, sessions=2)
        faults.isolate(controller, 2 * self._session_ms)
        for machine in others[:1]:
            faults.crash(machine, 5, harshly=True)
        faults.undo(cut)
        await self._next(events.CONTROLLER, sessions=2)

    async def _keep_a_replica_away(self, partition, leader, followers):
        """Records, tombstones and markers expire without it. Then it returns, and may lead."""
        world, faults, random = self._world, self._faults, self._random
        away = random.choice((faults.crash, faults.stop, faults.isolate))(followers[0], _LONG_MS)
        for _ in range(random.randint(3, 8)):
            self._stir(partition)
            await world.clock.sleep(2000)
        faults.undo(away)
        await self._next(events.EXPANSION, on=partition, sessions=2)
        await world.clock.sleep(random.choice((0, 100)))
        faults.crash(world.leader(partition) or leader)

    async def _spare_one_replica(self, partition, leader, followers):
        """It goes down with every record. The others lose what they may, and are back first."""
        world, faults, random = self._world, self._faults, self._random
        self._stir(partition)
        await world.clock.sleep(500)
        spared, *rest = random.sample([leader, *followers], len(followers) + 1)
        away = random.choice((faults.stop, faults.crash))(spared, _LONG_MS)
        await world.until(lambda: spared.id not in world.state(partition).isr, self._session_ms)
        for machine in rest:
            faults.crash(machine, random.uniform(10, 500), harshly=True)
        await self._next(events.LEADER, on=partition, sessions=2)
        faults.undo(away)

    async def _force_an_unclean_election(self, partition, leader, followers):
        """The leader takes writes alone, and then only the replica that lacks them is left."""
        world, faults = self._world, self._faults
        behind = [faults.crash(each, _LONG_MS) for each in followers]
        await world.until(lambda: len(world.state(partition).isr) == 1, 3 * self._session_ms)
        self._stir(partition)
        await self._next(events.ACK, on=partition)
        away = self._random.choice((faults.crash, faults.isolate))(leader, _LONG_MS)
        for each in behind:
            faults.undo(each)
        if not await self._next(events.LEADER, on=partition, sessions=2.5):
            await self._admin.elect_uncleanly(partition)
        self._stir(partition)
        await self._next(events.ACK, on=partition)
        faults.undo(away)

    async def _next(self, *kinds, on=None, sessions=1):
        return await self._world.events.next(
            *kinds,
            within_ms=sessions * self._session_ms,
            where=lambda event: on is None or event.partition == on,
        )
