"""Real clients on a cluster of real processes, which fail. TEST_CHAOS_SEED picks another run."""

import os
import random
import time
from contextlib import ExitStack

import pytest

from tests.chaos import faults
from tests.chaos.load import PARTITIONS, TOPIC, Load, java_command
from tests.chaos.network import Network
from tests.chaos.nodes import Nodes
from tests.support.waiting import wait_until

SEED = int(os.environ.get("TEST_CHAOS_SEED", "0"))

CRASHES = [faults.kill, faults.kill_the_others, faults.kill_all]
STALLS = [faults.pause, faults.pause_the_others]
REPLACEMENTS = [faults.replace, faults.replace_in_place]
TWO_WAY_CUTS = [faults.isolate, faults.unplug, faults.cut_one_link]
ONE_WAY_CUTS = [faults.deafen, faults.mute, faults.block_calls_to, faults.block_calls_from]


class Trial:
    """Each fault begins on a healthy cluster, and ends when every producer writes again."""

    def __init__(self, nodes, load, source):
        self.nodes = nodes
        self.random = source
        self._load = load

    def controller(self):
        return self.nodes.controller()

    def follower(self):
        return self.random.choice(self.nodes.others(self.controller()))

    def strike(self, fault, victim, *, longest_s=0.3):
        duration_s = self.random.uniform(0, longest_s)
        print(f"{fault.__name__} {victim.bootstrap_servers}, {duration_s:.2f} s (seed {SEED})")
        with fault(self.nodes, victim):
            time.sleep(duration_s)  # the length of the fault is an input, not a wait
        self.nodes.wait_until_healthy()
        self._load.wait_for_progress()

    def strike_each(self, kinds, *, longest_s):
        """Once at the controller and once at another node, in a random order."""
        plan = [(fault, pick) for fault in kinds for pick in (self.controller, self.follower)]
        self.random.shuffle(plan)
        for fault, pick in plan:
            self.strike(fault, pick(), longest_s=longest_s)

    def verify(self):
        """Return the client calls that failed."""
        history = self._load.finish()
        assert history.faults()[:10] == [], history.failures[:10]

        def are_identical():
            copies = (set(self.nodes.copies(TOPIC, index)) for index in range(PARTITIONS))
            return all(len(each) == 1 and b"" not in each for each in copies)

        wait_until(are_identical, "the replicas to be identical")
        for server in self.nodes.members:
            assert "Traceback" not in server.log
        return history.failures


@pytest.fixture
def begin(tmp_path, request):
    def begin(protocol, *, private_network=False):
        java_command()
        network = stack.enter_context(Network()) if private_network else None
        nodes = stack.enter_context(Nodes(tmp_path, network))
        for _ in range(3):
            nodes.add()
        nodes.wait_until_healthy()
        load = stack.enter_context(Load(tmp_path, nodes))
        load.start(protocol)
        return Trial(nodes, load, random.Random(f"{SEED} {request.node.name}"))

    with ExitStack() as stack:
        yield begin


def test_kills_lose_nothing(begin):
    trial = begin("classic")
    trial.strike_each([faults.kill], longest_s=0.3)
    trial.verify()


def test_a_suspended_controller_loses_nothing(begin):
    trial = begin("consumer")
    trial.strike(faults.pause, trial.controller())
    trial.verify()


def test_two_way_and_one_way_partitions_lose_nothing(begin):
    trial = begin("classic", private_network=True)
    trial.strike(faults.isolate, trial.controller())
    trial.strike(faults.deafen, trial.follower())
    trial.verify()


@pytest.mark.parametrize("protocol", ["classic", pytest.param("consumer", marks=pytest.mark.slow)])
def test_a_rolling_restart_fails_no_call(begin, protocol):
    trial = begin(protocol)
    for server in trial.random.sample(trial.nodes.members, 3):
        trial.strike(faults.terminate, server)
    assert trial.verify() == []


def test_a_voter_that_is_killed_for_good_is_replaced(begin):
    trial = begin("consumer")
    trial.strike(faults.replace, trial.controller())
    trial.verify()


@pytest.mark.slow
def test_crashes_and_stalls_of_one_node_or_more_lose_nothing(begin):
    trial = begin("consumer")
    trial.strike_each(CRASHES + STALLS, longest_s=2)
    trial.verify()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cuts", "protocol"),
    [(TWO_WAY_CUTS, "consumer"), (ONE_WAY_CUTS, "classic")],
    ids=["two-way", "one-way"],
)
def test_partitions_of_every_shape_lose_nothing(begin, cuts, protocol):
    trial = begin(protocol, private_network=True)
    trial.strike_each(cuts, longest_s=3)
    trial.verify()


@pytest.mark.slow
def test_every_node_is_replaced_in_turn(begin):
    trial = begin("classic")
    for number, server in enumerate(trial.random.sample(trial.nodes.members, 3), SEED):
        trial.strike(REPLACEMENTS[number % 2], server)
    trial.verify()
