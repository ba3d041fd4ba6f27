"""One replicated log with nothing around it: no controller, handlers, groups or sockets.

The test plays the controller, by giving each replica its role.
"""

import asyncio
from random import Random
from types import SimpleNamespace

from tests.support.memory_disk import MemoryDisk
from tinybroker.config.broker import BrokerConfig
from tinybroker.config.topic import TopicConfig
from tinybroker.metadata.image import PartitionState
from tinybroker.ports import Ports
from tinybroker.ports.clock import Clock
from tinybroker.ports.tasks import Tasks
from tinybroker.ports.workers import ThreadWorkers
from tinybroker.replication.context import Context
from tinybroker.replication.fetcher import Fetcher
from tinybroker.replication.follower import Follower
from tinybroker.replication.leader import Leader
from tinybroker.replication.long_poll import LongPoll, serve_fetch
from tinybroker.replication.sessions import Sessions
from tinybroker.storage.store import LogStore
from tinybroker_protocol import records
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.fetch_request import (
    FetchPartition,
    FetchRequest,
    FetchTopic,
    ReplicaState,
)

TOPIC_ID = b"bare-log-topicid"
VERSION = 17


def state(leader=1, isr=(1, 2, 3), *, epoch=0, partition_epoch=0, min_isr=2):
    return PartitionState((1, 2, 3), isr, leader, epoch, partition_epoch, min_isr=min_isr)


class Replica:
    def __init__(self, node_id, settings=None, topic_settings=None):
        self.config = BrokerConfig.parse({"replica.fetch.wait.max.ms": 20, **(settings or {})})
        self.disk = MemoryDisk()
        ports = Ports(Clock(), self.disk, None, ThreadWorkers(), Random(node_id))
        self.errors = []
        self.tasks = Tasks(ports.clock, self.errors.append)
        self.proposed = []
        self.context = Context(
            node_id,
            1,
            ports.clock,
            self.tasks,
            lambda: self.config,
            lambda _: 1,
            self.proposed.append,
        )
        self._ports = ports
        self._open(
            TopicConfig.resolve(self.config, {"retention.ms": "-1", **(topic_settings or {})})
        )
        self.sessions = Sessions(ports, lambda: self.config, self._find, lambda node: node > 0)
        self.leader = self._fetcher = None
        self._workers = ports.workers

    def lead(self, state):
        self.stand_down()
        self.leader = Leader(self.context, self.log, state)
        self.sessions.metadata_changed()
        return self.leader

    def follow(self, other):
        self.stand_down()
        self._fetcher = Fetcher(self.context, _Channel(other))
        leader_id, epoch = other.context.node_id, other.leader.leader_epoch
        self._fetcher.add((TOPIC_ID, 0), Follower(self.log, leader_id, epoch))

    def stand_down(self):
        if self.leader:
            self.leader.resign()
        if self._fetcher:
            self._fetcher.close()
        self.leader = self._fetcher = None

    def kill_and_restart(self):
        self.stand_down()
        self.store.abort()
        self._open(self.log.config)

    def append(self, *values, acks_all=True, **producer):
        """Append one batch, and return its end offset."""
        batch = records.build_batch([records.Record(None, v, 1) for v in values], **producer)
        valid = records.validate_batch(batch, self.leader.rules, 1)
        return self.leader.append(valid, acks_all=acks_all)[1]

    def serve(self, request):
        session = self.sessions.open(request, VERSION)
        outlet = SimpleNamespace(defer=self.tasks.soon, fetch_room=lambda: 1 << 20)
        return serve_fetch(session, request, outlet, self.tasks, lambda response: response)

    def fetch(self, offset, *, by=-1, **position):
        """One partition's answer to a fetch that does not wait."""
        position = {"current_leader_epoch": self.leader.leader_epoch, **position}
        return (
            self.serve(fetch_request(offset, by=by, position=position)).responses[0].partitions[0]
        )

    def content(self):
        return self.log.read(self.log.log_start_offset, 1 << 30)

    def values(self):
        return [record.value for record in records.iter_records(self.content())]

    def close(self):
        self.tasks.cancel_all()
        self._workers.close()
        assert not self.errors

    def _open(self, topic_config):
        self.store = LogStore(self._ports, self.tasks, lambda: self.config)
        self.store.open()
        self.log = self.store.get_or_create("bare", TOPIC_ID, 0, topic_config, new=True)

    def _find(self, topic, index, leader_epoch):
        if self.leader is None:
            raise KafkaError(ErrorCode.NOT_LEADER_OR_FOLLOWER)
        if leader_epoch not in (-1, self.leader.leader_epoch):
            raise KafkaError(ErrorCode.FENCED_LEADER_EPOCH)
        return self.leader


def fetch_request(offset, *, by=-1, position=None, **fields):
    """With no `offset`, a request that names no partition."""
    partition = FetchPartition(fetch_offset=offset, partition_max_bytes=1 << 20, **(position or {}))
    return FetchRequest(
        replica_state=ReplicaState(replica_id=by, replica_epoch=1),
        topics=[] if offset is None else [FetchTopic(topic_id=TOPIC_ID, partitions=[partition])],
        **{"min_bytes": 1, **fields},
    )


class _Channel:
    def __init__(self, replica):
        self._replica = replica

    async def call(self, request, timeout_ms, version):
        await asyncio.sleep(0)
        if not isinstance(request, FetchRequest):
            return None
        answer = self._replica.serve(request)
        return await asyncio.shield(answer.response) if isinstance(answer, LongPoll) else answer

    def close(self):
        pass


def with_replicas(test=None, **options):
    """Run an async test on a loop of its own, with replicas 1, 2 and 3 as its arguments."""
    if test is None:
        return lambda test: with_replicas(test, **options)

    async def main():
        replicas = [Replica(node_id, **options) for node_id in (1, 2, 3)]
        try:
            await test(*replicas)
        finally:
            for replica in replicas:
                replica.close()

    return lambda: asyncio.run(main())
