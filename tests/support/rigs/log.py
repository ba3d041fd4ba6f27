"""The rig of the log layer: no controller, coordinators, handlers or sockets.

`LogRig` is one node's logs, on a disk in memory and the fake clock, with workers that run in place.
`Replica` makes one of its logs a leader or a follower, and the test plays the controller.
"""

import asyncio
import contextlib
import functools
import inspect
from random import Random
from types import SimpleNamespace

import pytest

from tests.support.clock import START_MS, FakeClock
from tests.support.memory_disk import MemoryDisk
from tinybroker.config.broker import BrokerConfig
from tinybroker.config.topic import TopicConfig
from tinybroker.log.fetch.delayed_fetch import DelayedFetch, serve_fetch
from tinybroker.log.fetch.fetch_session_cache import FetchSessionCache
from tinybroker.log.replication.context import ReplicaContext
from tinybroker.log.replication.follower_partition import FollowerPartition
from tinybroker.log.replication.leader_partition import LeaderPartition
from tinybroker.log.replication.replica_fetcher import ReplicaFetcher
from tinybroker.log.storage.log_manager import LogManager
from tinybroker.metadata.image import PartitionState
from tinybroker.ports import Ports
from tinybroker.ports.tasks import Tasks
from tinybroker_protocol import records
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.fetch_request import (
    FetchPartition,
    FetchRequest,
    FetchTopic,
    ReplicaState,
)

NOW = START_MS
HOUR = 3_600_000
DAY = 24 * HOUR
TOPIC_ID = b"the-first-topic!"
FETCH_VERSION = 17
_TURNS_PER_MS = 20
_LONGEST_TEST_MS = 20_000


class Killed(Exception):
    """The process that was using the disk is dead."""


class _Workers:
    """Lets the loop run before and after each piece of work, as a thread would."""

    def __init__(self):
        self.before_work = None

    async def run(self, work):
        await asyncio.sleep(0)
        if self.before_work:
            self.before_work()
        result = work()
        await asyncio.sleep(0)
        return result

    def close(self):
        pass


class LogRig:
    def __init__(self, settings=None, *, disk=None, seed=0, clock=None):
        self.clock = clock or FakeClock()
        self.disk = disk or MemoryDisk(self.clock.wall_ms, windows=True, ignores_case=True)
        self.random = Random(seed)
        self.workers = _Workers()
        self.ports = Ports(self.clock, self.disk, None, self.workers, self.random)
        self.settings = {"log.dirs": "/data", **(settings or {})}
        self.crashes = []
        self.tasks = Tasks(self.ports.clock, self.crashes.append)
        self.store = None

    def open(self, **options):
        config = self.config = BrokerConfig.parse(self.settings)
        self.tasks = Tasks(self.ports.clock, self.crashes.append)
        self.store = LogManager(self.ports, self.tasks, lambda: config, **options)
        self.store.open()
        return self.store

    def log(self, settings=None, *, topic="orders", topic_id=TOPIC_ID, index=0):
        if self.store is None:
            self.open()
        overrides = {name: str(value) for name, value in (settings or {}).items()}
        config = TopicConfig.resolve(self.config, overrides)
        return _alone(self.store.get_or_create(topic, topic_id, index, config))

    async def stop(self, broker_epoch=7):
        await self.store.close(broker_epoch)
        await self.kill()

    async def kill(self):
        self.tasks.cancel_all()
        await self.tasks.join()
        if self.store is not None:
            self.store.abort()
        self.store = None

    async def power_off(self):
        await self.kill()
        self.disk.power_loss(self.random)

    async def restart(self, how, log):
        """Go down by `stop`, `kill` or `power_off`, and return the same partition's new log."""
        await getattr(self, how)()
        return _alone(self.open().get_or_create(log.topic, log.topic_id, log.partition, log.config))

    def die_after(self, changes):
        """Let the disk take so many more changes. All later ones raise `Killed`."""

        def count():
            nonlocal changes
            changes -= 1
            if changes < 0:
                raise Killed

        self.disk.before_change = count

    async def bury(self, how):
        """After `die_after`, end the dead process by `kill` or `power_off`."""
        await getattr(self, how)()
        self.disk.kill()
        self.disk.before_change = None
        self.crashes[:] = [crash for crash in self.crashes if not isinstance(crash, Killed)]

    def files(self, log, suffix):
        names = self.disk.list_dir(log.path)
        return [f"{log.path}/{name}" for name in names if name.endswith(suffix)]

    def read(self, path):
        with contextlib.closing(self.disk.open(path)) as file:
            return file.read(0, file.size())

    def write(self, path, content):
        with contextlib.closing(self.disk.open(path, create=True)) as file:
            file.truncate(0)
            file.write(0, [content])
            file.sync()

    def flip(self, path, position, bits=0x10):
        content = bytearray(self.read(path))
        content[position] ^= bits
        self.write(path, content)


