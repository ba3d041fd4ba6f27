"""One seed: a minute of load and faults, then healing, convergence and the audit."""

from typing import NamedTuple

from tests.simulation.admin import Admin
from tests.simulation.audit import audit
from tests.simulation.faults import Faults
from tests.simulation.plan import draw_plan
from tests.simulation.plots import Plots
from tests.simulation.trials import Trials
from tests.simulation.workload import Workload
from tests.simulation.world import simulate

LOAD_MS = 60_000
FEWEST_FAULTS = 5
_PATIENCE_MS = 600_000


class Outcome(NamedTuple):
    faults: list[str]
    acknowledged: int
    transactions: int
    duration_ms: int
    digest: int


def run_seed(seed, trace=None):
    """Raises `Violation`."""
    plan = draw_plan(seed)
    if trace is not None:
        trace(f"seed {seed}: {plan}")
    return simulate(_script, plan, seed=seed, trace=trace)


def replay_command(seed):
    return f"python -m tests.simulation --seeds {seed} --trace"


async def _script(world):
    admin = Admin(world)
    await admin.found_cluster()
    workload, faults = Workload(world, admin), Faults(world, admin)
    plots, trials = Plots(world, admin, faults, workload), Trials(world, admin, faults, workload)
    random = world.random
    world.tasks.later(_PATIENCE_MS, lambda: world.fail("no convergence", "a client is stuck"))
    workload.start()
    end_ms, trial = world.loop.now_ms + LOAD_MS, world.plan.trial
    mean_rest_ms = 14_000 - world.plan.session_ms  # a plot takes some session time-outs
    while world.loop.now_ms < end_ms or len(faults.history) < FEWEST_FAULTS:
        rest_ms = random.uniform(0.1, 1.9) * mean_rest_ms
        await world.clock.sleep(min(rest_ms, max(end_ms - world.loop.now_ms, 0)))
        if trial is not None and (random.random() < 0.3 or world.loop.now_ms >= end_ms):
            await getattr(trials, trial)()
            trial = None
        else:
            await plots.play_one()
    world.note("heal everything")
    faults.heal()
    await admin.await_health(at_rest=False)
    await workload.finish()
    await admin.await_health()
    await audit(world, workload)
    if world.plan.cuts_all_power:
        await trials.cut_all_power()
    elif workload.transactors and random.random() < 0.15:
        await trials.set_clocks_back()
    world.note("all is well; digest %08x", world.wires.digest)
    return Outcome(
        faults.history,
        sum(write.offset is not None for writer in workload.writers for write in writer.writes),
        sum(bool(t.committed) for each in workload.transactors for t in each.transactions),
        int(world.loop.now_ms),
        world.wires.digest,
    )
