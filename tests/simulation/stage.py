"""What a scripted scenario starts from: a healthy cluster, and a producer on one partition."""

from tests.simulation.admin import MIXED, Admin
from tests.simulation.audit import (
    check_order,
    check_reading,
    check_replicas,
    check_writes,
    ledger_fates,
    read_to_end,
)
from tests.simulation.plan import Plan
from tests.simulation.producers import IdempotentProducer
from tests.simulation.readers import Consumer
from tests.simulation.world import simulate


class Stage:
    def __init__(self, world, admin):
        self.world = world
        self.admin = admin
        self.partition = MIXED
        self.producer = IdempotentProducer(world, "writer", MIXED)

    @property
    def state(self):
        return self.world.state(self.partition)

    @property
    def leader(self):
        return self.world.leader(self.partition)

    def log(self, machine):
        return self.world.log(machine, self.partition)

    async def write(self, count=1):
        """Return the values, once all are acknowledged."""
        writes = [write for _ in range(count) for write in await self.producer.write()]
        return [value for write in writes for _, value in write.pairs]

    async def wait_until(self, condition):
        assert await self.world.until(condition)

    async def read(self):
        """Wait for health, audit the partition, and return what a new consumer reads."""
        await self.admin.await_health()
        consumer = Consumer(self.world, "reader", self.partition, committed_only=True)
        await read_to_end(consumer)
        committed = ledger_fates(self.world, self.partition)
        check_writes([self.producer], {self.partition: committed})
        check_order(self.producer)
        check_reading(consumer, committed)
        await check_replicas(self.world)
        return [entry.value for entry in consumer.seen]


def play(scenario, plan=None, *, seeds=range(2)):
    """Return what `await scenario(world, stage)` gives with each seed. A failure has its trace."""

    async def script(world):
        admin = Admin(world)
        await admin.found_cluster()
        world.tasks.later(
            2 * 3_600_000, lambda: world.fail("no convergence", "the script is stuck")
        )
        return await scenario(world, Stage(world, admin))

    return [simulate(script, plan or Plan(), seed=seed, trace=print) for seed in seeds]