def _alone(log):
    """Until it is given a role, a log has no other replica to keep tombstones for."""
    log.copied_offset = 2**62
    return log


def with_rig(test):
    """Run an async test on a loop of its own. Its first argument is a new `LogRig`."""

    async def main(**arguments):
        rig = LogRig(seed=arguments.get("seed", 0))
        await test(rig, **arguments)
        await rig.kill()
        assert rig.crashes == []

    @functools.wraps(test)
    def run(**arguments):
        asyncio.run(main(**arguments))

    run.__signature__ = inspect.Signature(list(inspect.signature(test).parameters.values())[1:])
    return run


def state(leader=1, isr=(1, 2, 3), *, epoch=0, partition_epoch=0, min_isr=2):
    return PartitionState((1, 2, 3), isr, leader, epoch, partition_epoch, min_isr=min_isr)


class Replica:
    """One partition's replica on a node of its own."""

    def __init__(self, node_id, clock, settings=None, topic_settings=None):
        settings = {"replica.fetch.wait.max.ms": 20, **(settings or {})}
        rig = self.rig = LogRig(settings, seed=node_id, clock=clock)
        self._topic_settings = {"retention.ms": -1, **(topic_settings or {})}
        self.log = rig.log(self._topic_settings)
        self.disk, self.tasks = rig.disk, rig.tasks
        self.context = ReplicaContext(node_id, 1, clock, rig.tasks, lambda: rig.config, lambda _: 1)
        self.sessions = FetchSessionCache(
            rig.ports, lambda: rig.config, self._find, self._find, lambda node: node > 0
        )
        self.proposed = []
        self.leader = self._fetcher = None

    def lead(self, state):
        self.stand_down()
        self.leader = LeaderPartition(self.context, self.log, state, self.proposed.append)
        self.sessions.metadata_changed()
        return self.leader

    def follow(self, other):
        self.stand_down()
        self._fetcher = ReplicaFetcher(self.context, _PoolOf(other), other.context.node_id)
        leader_id, epoch = other.context.node_id, other.leader.leader_epoch
        self.follower = FollowerPartition(
            self.log, leader_id, epoch, other.leader.isr.state.clean_since_epoch
        )
        self._fetcher.add((TOPIC_ID, 0), self.follower)

    def stand_down(self):
        if self.leader:
            self.leader.resign()
        if self._fetcher:
            self._fetcher.close()
        self.leader = self._fetcher = None

    def kill_and_restart(self):
        self.stand_down()
        self.rig.store.abort()
        self.rig.store = None
        self.log = self.rig.log(self._topic_settings)

    def append(self, *values, acks_all=True, **producer):
        """Append one batch, and return its end offset."""
        batch = records.build_batch([records.Record(None, v, 1) for v in values], **producer)
        valid = records.validate_batch(batch, self.leader.rules, 1)
        return self.leader.append_run([valid], acks_all=acks_all)[0][1]

    def serve(self, request):
        session = self.sessions.open(request, FETCH_VERSION)
        outlet = SimpleNamespace(
            defer=self.tasks.soon, fetch_room=lambda: 1 << 20, largest_batch=lambda: None
        )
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

    def _find(self, topic, index, leader_epoch):
        if self.leader is None:
            raise KafkaError(ErrorCode.NOT_LEADER_OR_FOLLOWER)
        if leader_epoch not in (-1, self.leader.leader_epoch):
            raise KafkaError(ErrorCode.FENCED_LEADER_EPOCH)
        return self.leader


