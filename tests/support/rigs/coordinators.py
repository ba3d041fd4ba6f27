"""One coordinator of any kind, on a log, a clock and a loop that the test moves by hand."""

import asyncio
import re
from importlib import import_module
from random import Random
from types import SimpleNamespace

from tests.support import groups
from tests.support.clock import FakeClock
from tests.support.workers import InlineWorkers
from tinybroker.config.broker import BrokerConfig
from tinybroker.config.description import Resource
from tinybroker.coordinators.groups.coordinator import GroupCoordinator
from tinybroker.coordinators.runtime.runtime import CoordinatorHost
from tinybroker.coordinators.transactions.state import KIP_890
from tinybroker.metadata.cache import MetadataCache
from tinybroker.metadata.delta import MetadataDelta
from tinybroker.metadata.image import PartitionState
from tinybroker.metadata.records import encode
from tinybroker.metadata.replay import replay
from tinybroker.ports import Ports
from tinybroker.ports.tasks import Tasks
from tinybroker.rpc.channel import Dialer
from tinybroker.server.apis.dispatch import Route
from tinybroker.server.apis.table import BY_KEY, FAMILY_OF
from tinybroker_protocol import records
from tinybroker_protocol.api_keys import ApiKey
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import ConfigRecord, RemoveTopicRecord, TopicRecord
from tinybroker_protocol.messages.allocate_producer_ids_response import AllocateProducerIdsResponse
from tinybroker_protocol.messages.consumer_group_describe_request import (
    ConsumerGroupDescribeRequest,
)
from tinybroker_protocol.messages.describe_groups_request import DescribeGroupsRequest
from tinybroker_protocol.messages.list_groups_request import ListGroupsRequest
from tinybroker_protocol.messages.write_txn_markers_response import (
    WritableTxnMarkerPartitionResult,
    WritableTxnMarkerResult,
    WritableTxnMarkerTopicResult,
)

GROUP = "app"
DAY_MS = 86_400_000
_TURNS = 30


class MemoryLog:
    """A `LeaderLog`. It commits at once unless `stalled`, and refuses writes with `refusal`."""

    def __init__(self, index=0):
        self.partition = index
        self.leader_epoch = 0
        self.log_start_offset = self.log_end_offset = self.high_watermark = self.flushed_offset = 0
        self.stalled = False
        self.refusal = None
        self.batches = []
        self._waiters = []

    def read(self, offset, max_bytes):
        return next((b for b in self.batches if records.read_header(b).next_offset > offset), b"")

    def producer(self, producer_id):
        return None

    def write(self, batch, *, transaction_version=0):
        if self.refusal:
            raise KafkaError(self.refusal)
        self.batches.append(records.place_batch(batch, self.log_end_offset, self.leader_epoch))
        self.log_end_offset = records.read_header(self.batches[-1]).next_offset
        if not self.stalled:
            self.commit()
        return self.log_end_offset

    def committed(self, end_offset, timeout_ms):
        future = asyncio.get_running_loop().create_future()
        if end_offset <= self.high_watermark:
            future.set_result(None)
        else:
            self._waiters.append(future)
        return future

    async def flush(self):
        self.flushed_offset = self.log_end_offset

    def commit(self):
        self.high_watermark = self.log_end_offset
        while self._waiters:
            self._waiters.pop(0).set_result(None)

    def fail_waiters(self, code):
        while self._waiters:
            self._waiters.pop(0).set_exception(KafkaError(code))

    def change_leader(self):
        """Start the next epoch, as a replica that has only what was committed."""
        self.fail_waiters(ErrorCode.NOT_LEADER_OR_FOLLOWER)
        self.leader_epoch += 1
        self.log_end_offset = self.high_watermark
        self.batches = [
            b for b in self.batches if records.read_header(b).base_offset < self.high_watermark
        ]
        self.stalled, self.refusal = False, None

    def compact(self):
        """Keep the last record of each key outside transactions, unless that is a tombstone."""
        plain = [b for b in self.batches if not records.read_header(b).is_transactional]
        last = {record.key: record for b in plain for record in records.read_records(b)}

        def kept(batch):
            return [r for r in records.read_records(batch) if last[r.key] == r and r.value]

        self.batches = [
            records.rebuild_batch(b, kept(b)) if b in plain else b for b in self.batches
        ]


