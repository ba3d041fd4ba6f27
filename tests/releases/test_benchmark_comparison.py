"""How `make bench` takes turns and judges, on given figures."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from benchmarks import report, turns
from benchmarks.run import KAFKA, KFAKE, OURS, Row, Run, at_most, median_of_runs

PEERS = [SimpleNamespace(name=OURS), SimpleNamespace(name="old")]
RUN = Run(Path(), [OURS, "old"], quick=False, against="old")


def verdict(row):
    return report.table(report.against("old", [row])).splitlines()[-1].split(" | ")[-1]


def test_every_other_round_goes_backwards():
    order = []
    turns.take(PEERS, lambda peer: order.append(peer.name), 3)
    assert order == [OURS, "old", "old", OURS, OURS, "old"]


@pytest.mark.parametrize(
    ("ours", "expected"),
    [
        ([1.0, 1.1, 0.9], "met (1.00 x, 3 rounds from 0.90 to 1.10)"),
        ([1.2, 1.3, 1.4], "**missed** (1.30 x, 3 rounds from 1.20 to 1.40)"),
        ([1.0, 1.1, 1.3, 1.2, 1.4], "**missed** (1.20 x, 5 rounds from 1.00 to 1.40)"),
    ],
)
def test_a_cost_gets_more_rounds_only_if_the_first_three_disagree(ours, expected):
    figures = iter(ours)
    rounds = turns.costs(RUN, PEERS, lambda peer: next(figures) if peer.name == OURS else 1.0)
    assert expected in verdict(turns.medians("Cost", rounds))


@pytest.mark.parametrize(
    ("is_rate", "ours", "met"),
    [(True, 86, True), (True, 84, False), (False, 114, True), (False, 116, False)],
)
def test_worse_is_a_lower_rate_or_a_higher_cost(is_rate, ours, met):
    row = Row("Measure", {OURS: ours, "old": 100}, is_rate=is_rate)
    assert (": met" if met else ": **missed**") in verdict(row)


def test_whole_runs_give_their_median_and_range():
    runs = [[Row("Cost", {OURS: ours, KAFKA: 8}, [at_most(0.5, KAFKA)])] for ours in (9, 2, 3)]
    rows = median_of_runs(runs)
    assert report.table(rows).endswith("| Cost | 3 (2 to 9) | 8 | at most 0.5 x Kafka: met |")
    assert report.headlines([*rows, Row("... more", {OURS: 1})]).endswith("| Cost | 3 | 8 |")


@pytest.mark.parametrize(("kfake", "met"), [(1, False), (6, True)])
def test_a_target_may_be_the_higher_of_two_bounds(kfake, met):
    target = at_most(0.5, KAFKA)._replace(or_column=KFAKE)
    assert target.met(5, {KAFKA: 8, KFAKE: kfake}) is met
    assert target.met(4, {KAFKA: 8, KFAKE: kfake})
