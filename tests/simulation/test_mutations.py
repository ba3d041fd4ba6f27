"""The checker is worth something only if it fails a broker that is wrong."""

from itertools import chain
from traceback import extract_tb

import pytest

from tests.simulation.mutations import MUTATIONS
from tests.simulation.random_run import run_seed
from tests.simulation.violation import Violation

SEARCHED = range(200)

# Where a search starts, if not at 0. A change to the broker may shift it, which only costs time.
LAST_FOUND_AT = {
    "high-watermark-ignores-joining-replicas": 1,
    "truncation-keeps-producer-state": 15,
    "metadata-is-fetched-before-it-is-synced": 2,
    "aborted-value-supersedes-in-compaction": 11,
    "coordinator-answers-before-the-commit": 9,
}
ALWAYS_RUN = (
    "new-leader-answers-latest-at-once",
    "unclean-restart-stays-electable",
    "metadata-commits-without-a-majority",
    "fetch-omits-aborted-transactions",
)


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
    print(f"{name}: seed {seed} finds {violation}")

    assert not origin(violation).endswith("mutations.py"), "the mutation is out of date"
    run_seed(seed)  # it passes, so the mutation was the cause


def origin(violation):
    """The file that raised the exception behind a violation, if there is one."""
    cause = violation.__cause__
    return extract_tb(cause.__traceback__)[-1].filename if cause and cause.__traceback__ else ""


def test_each_of_the_rules_that_keep_data_has_a_mutation():
    assert {mutation.rule for mutation in MUTATIONS.values()} >= {2, 6, 7, 8, 9, 12, 16, 17}
