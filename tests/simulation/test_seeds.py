"""Random runs. `python -m tests.simulation` runs more of them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.simulation.plan import draw_plan
from tests.simulation.random_run import FEWEST_FAULTS, LOAD_MS, replay_command, run_seed

ROOT = Path(__file__).parents[2]


def simulator(*arguments, hash_seed=0):
    return subprocess.run(
        [sys.executable, "-m", "tests.simulation", *arguments],
        cwd=ROOT,
        env=os.environ | {"PYTHONHASHSEED": str(hash_seed)},
        capture_output=True,
        text=True,
        timeout=200,
    )


@pytest.mark.parametrize(
    "seed", [pytest.param(n, marks=() if n < 30 else pytest.mark.slow) for n in range(100)]
)
def test_the_guarantee_holds_through_a_minute_of_faults(seed):
    print(f"To replay this seed: {replay_command(seed)}")

    outcome = run_seed(seed)

    assert outcome.duration_ms >= LOAD_MS
    assert len(outcome.faults) >= FEWEST_FAULTS
    assert outcome.acknowledged > 0


def test_a_quarter_of_the_seeds_keep_the_default_timers():
    plans = [draw_plan(seed) for seed in range(400)]

    assert sum("broker.session.timeout.ms" not in plan.settings for plan in plans) >= 100


def test_a_seed_replays_byte_for_byte_whatever_the_hash_seed_and_whatever_ran_before():
    def trace(seeds, hash_seed):
        lines = simulator("--seeds", seeds, "--trace", hash_seed=hash_seed).stdout.splitlines()
        first = next(n for n, line in enumerate(lines) if line.startswith("seed 3:"))
        last = max(n for n, line in enumerate(lines) if "digest" in line)
        return lines[first : last + 1]

    alone = trace("3", hash_seed=1)

    assert trace("2:4", hash_seed=2) == alone
    assert alone[-1].endswith(f"digest {run_seed(3).digest:08x}")


def test_a_long_run_goes_on_past_a_failure_and_says_how_to_replay_it():
    run = simulator(
        "--seeds", "0:3", "--jobs", "2", "--break", "controller-acts-before-it-has-replayed"
    )

    assert run.returncode == 1
    assert "3 seeds, " in run.stdout
    seed = int(run.stdout.split()[1])
    assert f"seed {seed} FAILED: " in run.stdout
    assert f"{replay_command(seed)} --break controller-acts" in run.stdout
