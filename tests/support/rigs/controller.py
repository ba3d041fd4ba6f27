"""The rig of layer 3: the controller and its quorum, with no network and with disks in memory."""

import asyncio
from contextlib import asynccontextmanager
from functools import cached_property
from random import Random

from tests.support.clock import FakeClock, ManualTimeline
from tests.support.memory_disk import MemoryDisk
from tests.support.workers import InlineWorkers
from tinybroker.config.address import Address
from tinybroker.config.broker import BrokerConfig
from tinybroker.config.description import Resource
from tinybroker.controller import operations
from tinybroker.controller.activation import ControllerState
from tinybroker.controller.brokers import registration
from tinybroker.controller.operation import ControllerResult, ReplicaLogEnd
from tinybroker.controller.partitions.alter_partition import alter_partition
from tinybroker.controller.partitions.placement import ReplicaPlacer, new_topic
from tinybroker.controller.partitions.replica_balancer import plan_moves
from tinybroker.controller.raft.discovery import ClusterName
from tinybroker.controller.raft.driver import Quorum
from tinybroker.controller.raft.election import Election, RaftTimeouts
from tinybroker.controller.raft.events import FetchReply, Notice, PeerEpoch, Proposal, VoteReply
from tinybroker.controller.raft.log_state import Snapshot
from tinybroker.controller.raft.member_set import MemberSet, QuorumMember
from tinybroker.controller.raft.metadata_log import MetadataLog, SnapshotFiles
from tinybroker.controller.raft.raft import Raft
from tinybroker.metadata import records
from tinybroker.metadata.cache import MetadataCache
from tinybroker.metadata.image import MetadataImage
from tinybroker.ports import Ports
from tinybroker.ports.tasks import Tasks
from tinybroker.rpc.channel import Dialer
from tinybroker_protocol import messages
from tinybroker_protocol.messages import alter_partition_request as alter
from tinybroker_protocol.messages.register_node_request import RegisterNodeRequest

TIMEOUTS = RaftTimeouts(fetch_ms=1000, election_ms=500, retry_ms=20, request_ms=2000)
DIRECTORY = "/data/metadata"
_PATIENCE_S = 60


def member(node_id, disk=0):
    return QuorumMember(node_id, bytes([node_id, disk] * 8), Address(f"node{node_id}", 9092))


def directory(node):
    return node.to_bytes(16, "big")


