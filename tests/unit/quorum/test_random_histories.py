"""Raft under lost, repeated and reordered messages, crashes, snapshots and voter changes."""

from contextlib import closing

import pytest

from tests.support.raft import Group, member
from tinybroker.quorum import journal, leadership
from tinybroker.quorum.journal import Journal
from tinybroker.quorum.leadership import Leadership
from tinybroker.quorum.raft import Raft

STEPS = 2500


class History:
    def __init__(self, group):
        self.group, self.random = group, group.random
        group.voters(self.random.choice([3, 3, 5]))
        group.empty(member(6))
        self.sites = {site.key: site for site in group.sites}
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
            action(self.random.choice(self.group.sites))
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

    def canvass(self, site, requests):
        for key, request in requests:
            self.ask(site, self.sites[key], request)

    def ask(self, site, voter, request):
        election = site.election  # an answer does not outlive the process that asked

        def count(response):
            if site.election is election:
                self.canvass(site, election.count(self.group.now, voter.key, request, response))

        def vote():
            response = voter.election.vote(self.group.now, request)
            self.send(voter, site, lambda: count(response))

        self.send(site, voter, vote)

    def fetch(self, site):
        if site.leads or site.election.leader is None:
            return
        if not site.raft.may_fetch():
            site.flush()
        raft, leader, request = site.raft, self.sites[site.election.leader], site.raft.next_fetch()

        def take(response):
            if site.raft is raft:
                raft.take_fetched(self.group.now, request, response)

        def answer():
            leader.raft.note_fetch(self.group.now, request)
            response = leader.raft.answer_fetch(request)
            self.send(leader, site, lambda: take(response))

        self.send(site, leader, answer)

    def announce(self, site):
        other = self.random.choice(self.group.sites)
        news = (other.election.epoch, other.election.leader)
        self.send(other, site, lambda: site.election.observe(self.group.now, *news))

    def write(self, _):
        for site in self.group.sites:
            if site.leads:
                self.written += 1
                site.journal.append([b"%d" % self.written])

    def flush(self, site):
        site.flush()

    def pass_time(self, _):
        self.group.now += self.random.randrange(200)
        for site in self.group.sites:
            self.canvass(site, site.election.tick(self.group.now))

    def suspect(self, _):
        for site in self.group.sites:
            if not site.leads and self.random.random() < 0.6:
                site.lose_leader()

    def crash(self, site):
        site.restart(power_loss=self.random.random() < 0.7)

    def snapshot(self, site):
        if site.journal.commit_offset > site.journal.snapshot_offset:
            site.take_snapshot()

    def change_voters(self, site):
        for leader in self.group.sites:
            roster = leader.journal.roster
            if leader.leads and leader.journal.roster_committed:
                change = roster.without_voter if roster.is_voter(site.me) else roster.with_voter
                if change(site.me).voters:
                    leader.election.leadership.change_roster(change(site.me))

    def partition(self, _):
        self.cut_off = self.random.sample(self.group.sites, self.random.randrange(3))

    def check(self):
        for site in self.group.sites:
            election, log = site.election, site.journal
            if site.leads and election.epoch not in self.leaders:
                self.leaders[election.epoch] = election.leadership
            if site.leads:
                assert self.leaders[election.epoch] is election.leadership, "two leaders"
            if self.checked.get(site) != (log, log.commit_offset):
                self.checked[site] = (log, log.commit_offset)
                values = site.committed()
                shared = min(len(values), len(self.committed))
                assert values[:shared] == self.committed[:shared], "a committed value changed"
                self.committed += values[shared:]
            if site.leads and log.roster_committed and not log.roster.is_voter(site.me):
                election.step_down(self.group.now)

    def converge(self):
        self.cut_off = []
        for _ in range(600):
            self.pass_time(None)
            if not self.committed or self.committed[-1] != b"last":
                for site in self.group.sites:
                    if site.leads and site.values()[-1:] != [b"last"]:
                        site.journal.append([b"last"])
            for site in self.group.sites * 3:
                for action in (self.announce, self.flush, self.fetch):
                    action(site)
                while self.messages:
                    self.messages.pop(0)()
                    self.check()
            if all(site.committed()[-1:] == [b"last"] for site in self.group.sites):
                return
        pytest.fail("the healed quorum did not converge")


def run(seed):
    with closing(Group(seed)) as group:
        history = History(group)
        history.run()
        return history


@pytest.fixture(autouse=True)
def small_messages(monkeypatch):
    monkeypatch.setattr(journal, "FETCH_BYTES", 200)
    monkeypatch.setattr(leadership, "SNAPSHOT_CHUNK_BYTES", 150)


@pytest.mark.parametrize(
    "seed", [*range(10), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(10, 60))]
)
def test_committed_values_never_change_and_the_quorum_recovers(seed):
    assert len(run(seed).leaders) > 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("owner", "name", "broken"),
    [
        (Journal, "store_ballot", lambda *_: None),
        (Raft, "may_fetch", lambda *_: True),
        (Leadership, "reaches_own_epoch", lambda *_: True),
    ],
    ids=["unstored votes", "unflushed fetches", "commits of old epochs"],
)
def test_the_checker_notices_a_broken_rule(monkeypatch, owner, name, broken):
    monkeypatch.setattr(owner, name, broken)
    with pytest.raises(AssertionError, match=r"two leaders|value changed|lacks committed"):
        for seed in range(200):
            run(seed)