class CoordinatorRig:
    """A coordinator with one partition. The loop runs, and time passes, only when the test says."""

    def __init__(self, settings=None, kind=GroupCoordinator):
        settings = {"offsets.retention.check.interval.ms": DAY_MS, **(settings or {})}
        config = BrokerConfig.parse(settings)
        self.log = MemoryLog()
        self.markers = []  # (partition, commit, producer's epoch, coordinator's epoch)
        self.refusals = {}  # of markers, by partition
        self._last_id = 0
        self._loop = asyncio.new_event_loop()
        self._crashes = []
        self._loop.run_until_complete(self._build(kind, config))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.tasks.cancel_all()
        self._loop.run_until_complete(self.tasks.join())
        self._loop.close()

    def add_topic(self, name, partitions=1):
        """Create a topic, or change its number of partitions."""
        image = self.metadata.image
        if name not in image.topics:
            replay(
                image,
                [TopicRecord(name=name, topic_id=self.ports.random.randbytes(16))],
                MetadataDelta(),
            )
        topic = image.topics[name]
        topic.partitions = [PartitionState((1,), (1,), 1)] * partitions
        image.offset += 1
        return topic

    def delete_topic(self, topic):
        record = encode(RemoveTopicRecord(topic_id=topic.id))
        self.metadata.apply([record], self.metadata.image.offset + 1)

    def begin(self, coroutine):
        """Run a coroutine as far as it gets, and return its task."""
        task = self._loop.create_task(coroutine)
        self.run_ready()
        return task

    def finish(self, coroutine):
        return self.begin(coroutine).result()

    def run_ready(self):
        async def turns():
            for _ in range(_TURNS):
                await asyncio.sleep(0)

        self._loop.run_until_complete(turns())
        if self._crashes:
            raise self._crashes[0]

    def advance(self, ms):
        def run(callback):
            self._loop.call_soon(callback)
            self.run_ready()

        self.ports.clock.advance(ms, run)

    def fail_over(self, *, compact=False, wait=True):
        """Elect the coordinator anew. With `wait`, it has loaded its log on return."""
        self.runtime.resigned(0)
        self.log.change_leader()
        if compact:
            self.log.compact()
        self.runtime.elected(self.log)
        if wait:
            while not self.runtime.loaded_shards():
                self.run_ready()
            self.run_ready()

    def replace(self, target=None):
        """Replace the shard's state, by default with an empty one. Returns the task."""
        return self.begin(self.runtime.replace({} if target is None else {0: target}))

    def configure(self, settings):
        """Change dynamic settings of the broker."""
        changes = [
            ConfigRecord(resource_type=Resource.BROKER, resource_name="", name=name, value=value)
            for name, value in settings.items()
        ]
        self.metadata.apply([encode(each) for each in changes], self.metadata.image.offset + 1)

    # The group coordinator, through its handlers

    def send(self, request):
        """The task that gives the response, which may not be done yet."""
        return self.begin(self._serve(request))

    def call(self, request):
        return self.send(request).result()

    def error(self, request):
        return ErrorCode(self.call(request).error_code)

    def join(self, protocols=None, **fields):
        """A new classic member's JoinGroup, as a task."""
        member_id = ""
        if "group_instance_id" not in fields:
            member_id = self.call(groups.join_request(GROUP, "", protocols, **fields)).member_id
        return self.send(groups.join_request(GROUP, member_id, protocols, **fields))

    def stable(self, count=1, protocols=None, **fields):
        """The JoinGroup responses of a stable classic group, the leader first."""
        members = []
        for _ in range(count):
            newcomer = self.join(protocols, **fields)
            joins = [
                self.send(groups.join_request(GROUP, member.member_id, protocols, **fields))
                for member in members
            ]
            members = [task.result() for task in (*joins, newcomer)]
            shares = {member.member_id: member.member_id.encode() for member in members}
            for member in members:
                self.call(groups.sync_request(GROUP, member, shares))
        return members

    def classic(self):
        return self.call(DescribeGroupsRequest(groups=[GROUP])).groups[0]

    def modern(self):
        return self.call(ConsumerGroupDescribeRequest(group_ids=[GROUP])).groups[0]

    def listed(self):
        return {g.group_id: g.group_state for g in self.call(ListGroupsRequest()).groups}

    def commit(self, topic, offsets, *member, **fields):
        response = self.call(groups.commit_request(GROUP, topic, offsets, *member, **fields))
        return ErrorCode(response.topics[0].partitions[0].error_code)

    def offsets(self):
        """All committed offsets, by topic and partition."""
        topics = self.call(groups.fetch_offsets_request(GROUP)).groups[0].topics
        names = {topic.id: name for name, topic in self.metadata.image.topics.items()}
        return {
            (names[t.topic_id], p.partition_index): p.committed_offset
            for t in topics
            for p in t.partitions
        }

    # The transaction coordinator. Its partitions are those of "orders", which this node leads.

    def initialise(self, name="app", timeout_ms=60_000, claimed=None):
        return self.finish(self.coordinator.initialise(name, timeout_ms, claimed))

    def open_transaction(self, name="app", partitions=(0, 1), timeout_ms=60_000):
        producer = self.initialise(name, timeout_ms)
        self.finish(self.coordinator.add(name, producer, [("orders", n) for n in partitions]))
        return producer

    def end_transaction(self, producer, *, commit=True, version=KIP_890):
        return self.begin(self.coordinator.end("app", producer, commit, version))

    def verify(self, producer, *, add):
        return self.begin(self.coordinator.verify("app", *producer, "orders", 0, add=add))

    def statuses(self):
        listed = self.finish(self.coordinator.list_all())
        return {name: each.status for name, each in listed.items()}

    async def _build(self, kind, config):
        clock = FakeClock()
        clock.precise_s = lambda: clock.timeline.now_ms / 1000  # so that no work runs out of time
        self.ports = Ports(clock, None, None, InlineWorkers(), Random(0))
        self.tasks = Tasks(clock, self._crashes.append)
        self.metadata = MetadataCache(1, config, clock)
        self.add_topic(kind.TOPIC.name)
        dialer = Dialer(self.ports, self.tasks)
        self.host = CoordinatorHost(
            self.ports, self.tasks, self.metadata, dialer, self._allocate_id, self._write_marker
        )
        self.coordinator = kind(self.host)
        self.runtime = self.coordinator.runtime
        self.runtime.elected(self.log)
        self.runtime.start()
        self.parts = SimpleNamespace(
            clock=clock,
            metadata=self.metadata,
            groups=self.coordinator,
        )

    async def _allocate_id(self, request, timeout_ms):
        self._last_id += 1
        return AllocateProducerIdsResponse(producer_id_start=self._last_id, producer_id_len=1)

    async def _write_marker(self, marker):
        (topic,) = marker.topics
        result = WritableTxnMarkerTopicResult(name=topic.name)
        for index in topic.partition_indexes:
            if not (code := self.refusals.get(index, ErrorCode.NONE)):
                epochs = marker.producer_epoch, marker.coordinator_epoch
                self.markers.append((index, marker.transaction_result, *epochs))
            answer = WritableTxnMarkerPartitionResult(partition_index=index, error_code=code)
            result.partitions.append(answer)
        return WritableTxnMarkerResult(topics=[result])

    async def _serve(self, request):
        name = re.sub("(?<!^)(?=[A-Z])", "_", type(request).__name__.removesuffix("Request"))
        api = BY_KEY[ApiKey[name.upper()]]
        handler = import_module(f"tinybroker.server.apis.{FAMILY_OF[api.key]}.{api.name}")
        call = SimpleNamespace(
            version=request.MAX_VERSION,
            client_id="c",
            client_host="h",
            connection=SimpleNamespace(session=None),
        )
        try:
            return await self.tasks.slices.run(handler.handle(self.parts, call, request))
        except KafkaError as error:
            return Route(api, None).refuse(request, call.version, error)