class _PoolOf:
    """Stands for a follower's connection pool, and for its one channel to the leader."""

    def __init__(self, leader):
        self._leader = leader

    def channel(self, node):
        return self

    def disconnect(self, node):
        pass

    async def call(self, request, timeout_ms, version):
        await asyncio.sleep(0)
        if not isinstance(request, FetchRequest):
            return None
        answer = self._leader.serve(request)
        return await asyncio.shield(answer.response) if isinstance(answer, DelayedFetch) else answer


def fetch_request(offset, *, by=-1, position=None, **fields):
    """With no `offset`, a request that names no partition."""
    partition = FetchPartition(fetch_offset=offset, partition_max_bytes=1 << 20, **(position or {}))
    return FetchRequest(
        replica_state=ReplicaState(replica_id=by, replica_epoch=1),
        topics=[] if offset is None else [FetchTopic(topic_id=TOPIC_ID, partitions=[partition])],
        **{"min_bytes": 1, **fields},
    )


def with_replicas(test=None, **options):
    """Run an async test with replicas 1, 2 and 3 as its arguments. Time passes while it waits."""
    if test is None:
        return lambda test: with_replicas(test, **options)

    async def main():
        clock = FakeClock()
        replicas = [Replica(node_id, clock, **options) for node_id in (1, 2, 3)]
        running = asyncio.create_task(test(*replicas))
        while not running.done():
            assert clock.monotonic_ms() < _LONGEST_TEST_MS, f"stuck in {running.get_stack()}"
            for _ in range(_TURNS_PER_MS):
                await asyncio.sleep(0)
            clock.advance(1)
        for replica in replicas:
            replica.tasks.cancel_all()
            await replica.rig.kill()
            assert replica.rig.crashes == []
        await running

    return lambda: asyncio.run(main())


async def until(condition):
    """Wait for a condition, in a test that runs `with_replicas`."""
    while not condition():
        await asyncio.sleep(0)


@contextlib.contextmanager
def refused(code):
    with pytest.raises(Exception) as caught:
        yield caught
    assert getattr(caught.value, "code", caught.value) == code


def batch(*values, key=None, timestamp=NOW, **options):
    return records.build_batch([records.Record(key, v, timestamp) for v in values], **options)


def idempotent(producer_id, sequence, *values, epoch=0, **options):
    options = {"producer_epoch": epoch, "base_sequence": sequence, **options}
    return batch(*(values or [b"v"]), producer_id=producer_id, **options)


def transactional(producer_id, sequence, *values, **options):
    return idempotent(producer_id, sequence, *values, transactional=True, **options)


def end_transaction(log, producer_id, *, commit, epoch=0, coordinator_epoch=0, version=0):
    marker = records.build_marker(
        producer_id=producer_id,
        producer_epoch=epoch,
        committed=commit,
        coordinator_epoch=coordinator_epoch,
        timestamp=NOW,
    )
    leader_epoch = max(log.epoch_cache.latest, 0)
    return log.append(marker, leader_epoch, from_client=False, transaction_version=version)


def fill(log, count, *, size=100, epoch=0):
    """Append batches of one record each, whose value begins with its offset, and commit them."""
    for _ in range(count):
        log.append(batch((b"%d " % log.log_end_offset).ljust(size, b".")), epoch)
    log.high_watermark = log.log_end_offset


def content(log, max_bytes=1 << 20):
    """All the batches that a reader gets."""
    parts, offset = [], log.log_start_offset
    while offset < log.log_end_offset:
        data, offset = log.read_span(offset, max_bytes)
        assert data
        parts.append(data)
    return b"".join(parts)


def offsets(data):
    return [record.offset for record in records.iter_records(data)]


def committed(log):
    """The records that a `read_committed` consumer sees."""
    start, end = log.log_start_offset, log.last_stable_offset
    waiting = sorted(log.aborted_transactions(start, end), key=lambda abort: -abort[1])
    aborting, seen = set(), []
    for header, data in records.iter_batches(content(log)):
        while waiting and waiting[-1][1] <= header.last_offset:
            aborting.add(waiting.pop()[0])
        if header.is_control:
            marker = records.read_marker(data)
            if marker is not None and not marker.committed:
                aborting.discard(header.producer_id)
        elif not (header.is_transactional and header.producer_id in aborting):
            seen += [each for each in records.read_records(data) if start <= each.offset < end]
    return seen
