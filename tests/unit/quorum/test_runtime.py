"""What the quorum promises its state machine and its listeners, on a sole voter."""

import asyncio
from random import Random

import pytest

from tests.support.memory_disk import MemoryDisk
from tests.support.raft import DIRECTORY, InlineWorkers, member
from tinybroker.client.channel import Dialer
from tinybroker.config.broker import BrokerConfig
from tinybroker.ports import Ports
from tinybroker.ports.clock import Clock
from tinybroker.ports.tasks import Tasks
from tinybroker.quorum.greeting import ClusterName
from tinybroker.quorum.journal import Journal
from tinybroker.quorum.roster import Roster
from tinybroker.quorum.runtime import Quorum
from tinybroker.quorum.snapshots import Snapshot, SnapshotFiles
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.quorum_vote_request import QuorumVoteRequest


class CountingWorkers(InlineWorkers):
    runs = 0

    async def run(self, work):
        self.runs += 1
        return work()


class Voter:
    """A quorum with its state machine and its listener. Entering it starts it from its disk."""

    def __init__(self, settings=None):
        self.config = BrokerConfig.parse(settings or {})
        self.disk = MemoryDisk()
        self.disk.make_dirs(DIRECTORY)
        SnapshotFiles(self.disk, DIRECTORY).write(Snapshot(0, 0, Roster.founded_by(member(1)), []))

    async def __aenter__(self):
        self.values, self.events, self.crashes = [], [], []
        self.workers = CountingWorkers()
        ports = Ports(Clock(), self.disk, None, self.workers, Random(0))
        self.tasks = Tasks(ports.clock, self.crashes.append)
        journal = Journal(ports, self.tasks, DIRECTORY)
        name, dialer = ClusterName("test", b"f" * 16), Dialer(ports, self.tasks)
        self.quorum = Quorum(name, member(1), journal, self, lambda: self.config, dialer)
        self.quorum.watch(self)
        self.quorum.start()
        assert await self.quorum.changed.until(lambda: self.quorum.is_leader, 60_000)
        return self.quorum

    async def __aexit__(self, *_):
        self.tasks.cancel_all()
        await self.tasks.join()
        self.disk.kill()
        assert not self.crashes

    def apply(self, values, end_offset):
        self.values += values

    def snapshot(self):
        return self.values

    def restore(self, values, end_offset):
        self.events.append("restored")
        self.values = list(values)

    def elected(self, epoch):
        self.events.append(("elected", epoch, list(self.values)))

    def resigned(self):
        self.events.append("resigned")


def vote_request(directory_id):
    return QuorumVoteRequest(voter_directory_id=directory_id, node_id=2, epoch=9)


def test_a_leader_is_announced_only_after_it_has_replayed_the_log():
    async def scenario(voter):
        async with voter as quorum:
            await quorum.committed(quorum.append([b"a", b"b"]))
            assert voter.values == [b"a", b"b"]
        async with voter:
            assert voter.events == [("elected", 2, [b"a", b"b"])]

    asyncio.run(scenario(Voter()))


def test_the_appends_of_one_turn_share_a_flush():
    async def scenario(voter):
        async with voter as quorum:
            runs = voter.workers.runs
            await asyncio.gather(*[quorum.committed(quorum.append([b"x"])) for _ in range(50)])
            assert (len(voter.values), voter.workers.runs) == (50, runs + 1)

    asyncio.run(scenario(Voter()))


def test_a_restart_restores_the_snapshot_and_replays_the_rest():
    async def scenario(voter):
        values = [b"%d" % number for number in range(30)]
        async with voter as quorum:
            for value in values:
                await quorum.committed(quorum.append([value]))
        async with voter:
            assert voter.events == ["restored", ("elected", 2, values)]

    asyncio.run(scenario(Voter({"metadata.log.max.record.bytes.between.snapshots": 500})))


def test_a_deposed_leader_fails_its_waiters_and_takes_no_more_appends():
    async def scenario(voter):
        async with voter as quorum:
            waiter = quorum.committed(quorum.append([b"x"]))
            quorum.vote(vote_request(quorum.me.directory_id))
            assert waiter.exception().code == ErrorCode.NOT_CONTROLLER
            assert voter.events[-1] == "resigned"
            with pytest.raises(KafkaError, match="not the controller"):
                quorum.append([b"y"])

    asyncio.run(scenario(Voter()))


def test_a_request_meant_for_another_directory_changes_nothing():
    async def scenario(voter):
        async with voter as quorum:
            with pytest.raises(KafkaError, match="for another node"):
                quorum.vote(vote_request(member(1, disk=1).directory_id))
            assert (quorum.epoch, quorum.is_leader) == (1, True)

    asyncio.run(scenario(Voter()))


def test_a_sole_voter_with_a_full_disk_refuses_appends_and_goes_on_leading():
    async def scenario(voter):
        async with voter as quorum:
            voter.disk.full = True
            with pytest.raises(KafkaError) as refusal:
                quorum.append([b"lost"])
            assert refusal.value.code == ErrorCode.KAFKA_STORAGE_ERROR
            voter.disk.full = False
            await quorum.committed(quorum.append([b"kept"]))
        async with voter:
            assert voter.values == [b"kept"]

    asyncio.run(scenario(Voter()))