class Consumer:
    """A member of the consumer protocol that does as it is told, one heartbeat at a time."""

    def __init__(self, rig, member_id, topics=None, **fields):
        self.id = member_id
        self.epoch = 0
        self.owned = {}
        self._rig = rig
        self._fields = {"subscribed_topic_names": topics, **fields}

    def beat(self, **changes):
        self._fields |= changes
        fields = {"rebalance_timeout_ms": groups.REBALANCE_TIMEOUT_MS, **self._fields}
        request = groups.consumer_heartbeat_request(
            GROUP, self.id, self.epoch, self.owned, **fields
        )
        response = self._rig.call(request)
        if response.error_code in (ErrorCode.UNKNOWN_MEMBER_ID, ErrorCode.FENCED_MEMBER_EPOCH):
            self.epoch, self.owned = 0, {}
        elif not response.error_code:
            self.epoch, self.owned = response.member_epoch, groups.assigned_in(response)
        return ErrorCode(response.error_code)

    def leave(self, epoch=-1):
        self.owned = {}
        instance_id = self._fields.get("instance_id")
        request = groups.consumer_heartbeat_request(GROUP, self.id, epoch, instance_id=instance_id)
        return self._rig.error(request)

    @property
    def partitions(self):
        return {(topic_id, n) for topic_id, indexes in self.owned.items() for n in indexes}


def converge(*consumers):
    for _ in range(4):
        for consumer in consumers:
            consumer.beat()
