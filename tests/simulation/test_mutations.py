"""The checker is only worth something if it fails a broker that is wrong."""

from itertools import chain

import pytest

from tests.simulation.mutations import MUTATIONS
from tests.simulation.random_run import run_seed
from tests.simulation.violation import Violation

SEARCHED = range(200)

# Where each search starts. Any change to the broker shifts the schedules, which only costs time.
LAST_FOUND_AT = {}
ALWAYS_RUN = ()


def first_failure(mutation, first_seed):
    for seed in chain([first_seed], SEARCHED):
        try:
            with mutation.applied():
                run_seed(seed)
        except Violation as violation:
            return seed, violation
    pytest.fail(f"no seed in {SEARCHED} notices")


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=() if n in ALWAYS_RUN else pytest.mark.slow) for n in MUTATIONS],
)
def test_a_seed_fails_when_a_rule_is_broken(name):
    seed, violation = first_failure(MUTATIONS[name], LAST_FOUND_AT.get(name, 0))
    print(f"seed {seed} finds {violation}")

    run_seed(seed)  # so it was the mutation that failed