class ControllerRig:
    """A controller whose requests, and Raft nodes whose messages, a test delivers by hand.

    Brokers 1 to `nodes` are registered, and `batches` has what the controller has written.
    `voters` adds Raft nodes; a rig that has any is used in a `with`.
    """

    def __init__(self, nodes=3, settings=None, racks=None, *, seed=0):
        self.random = Random(seed)
        self.timeline = ManualTimeline()
        self.raft_nodes = []
        self.crashes = []
        self.config = BrokerConfig.parse(settings or {})
        self.state = ControllerState(1, MetadataImage(), self.config, self.random, self)
        self.image = self.state.image
        self.batches = []
        self.connected = set()
        for node in range(1, nodes + 1):
            self.register(node, rack=racks[node - 1] if racks else None)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for node in self.raft_nodes:
            node.tasks.cancel_all()
            self.wait(node.tasks.join())
        self._loop.close()
        assert not self.crashes

    @cached_property
    def _loop(self):
        return asyncio.new_event_loop()

    def wait(self, coroutine):
        return self._loop.run_until_complete(asyncio.wait_for(coroutine, _PATIENCE_S))

    # The quorum

    @property
    def now(self):
        return self.timeline.now_ms

    def pass_time(self, duration_ms):
        """No timer fires: a test says when a node gets its tick."""
        self.timeline.now_ms += max(duration_ms, 0)

    def voters(self, count):
        members = tuple(member(node_id) for node_id in range(1, count + 1))
        member_set = MemberSet(members, members, count + 1)
        self.raft_nodes += [RaftNode(self, each, member_set) for each in members]
        return self.raft_nodes[-count:]

    def led_voters(self, count):
        """Voters that all follow the first, and have committed its epoch's first record."""
        leader, *followers = nodes = self.voters(count)
        assert leader.campaign(*followers)
        self.replicate(leader, *followers)
        return nodes

    def empty(self, me):
        self.raft_nodes.append(RaftNode(self, me, None))
        return self.raft_nodes[-1]

    def replicate(self, leader, *followers):
        """Fetch until none of the followers has anything to learn."""
        leader.flush()
        for _ in range(200):
            for follower in followers:
                follower.fetch(leader)
            if not any(leader.raft.can_answer(each.send_fetch(leader)[0]) for each in followers):
                return
        raise AssertionError("the followers never caught up")

    def new_cache(self, settings=None):
        """Node 1's copy of the metadata, which has applied nothing."""

        async def build():
            return MetadataCache(1, BrokerConfig.parse(settings or {}), FakeClock(self.timeline))

        return asyncio.run(build())

    # What the controller asks of the nodes

    def directory_of(self, node_id):
        return directory(node_id) if node_id < 100 else None

    def is_connected(self, node_id):
        return node_id in self.connected

    def check_removal(self, node_id):
        pass

    # The controller's decisions

    def context(self, version=0):
        return self.state.context(version)

    def write(self, batch, revisit=()):
        stored = [records.encode(record) for record in batch]
        following, _ = self.state.accept([records.decode(value) for value in stored], revisit)
        stored += map(records.encode, following)
        if stored:
            self.batches.append(stored)
            self.image.offset += len(stored)

    def run(self, operation, request, version=None):
        version = request.MAX_VERSION if version is None else version
        result = operation(self.context(version), request)
        if isinstance(result, ControllerResult):
            self.records = result.records
            self.write(self.records)
            return result.response
        self.records = []
        try:
            while True:
                self.write(batch := next(result))
                self.records += batch
        except StopIteration as stop:
            return stop.value

    def call(self, request, version=None):
        """Run a request by its API key. `records` is left with those that its operation made."""
        return self.run(operations.find(request.API_KEY).operate, request, version)

    def registration(self, node, **fields):
        """By default that of a process which was killed, on a machine that kept running."""
        previous = self.image.brokers.get(node)
        defaults = {
            "broker_id": node,
            "host": "127.0.0.1",
            "port": 9000 + node,
            "incarnation_id": self.random.randbytes(16),
            "directory_ids": list(previous.directory_ids) if previous else [directory(node)],
            "boot_id": previous.boot_id if previous else "first boot",
            "member_id": directory(node),
            "previous_epoch": -1,
            "whole": True,
        }
        return RegisterNodeRequest(**defaults | fields)

    def register(self, node, **fields):
        return self.run(registration.register, self.registration(node, **fields)).broker_epoch

    def return_cleanly(self, node):
        self.register(node, previous_epoch=self.image.brokers[node].epoch, boot_id="rebooted")

    def return_from_power_loss(self, node):
        self.register(node, boot_id=f"boot {self.image.offset}")

    def fence(self, *nodes):
        self.write(registration.set_fenced(self.image, nodes, True))

    def unfence(self, *nodes):
        self.write(registration.set_fenced(self.image, nodes, False))

    def create(self, name="t", assignments=None, *, partitions=1, factor=3, config=None, **options):
        assignments = assignments or ReplicaPlacer(self.image).place(partitions, factor)
        self.write(new_topic(self.context(), name, assignments, config or {}, **options)[1])

    def configure(self, name, value, topic="t"):
        """A topic of None is the whole cluster."""
        kind = Resource.BROKER if topic is None else Resource.TOPIC
        record = messages.ConfigRecord(
            resource_type=kind, resource_name=topic or "", name=name, value=value
        )
        self.write([record])

    def partition(self, name="t", index=0):
        return self.image.topics[name].partitions[index]

    def isr_request(self, isr, name="t", index=0):
        state, brokers = self.partition(name, index), self.image.brokers
        change = alter.PartitionData(
            partition_index=index,
            leader_epoch=state.leader_epoch,
            partition_epoch=state.partition_epoch,
            new_isr_with_epochs=[
                alter.BrokerState(broker_id=node, broker_epoch=brokers[node].epoch) for node in isr
            ],
        )
        return alter.AlterPartitionRequest(
            broker_id=state.leader,
            broker_epoch=brokers[state.leader].epoch,
            topics=[alter.TopicData(topic_id=self.image.topics[name].id, partitions=[change])],
        )

    def set_isr(self, isr, name="t", index=0):
        response = self.run(alter_partition, self.isr_request(isr, name, index))
        assert response.topics[0].partitions[0].error_code == 0

    def catch_up(self):
        """Every live replica joins its ISR."""
        for topic, index, state in list(self.image.partitions()):
            live = [n for n in state.replicas if self.image.is_live(n) and n not in state.offline]
            if state.isr and set(live) != set(state.isr):
                self.set_isr(live, topic.name, index)

    def report(self, positions, name="t", index=0, *, high_watermarks=None):
        """Nodes say where their logs end: `{node: (last epoch, end offset, *history)}`."""
        key, state = (self.image.topics[name].id, index), self.partition(name, index)
        for node, (last_epoch, end_offset, *history) in positions.items():
            epochs = self.image.brokers[node].epoch, state.leader_epoch
            self.state.leaderless[key][node] = ReplicaLogEnd(
                last_epoch, end_offset, *epochs, history, (high_watermarks or {}).get(node, 0)
            )
        self.write([], [key])

    def plan_moves(self, lost=()):
        """One round of maintenance. Returns how many replicas it began to copy."""
        before = sum(len(state.adding) for _, _, state in self.image.partitions())
        self.write(plan_moves(self.context(), lost, ()))
        return sum(len(state.adding) for _, _, state in self.image.partitions()) - before


