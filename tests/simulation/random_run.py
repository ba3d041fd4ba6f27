"""One seed: a minute of load and faults, then healing, convergence and the audit."""

from functools import partial
from random import Random
from typing import NamedTuple

from tests.simulation.admin import Admin
from tests.simulation.audit import audit
from tests.simulation.faults import Faults
from tests.simulation.plan import draw_plan
from tests.simulation.plots import Plots
from tests.simulation.workload import Workload
from tests.simulation.world import simulate

LOAD_MS = 60_000
FEWEST_FAULTS = 5
_PATIENCE_MS = 300_000


class Outcome(NamedTuple):
    faults: list[str]
    acknowledged: int
    transactions: int
    duration_ms: int
    digest: int


def run_seed(seed, trace=None):
    """Raises `Violation`."""
    plan = draw_plan(Random(f"plan {seed}"))
    if trace is not None:
        trace(f"seed {seed}: {plan}")
    return simulate(_script, plan, seed=seed, trace=trace)


def replay_command(seed):
    return f"python -m tests.simulation --seeds {seed} --trace"


async def _script(world):
    admin = Admin(world)
    await admin.found_cluster()
    workload, faults = Workload(world, admin), Faults(world, admin)
    plots = Plots(world, faults, workload)
    await workload.start()
    world.tasks.every(lambda: world.plan.session_ms, partial(_supervise, world))
    end_ms = world.loop.now_ms + LOAD_MS
    while world.loop.now_ms < end_ms or len(faults.history) < FEWEST_FAULTS:
        await world.clock.sleep(world.random.uniform(1000, 19_000))
        await plots.play_one()
    world.note("heal everything")
    faults.heal()
    world.tasks.later(_PATIENCE_MS, lambda: world.fail("no convergence", "a client is stuck"))
    await admin.await_health(at_rest=False)
    await workload.finish()
    await admin.await_health()
    await audit(world, workload)
    world.note("all is well; digest %08x", world.wires.digest)
    writers = workload.producers + workload.transactors
    return Outcome(
        faults.history,
        sum(write.offset is not None for writer in writers for write in writer.writes),
        sum(bool(t.committed) for each in workload.transactors for t in each.transactions),
        int(world.loop.now_ms),
        world.wires.digest,
    )


def _supervise(world):
    """A node that ended by itself, as after a slow stop or on a full disk, is started again."""
    for machine in world.members:
        if machine.wants_restart:
            machine.start()
