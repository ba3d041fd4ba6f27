"""The clients of a random run. They trickle, and burst when a fault is near."""

from tests.simulation import events
from tests.simulation.admin import MIXED, PARTITIONS, TABLE, TRIMMED
from tests.simulation.client import OFFSETS, TRANSACTIONS
from tests.simulation.producers import CarelessProducer, IdempotentProducer
from tests.simulation.readers import Consumer, EndWatcher, OffsetKeeper
from tests.simulation.transactions import TransactionalProducer
from tinybroker.ports.signal import Signal


class Workload:
    def __init__(self, world, admin):
        self.producers = [
            IdempotentProducer(world, f"writer-{n}", partition, compacted=partition == TABLE)
            for n, partition in enumerate(PARTITIONS)
        ]
        self.careless = CarelessProducer(world, "careless")
        self.transactors = [
            TransactionalProducer(world, name, (MIXED, TABLE), kip_890=name == "txn-new")
            for name in ("txn-old", "txn-new")
        ]
        self.consumers = [
            Consumer(world, f"reader-{n}", partition, committed_only=committed_only)
            for n, (partition, committed_only) in enumerate(
                [(MIXED, False), (MIXED, True), (TRIMMED, False), (TABLE, True)]
            )
        ]
        self.keeper = OffsetKeeper(world, "keeper", MIXED)
        self._watcher = EndWatcher(world, "watcher")
        self._world = world
        self._admin = admin
        self._random = world.random
        self._signals = []
        self._loops = []
        self._running = True

    async def start(self):
        for producer in self.producers:
            await producer.write()  # so that none gets its id from a wiped founder
            self._repeat(9000, producer.partition, self._produce, producer)
        self._repeat(15_000, MIXED, self.careless.write, MIXED)
        for transactor in self.transactors:
            self._repeat(20_000, TRANSACTIONS, transactor.transact)
        for consumer in self.consumers:
            self._repeat(15_000, consumer.partition, self._consume, consumer)
        self._repeat(18_000, OFFSETS, self._keep_offsets)
        self._repeat(30_000, None, self._trim)
        self._world.tasks.spawn(self._watch_ends())

    def stir(self, partition=None):
        """Wake the clients of a partition, and a few of the others."""
        for own, signal in self._signals:
            if (own is not None and own == partition) or self._random.random() < 0.12:
                signal.notify()

    async def finish(self):
        """Let every client complete what it has begun."""
        self._running = False
        for _, signal in self._signals:
            signal.notify()
        for task in self._loops:
            await task
        for transactor in self.transactors:
            await transactor.initialise()

    def _repeat(self, mean_ms, partition, step, *arguments):
        signal = Signal(self._world.clock)

        async def repeat():
            await signal.wait(self._random.uniform(0, min(mean_ms, 3000)))
            while self._running:
                await step(*arguments)
                if self._running:
                    await signal.wait(self._random.uniform(0, 2 * mean_ms))

        self._signals.append((partition, signal))
        self._loops.append(self._world.tasks.spawn(repeat()))

    async def _produce(self, producer):
        await producer.write(self._random.choice((1, 1, 2, 4)))

    async def _consume(self, consumer):
        random = self._random
        await consumer.poll(
            wait_ms=random.choice((0, 1000)), max_bytes=random.choice((250, 1 << 20, 1 << 20))
        )

    async def _keep_offsets(self):
        await self.keeper.check()
        await self.keeper.commit()

    async def _trim(self):
        """The producer's last five batches stay, since a log needs them to recognise a retry."""
        writes = self.producers[PARTITIONS.index(TRIMMED)].writes[:-5]
        if writes and writes[-1].offset is not None:
            await self._admin.delete_before(TRIMMED, writes[-1].offset)

    async def _watch_ends(self):
        """Ask just after a write, and just after an election, when the answers could differ."""
        world = self._world
        while self._running:
            event = await world.events.next(events.ACK, events.LEADER, within_ms=10_000)
            if event is not None and event.partition in (MIXED, TRIMMED):
                committed_only = event.partition == MIXED
                world.tasks.spawn(
                    self._watcher.ask(event.machine, event.partition, committed_only=committed_only)
                )
