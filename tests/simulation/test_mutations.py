"""The checker is worth something only if it fails a broker that is wrong."""

from itertools import chain, islice
from traceback import extract_tb

import pytest

from tests.simulation.mutations import MUTATIONS
from tests.simulation.plan import draw_plan
from tests.simulation.random_run import run_seed
from tests.simulation.violation import Violation

SEARCHED = range(2000)
MOST_TRIED = 200

# Where a search starts. A change to the broker may shift it, which only costs time.
LAST_FOUND_AT = {
    "transaction-times-out-by-the-date-alone": 27,
    "high-watermark-ignores-joining-replicas": 8,
    "high-watermark-ignores-leaving-replicas": 5,
    "high-watermark-moves-below-the-minimum": 15,
    "follower-serves-uncommitted-records": 15,
    "divergence-ignores-epochs": 1,
    "lost-leadership-acknowledges-waiting-writes": 2,
    "truncation-keeps-producer-state": 9,
    "unclean-restart-stays-electable": 1,
    "second-start-forgets-a-loss": 28,
    "replica-that-left-earlier-is-not-awaited": 36,
    "metadata-is-fetched-before-it-is-synced": 7,
    "coordinator-answers-before-the-commit": 12,
    "classic-group-takes-any-commit": 45,
    "partition-is-assigned-before-it-is-revoked": 50,
    "node-serves-metadata-that-it-cannot-update": 25,
    "reserve-is-never-used": 20,
    "full-leader-keeps-its-partitions": 41,
    "registry-answers-before-the-commit": 17,
}
ALWAYS_RUN = (
    "new-leader-answers-latest-at-once",
    "unclean-restart-stays-electable",
    "metadata-commits-without-a-majority",
    "fetch-omits-aborted-transactions",
)


def first_failure(mutation, first_seeds):
    suitable = (seed for seed in SEARCHED if mutation.suits(draw_plan(seed)))
    for seed in chain(first_seeds, islice(suitable, MOST_TRIED)):
        try:
            with mutation.applied():
                run_seed(seed)
        except Violation as violation:
            return seed, violation
    pytest.fail(f"none of {MOST_TRIED} seeds notices")


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=() if n in ALWAYS_RUN else pytest.mark.slow) for n in MUTATIONS],
)
def test_a_seed_fails_when_a_rule_is_broken(name):
    hint = [LAST_FOUND_AT[name]] if name in LAST_FOUND_AT else []
    seed, violation = first_failure(MUTATIONS[name], hint)
    print(f"{name}: seed {seed} finds {violation}")

    assert not origin(violation).endswith("mutations.py"), "the mutation is out of date"
    run_seed(seed)  # it passes, so the mutation was the cause


def origin(violation):
    """The file that raised the exception behind a violation, if there is one."""
    cause = violation.__cause__
    return extract_tb(cause.__traceback__)[-1].filename if cause and cause.__traceback__ else ""


def test_each_of_the_rules_that_keep_data_has_a_mutation():
    numbered, subjects = (2, 6, 7, 8, 9, 12, 13, 16, 17), ("identity", "coordinators", "full disk")

    assert {mutation.rule for mutation in MUTATIONS.values()} >= {*numbered, *subjects}
