"""Which runs an exploration makes, and which failures it believes."""

import itertools

import pytest

from tinybroker import Cluster, connect
from tinybroker.testing.explore import faults
from tinybroker.testing.explore.search import Exploration, SearchBudget

LOST, ERROR = (f"{kind}:tinybroker:Produce:t:" for kind in ("lost-response", "retriable-error"))


def explore(fails, *, writes=lambda trial: 1, runs=2, seconds=600, pairs=False):
    """A test that appends to one node, and then `fails` or not, by the name of its faults."""
    names = []

    def run(trial):
        names.append(faults.name_of(trial.plan))
        with Cluster() as cluster, connect(cluster.bootstrap_servers) as client:
            cluster.create_topic("t")
            trial.attach(cluster._running)
            for _ in range(writes(trial)):
                client.log("t").append(b"a")
            trial.failed = fails(names[-1])
            trial.finish()

    budget = SearchBudget(runs, seconds, 600, pairs)
    return Exploration(run, lambda _: None, budget, at_least_once=False).explore(), names


def test_a_failure_is_checked_without_its_fault_and_replayed_and_ends_the_search():
    result, names = explore(lambda name: name == f"{ERROR}1", runs=100)
    assert names == ["", f"{LOST}1", f"{ERROR}1", "", f"{ERROR}1"]
    assert faults.name_of(result.failure.plan) == f"{ERROR}1"
    assert result.summary().startswith("2 faults tried, 0 never fired, 3 left, in ")


def test_a_test_that_fails_without_faults_is_not_explored():
    result, names = explore(lambda name: True)
    assert (names, result.failure) == ([""], None)
    assert result.summary() == "not explored, since it does not pass without faults"


def test_a_test_without_clients_is_not_explored():
    result, _ = explore(lambda name: False, writes=lambda trial: 0)
    assert result.summary() == "not explored, since no client wrote, read or committed anything"


def test_no_fault_is_blamed_for_a_test_that_passes_only_the_first_time():
    turns = itertools.count()
    result, names = explore(lambda name: next(turns) > 0)
    assert (names, result.failure) == (["", f"{LOST}1", ""], None)
    assert "stopped, since it failed without faults when it was run again" in result.summary()


def test_a_failure_that_does_not_replay_is_only_noted():
    turns = itertools.count()
    result, _ = explore(lambda name: next(turns) == 1)
    assert (result.failure, result.tried) == (None, 2)
    assert f"it failed under {LOST}1, but not in the replay" in result.summary()


def test_faults_whose_moment_does_not_come_are_counted():
    result, _ = explore(lambda name: False, writes=lambda trial: 0 if trial.plan else 1)
    assert (result.tried, result.never_fired) == (2, 2)


def test_no_run_begins_after_the_time_is_up():
    result, names = explore(lambda name: False, seconds=1e-9)
    assert (names, result.tried, result.left) == ([""], 0, 5)


@pytest.mark.slow
def test_a_pair_hits_the_retry_that_its_first_fault_caused():
    pair = f"{ERROR}1+{LOST}2"
    result, names = explore(lambda name: name == pair, runs=100, pairs=True)
    assert names[-4:] == [pair, "", f"{LOST}2", pair]
    assert faults.name_of(result.failure.plan) == pair


@pytest.mark.slow
def test_a_pair_is_shrunk_to_the_fault_that_is_enough():
    seen = []

    def fails(name):
        """Alone it gets by the first time, as where a race decides."""
        seen.append(name)
        return name.endswith(f"{LOST}2") and any("+" in each for each in seen)

    result, _ = explore(fails, writes=lambda trial: 2, runs=100, pairs=True)
    assert faults.name_of(result.failure.plan) == f"{LOST}2"
