"""The clients of a random run. They trickle, and burst when a fault is near."""

from tests.simulation import events
from tests.simulation.admin import AGING, LOOSE, MIXED, TABLE, TRIMMED, partitions_of
from tests.simulation.client import OFFSETS, SCHEMAS, TRANSACTIONS
from tests.simulation.groups import CLASSIC, CONSUMER, Group
from tests.simulation.plan import GROUP_SESSION_MS
from tests.simulation.producers import CarelessProducer, IdempotentProducer
from tests.simulation.readers import Consumer, EndWatcher, OffsetKeeper, RackConsumer
from tests.simulation.schemas import Registrar
from tests.simulation.share_groups import ShareGroup
from tests.simulation.transactions import TransactionalProducer
from tinybroker.ports.signal import Signal


class Workload:
    """Every run writes and reads `MIXED`. The plan says what else it does."""

    def __init__(self, world, admin):
        internal = (OFFSETS, TRANSACTIONS, SCHEMAS)
        self.partitions = [p for p in partitions_of(world.plan) if p not in internal]
        self.writers = []
        self.producers = []
        self.transactors = []
        self.consumers = []
        self.keepers = []
        self.groups = []
        self.registrars = []
        self.share_groups = []
        self._watcher = EndWatcher(world, "watcher")
        self._world = world
        self._admin = admin
        self._random = world.random
        self._signals = []
        self._loops = []
        self._running = True

    def start(self):
        self._add_producer(MIXED)
        self._add_careless(15_000, MIXED, acks=1)
        self._add_consumer(MIXED, committed_only=False)
        for name in self._world.plan.workloads:
            getattr(self, f"_start_{name}")()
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
        for group in self.groups:
            await group.converge()
        for transactor in self.transactors:
            await transactor.finish()

    def _start_table(self):
        self._add_producer(TABLE)
        self._add_consumer(TABLE, committed_only=True)

    def _start_transactions(self):
        for name in ("txn-old", "txn-new"):
            transactor = TransactionalProducer(
                self._world, name, (MIXED, TABLE), kip_890=name == "txn-new"
            )
            self.transactors.append(transactor)
            self.writers.append(transactor)
            self._repeat(20_000, TRANSACTIONS, transactor.transact)
        self._add_consumer(MIXED, committed_only=True)

    def _start_offsets(self):
        self.keepers.append(OffsetKeeper(self._world, "keeper", MIXED))
        self._repeat(18_000, OFFSETS, self._keep_offsets, self.keepers[-1])

    def _start_groups(self):
        protocols = self._random.choice(([CLASSIC], [CONSUMER], [CLASSIC, CONSUMER]))
        self.groups.append(Group(self._world, "group", protocols))
        for member in self.groups[-1].members:
            self._repeat(GROUP_SESSION_MS / 4, OFFSETS, member.step)

    def _start_schemas(self):
        self.registrars.append(Registrar(self._world))
        self._repeat(5000, SCHEMAS, self.registrars[-1].step)

    def _start_racks(self):
        """Whatever is read from a leader is also read from its followers."""
        for model in list(self.consumers):
            name, partition = f"rack-{model.name}", model.partition
            consumer = RackConsumer(
                self._world, name, partition, committed_only=model.committed_only
            )
            self.consumers.append(consumer)
            self._repeat(8000, partition, self._consume, consumer)

    def _start_throttles(self):
        """The plan has the rates, and the operator has listed the replicas."""

    def _start_share(self):
        self.share_groups.append(ShareGroup(self._world))
        self._add_producer(MIXED, 4000)
        for member in self.share_groups[-1].members:
            self._repeat(3000, MIXED, member.step)

    def _start_trimming(self):
        producer = self._add_producer(TRIMMED, 6000)
        self._add_consumer(TRIMMED, committed_only=False)
        self._repeat(15_000, TRIMMED, self._trim, producer)

    def _start_retention(self):
        self._add_careless(4000, AGING, acks=-1)
        self._add_consumer(AGING, committed_only=False)

    def _start_unclean(self):
        self._world.replicas.accept_losses([LOOSE])
        self._add_careless(6000, LOOSE, acks=-1)

    def _add_producer(self, partition, mean_ms=9000):
        name = f"writer-{len(self.producers)}"
        producer = IdempotentProducer(self._world, name, partition, compacted=partition == TABLE)
        self.producers.append(producer)
        self.writers.append(producer)
        self._repeat(mean_ms, partition, self._produce, producer)
        return producer

    def _add_careless(self, mean_ms, partition, *, acks):
        self.writers.append(CarelessProducer(self._world, f"careless-{partition[0]}"))
        self._repeat(mean_ms, partition, self.writers[-1].write, partition, acks)

    def _add_consumer(self, partition, *, committed_only):
        name = f"reader-{len(self.consumers)}"
        self.consumers.append(Consumer(self._world, name, partition, committed_only=committed_only))
        self._repeat(15_000, partition, self._consume, self.consumers[-1])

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
        if self._random.random() < 0.05:
            await producer.restart()
        await producer.write(self._random.choice((1, 1, 2, 4)))

    async def _consume(self, consumer):
        random = self._random
        await consumer.poll(
            wait_ms=random.choice((0, 1000)), max_bytes=random.choice((250, 1 << 20, 1 << 20))
        )

    async def _keep_offsets(self, keeper):
        await keeper.check()
        await keeper.commit()

    async def _trim(self, producer):
        """The producer's last five batches stay, since a log needs them to recognise a retry."""
        writes = producer.writes[:-5]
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