class RaftNode:
    """A state machine with its disk. `step` does for it what the driver does, but for sending."""

    def __init__(self, rig, me, member_set):
        self.rig, self.me, self.key = rig, me, me.key
        self.disk = MemoryDisk()
        self.disk.make_dirs(DIRECTORY)
        self.disk.sync_dir("/")
        self.disk.sync_dir("/data")
        if member_set is not None:
            SnapshotFiles(self.disk, DIRECTORY).write(Snapshot(0, 0, member_set, []))
        rig.wait(self._boot())

    def __repr__(self):
        return f"node {self.me.node_id}"

    async def _boot(self):
        rig, clock = self.rig, FakeClock(self.rig.timeline)
        self.tasks = Tasks(clock, rig.crashes.append)
        self.ports = Ports(clock, self.disk, None, InlineWorkers(), rig.random)
        self.log = MetadataLog(self.ports, self.tasks, DIRECTORY)
        self.state = self.log.state
        self.election = Election(self.key, self.state, TIMEOUTS, rig.random, rig.now)
        self.raft = Raft(self.election, self.state)

    def restart(self, *, power_loss=False):
        self.tasks.cancel_all()
        self.disk.power_loss(self.rig.random) if power_loss else self.disk.kill()
        self.rig.wait(self._boot())

    @asynccontextmanager
    async def driven(self, machine):
        """Run a sole voter under the real driver until it leads, and kill it afterwards.

        `machine` is its state machine and its listener.
        """
        ports, tasks, config = self.ports, self.tasks, lambda: self.rig.config
        name, dialer = ClusterName("test", b"f" * 16), Dialer(ports, tasks)
        quorum = Quorum(name, self.me, self.log, machine, config, ports, tasks, dialer)
        quorum.watch(machine)
        quorum.start()
        await quorum.changed.until(lambda: quorum.is_leader)
        yield quorum
        tasks.cancel_all()
        await tasks.join()
        self.disk.kill()
        await self._boot()

    @property
    def leads(self):
        return self.election.leader_state is not None

    def decide(self, event):
        """Take a step, and carry out none of it."""
        return self.raft.step(self.rig.now, event)

    def persist(self, ready):
        try:
            if ready.waits_for_the_disk:
                self.rig.wait(self.log.persist(ready))
            else:
                self.log.append(ready.write)
        finally:
            self.decide(Notice.PERSISTED)
        return ready

    def step(self, event):
        return self.persist(self.decide(event))

    def flush(self):
        self.rig.wait(self.log.flush())
        self.step(Notice.PERSISTED)

    def write(self, *values):
        self.step(Proposal(values))
        self.flush()

    def values(self, end_offset=None):
        """All values up to an offset, by default the log's end, with those of the snapshot."""
        snapshot = self.log.snapshots.newest()
        start, values = (snapshot.end_offset, snapshot.values) if snapshot else (0, [])
        end_offset = self.state.end_offset if end_offset is None else end_offset
        batches = self.log.batches(start, end_offset)
        return values + [value for batch, _ in batches for value in batch]

    def committed(self):
        return self.values(self.state.commit_offset)

    def take_snapshot(self):
        offset = self.state.commit_offset
        _, epoch, member_set = self.state.entry_at(offset)
        self.log.snapshots.write(Snapshot(offset, epoch, member_set, self.committed()))
        self.rig.wait(self.log.adopt_snapshot(offset))

    def tick(self):
        """The requests that this node sends if its deadline has come."""
        return list(self.step(Notice.TICK).requests)

    def time_out(self):
        """Let this node's deadline come, and return the requests that it sends."""
        self.rig.pass_time(self.election.deadline_ms - self.rig.now)
        return self.tick()

    def deliver(self, requests, *voters):
        """Hand the requests to these voters only, and return the requests that follow."""
        following = []
        for key, request in requests:
            for voter in voters:
                if voter.key == key:
                    response = voter.step(request).response
                    following += self.step(VoteReply(key, request, response)).requests
        return following

    def campaign(self, *voters):
        """Stand for election among voters that have lost their leader, and say if it was won."""
        if self.leads:
            self.step(Notice.RESIGN)
        for voter in voters:
            voter.step(Notice.RESIGN) if voter.leads else voter.lose_leader()
        for _ in range(2):  # the first round may only tell of a newer epoch
            if not self.leads:
                self.deliver(self.deliver(self.time_out(), *voters), *voters)
        return self.leads

    def lose_leader(self):
        if self.election.leader is not None:
            self.step(Notice.LEADER_REFUSED)

    def serve_fetch(self, request):
        self.step(request)
        response = self.raft.answer_fetch(request)
        self.rig.wait(self.log.attach_data(response, request.end_offset))
        return response

    def send_fetch(self, leader):
        """Return a fetch that the leader has seen, with its answer, which is not delivered."""
        self.step(PeerEpoch(leader.election.epoch, leader.key))
        if not self.raft.may_fetch():
            self.flush()
        request = self.raft.next_fetch()
        return FetchReply(request, leader.serve_fetch(request))

    def fetch(self, leader):
        reply = self.send_fetch(leader)
        self.step(reply)
        return reply.response
