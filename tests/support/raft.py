"""The quorum's state machines on disks in memory. A test delivers each message by hand."""

import asyncio
from random import Random

from tests.support.memory_disk import MemoryDisk
from tinybroker.config.address import Address
from tinybroker.ports import Ports
from tinybroker.ports.clock import Clock
from tinybroker.ports.tasks import Tasks
from tinybroker.quorum.election import Election, Timeouts
from tinybroker.quorum.journal import Journal
from tinybroker.quorum.raft import Raft
from tinybroker.quorum.roster import Member, Roster
from tinybroker.quorum.snapshots import Snapshot, SnapshotFiles

TIMEOUTS = Timeouts(fetch_ms=1000, election_ms=500, retry_ms=20, request_ms=2000)
DIRECTORY = "/data/metadata"


def member(node_id, disk=0):
    return Member(node_id, bytes([node_id, disk] * 8), Address(f"node{node_id}", 9092))


class InlineWorkers:
    async def run(self, work):
        return work()

    def close(self):
        pass


class Site:
    """One node. `restored` holds the values of the snapshot that its log starts from."""

    def __init__(self, group, me, roster):
        self.group, self.me, self.key = group, me, me.key
        self.disk = MemoryDisk()
        self.disk.make_dirs(DIRECTORY)
        self.disk.sync_dir("/")
        self.disk.sync_dir("/data")
        if roster is not None:
            SnapshotFiles(self.disk, DIRECTORY).write(Snapshot(0, 0, roster, []))
        self.boot()

    def __repr__(self):
        return f"node {self.me.node_id}"

    def boot(self):
        async def open_journal():
            clock = Clock()
            self.tasks = Tasks(clock, self.group.crashes.append)
            ports = Ports(clock, self.disk, None, InlineWorkers(), self.group.random)
            return Journal(ports, self.tasks, DIRECTORY)

        self.journal = self.group.loop.run_until_complete(open_journal())
        self.election = Election(
            self.key, self.journal, TIMEOUTS, self.group.random, self.group.now
        )
        self.raft = Raft(self.election, self.journal)

    def restart(self, *, power_loss=False):
        self.tasks.cancel_all()
        self.disk.power_loss(self.group.random) if power_loss else self.disk.kill()
        self.boot()

    @property
    def leads(self):
        return self.election.leadership is not None

    def flush(self):
        self.group.loop.run_until_complete(self.journal.flush())
        self.raft.note_flush()

    def write(self, *values):
        self.journal.append(values)
        self.flush()

    def values(self, end_offset=None):
        """All values up to an offset, by default the log's end, with those of the snapshot."""
        journal = self.journal
        snapshot = journal.snapshots.newest()
        start, values = (snapshot.end_offset, snapshot.values) if snapshot else (0, [])
        batches = journal.batches(start, journal.end_offset if end_offset is None else end_offset)
        return values + [value for batch, _ in batches for value in batch]

    def committed(self):
        return self.values(self.journal.commit_offset)

    def take_snapshot(self):
        offset = self.journal.commit_offset
        mark = self.journal.mark_at(offset)
        self.journal.snapshots.write(Snapshot(offset, mark.epoch, mark.roster, self.committed()))
        self.journal.adopt_snapshot(offset)

    def suspect(self):
        """Let this node's time-out pass, and return the requests that it sends."""
        self.group.now = max(self.group.now, self.election.deadline_ms)
        return self.election.tick(self.group.now)

    def deliver(self, canvass, *voters):
        """Hand the requests to these voters only, and return the requests that follow."""
        following = []
        for key, request in canvass:
            for voter in voters:
                if voter.key == key:
                    response = voter.election.vote(self.group.now, request)
                    following += self.election.count(self.group.now, key, request, response)
        return following

    def campaign(self, *voters):
        """Stand for election among voters that have lost their leader, and say if it was won."""
        if self.leads:
            self.election.step_down(self.group.now)
        for voter in voters:
            voter.election.step_down(self.group.now) if voter.leads else voter.lose_leader()
        for _ in range(2):  # the first round may only tell of a newer epoch
            if not self.leads:
                self.deliver(self.deliver(self.suspect(), *voters), *voters)
        return self.leads

    def lose_leader(self):
        if self.election.leader is not None:
            self.election.lose_leader(self.group.now, refused=True)

    def send_fetch(self, leader):
        """Return a fetch that the leader has seen, and its answer, which is not delivered."""
        self.election.observe(self.group.now, leader.election.epoch, leader.key)
        if not self.raft.may_fetch():
            self.flush()
        request = self.raft.next_fetch()
        leader.raft.note_fetch(self.group.now, request)
        return request, leader.raft.answer_fetch(request)

    def fetch(self, leader):
        request, response = self.send_fetch(leader)
        self.raft.take_fetched(self.group.now, request, response)
        return response


class Group:
    """Close it when done."""

    def __init__(self, seed=0):
        self.loop = asyncio.new_event_loop()
        self.random = Random(seed)
        self.now = 0
        self.sites = []
        self.crashes = []

    def voters(self, count):
        members = tuple(member(node_id) for node_id in range(1, count + 1))
        roster = Roster(members, members, count + 1)
        self.sites += [Site(self, each, roster) for each in members]
        return self.sites[-count:]

    def led_voters(self, count):
        """Voters that all follow the first, and have committed its epoch's first record."""
        leader, *followers = sites = self.voters(count)
        assert leader.campaign(*followers)
        self.replicate(leader, *followers)
        return sites

    def empty(self, me):
        self.sites.append(Site(self, me, None))
        return self.sites[-1]

    def replicate(self, leader, *followers):
        """Fetch until none of the followers has anything to learn."""
        leader.flush()
        for _ in range(200):
            for follower in followers:
                follower.fetch(leader)
            if not any(leader.raft.can_answer(each.send_fetch(leader)[0]) for each in followers):
                return
        raise AssertionError("the followers never caught up")

    def close(self):
        for site in self.sites:
            site.tasks.cancel_all()
            self.loop.run_until_complete(site.tasks.join())
        self.loop.close()
        assert not self.crashes
