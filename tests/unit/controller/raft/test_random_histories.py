"""Raft under lost, repeated and reordered messages, crashes, snapshots and voter changes."""

import pytest

from tests.support.rigs.controller import ControllerRig, member
from tinybroker.controller.raft import metadata_log
from tinybroker.controller.raft.events import (
    FetchReply,
    Notice,
    PeerEpoch,
    Proposal,
    VoteReply,
)
from tinybroker.controller.raft.leader_state import LeaderState
from tinybroker.controller.raft.metadata_log import MetadataLog
from tinybroker.controller.raft.raft import Raft

STEPS = 2500


class History:
    def __init__(self, rig):
        self.rig, self.random = rig, rig.random
        rig.voters(self.random.choice([3, 3, 5]))
        rig.empty(member(6))
        self.nodes = {node.key: node for node in rig.raft_nodes}
        self.messages = []  # (receiver, a function that delivers it)
        self.leaders = {}
        self.committed = []
        self.checked = {}
        self.cut_off = []
        self.written = 0

    def run(self):
        actions = {
            self.deliver: 60,
            self.fetch: 16,
            self.announce: 6,
            self.write: 4,
            self.flush: 4,
            self.pass_time: 4,
            self.suspect: 2,
            self.crash: 1.5,
            self.snapshot: 0.3,
            self.change_voters: 0.5,
            self.partition: 1,
        }
        for action in self.random.choices(list(actions), list(actions.values()), k=STEPS):
            action(self.random.choice(self.rig.raft_nodes))
            self.check()
        self.converge()

    def send(self, sender, receiver, deliver):
        if (sender in self.cut_off) == (receiver in self.cut_off):
            self.messages.append(deliver)

    def deliver(self, _):
        if self.messages:
            index = self.random.randrange(len(self.messages))
            fate = self.random.random()
            deliver = self.messages[index] if fate < 0.05 else self.messages.pop(index)
            if fate < 0.95:
                deliver()

    def ask_all(self, node, requests):
        for key, request in requests:
            self.ask(node, self.nodes[key], request)

    def ask(self, node, voter, request):
        election = node.election  # an answer does not outlive the process that asked

        def count(response):
            if node.election is election:
                self.ask_all(node, node.step(VoteReply(voter.key, request, response)).requests)

        def vote():
            response = voter.step(request).response
            self.send(voter, node, lambda: count(response))

        self.send(node, voter, vote)

    def fetch(self, node):
        if node.leads or node.election.leader is None:
            return
        if not node.raft.may_fetch():
            node.flush()
        raft, leader, request = node.raft, self.nodes[node.election.leader], node.raft.next_fetch()

        def take(response):
            if node.raft is raft:
                node.step(FetchReply(request, response))

        def answer():
            response = leader.serve_fetch(request)
            self.send(leader, node, lambda: take(response))

        self.send(node, leader, answer)

    def announce(self, node):
        other = self.random.choice(self.rig.raft_nodes)
        news = (other.election.epoch, other.election.leader)
        self.send(other, node, lambda: node.step(PeerEpoch(*news)))

    def write(self, _):
        for node in self.rig.raft_nodes:
            if node.leads:
                self.written += 1
                node.step(Proposal([b"%d" % self.written]))

    def flush(self, node):
        node.flush()

    def pass_time(self, _):
        self.rig.pass_time(self.random.randrange(200))
        for node in self.rig.raft_nodes:
            self.ask_all(node, node.tick())

    def suspect(self, _):
        for node in self.rig.raft_nodes:
            if not node.leads and self.random.random() < 0.6:
                node.lose_leader()

    def crash(self, node):
        node.restart(power_loss=self.random.random() < 0.7)

    def snapshot(self, node):
        if node.state.commit_offset > node.state.snapshot_offset:
            node.take_snapshot()

    def change_voters(self, node):
        for leader in self.rig.raft_nodes:
            member_set = leader.state.member_set
            if leader.leads and leader.state.member_set_committed:
                change = (
                    member_set.without_voter
                    if member_set.is_voter(node.me)
                    else member_set.with_voter
                )
                if change(node.me).voters:
                    leader.step(Proposal(change(node.me)))

    def partition(self, _):
        self.cut_off = self.random.sample(self.rig.raft_nodes, self.random.randrange(3))

    def check(self):
        for node in self.rig.raft_nodes:
            election, log = node.election, node.state
            if node.leads and election.epoch not in self.leaders:
                self.leaders[election.epoch] = election.leader_state
            if node.leads:
                assert self.leaders[election.epoch] is election.leader_state, "two leaders"
            if self.checked.get(node) != (log, log.commit_offset):
                self.checked[node] = (log, log.commit_offset)
                values = node.committed()
                shared = min(len(values), len(self.committed))
                assert values[:shared] == self.committed[:shared], "a committed value changed"
                self.committed += values[shared:]
            if node.leads and log.member_set_committed and not log.member_set.is_voter(node.me):
                node.step(Notice.RESIGN)

    def converge(self):
        self.cut_off = []
        for _ in range(600):
            self.pass_time(None)
            if not self.committed or self.committed[-1] != b"last":
                for node in self.rig.raft_nodes:
                    if node.leads and node.values()[-1:] != [b"last"]:
                        node.step(Proposal([b"last"]))
            for node in self.rig.raft_nodes * 3:
                for action in (self.announce, self.flush, self.fetch):
                    action(node)
                while self.messages:
                    self.messages.pop(0)()
                    self.check()
            if all(node.committed()[-1:] == [b"last"] for node in self.rig.raft_nodes):
                return
        pytest.fail("the healed quorum did not converge")


def run(seed):
    with ControllerRig(nodes=0, seed=seed) as rig:
        history = History(rig)
        history.run()
        return history


@pytest.fixture(autouse=True)
def small_messages(monkeypatch):
    monkeypatch.setattr(metadata_log, "FETCH_BYTES", 200)
    monkeypatch.setattr(metadata_log, "SNAPSHOT_CHUNK_BYTES", 150)


@pytest.mark.parametrize(
    "seed", [*range(10), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(10, 60))]
)
def test_committed_values_never_change_and_the_quorum_recovers(seed):
    assert len(run(seed).leaders) > 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("owner", "name", "broken"),
    [
        (MetadataLog, "sync_election", lambda *_: None),
        (Raft, "may_fetch", lambda *_: True),
        (LeaderState, "reaches_own_epoch", lambda *_: True),
    ],
    ids=["unstored votes", "unflushed fetches", "commits of old epochs"],
)
def test_the_checker_notices_a_broken_rule(monkeypatch, owner, name, broken):
    monkeypatch.setattr(owner, name, broken)
    with pytest.raises(AssertionError, match=r"two leaders|value changed|lacks committed"):
        for seed in range(200):
            run(seed)
