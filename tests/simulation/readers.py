"""Clients that read: consumers, askers of the latest offset, and a group's committed offset."""

from tests.simulation import events
from tests.simulation.client import OFFSETS, RETRIABLE, Client
from tests.simulation.ledger import entries
from tinybroker_protocol import records
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages import list_offsets_request as list_offsets
from tinybroker_protocol.messages import offset_commit_request as offset_commit
from tinybroker_protocol.messages.fetch_request import FetchPartition, FetchRequest, FetchTopic
from tinybroker_protocol.messages.offset_fetch_request import (
    OffsetFetchRequest,
    OffsetFetchRequestTopic,
)

_LATEST, _EARLIEST = -1, -2


class Consumer(Client):
    """`seen` is what it has given its application, and `skipped` what was deleted before that."""

    def __init__(self, world, name, partition, *, committed_only):
        super().__init__(world, name)
        self.partition = partition
        self.committed_only = committed_only
        self.position = 0
        self.seen = []
        self.skipped = []

    async def poll(self, *, wait_ms=0, max_bytes=1 << 20):
        node = await self.leader(self.partition)
        await self._act_on(node, await self.fetch(node, wait_ms, max_bytes))

    async def fetch(self, node, wait_ms=0, max_bytes=1 << 20, rack=""):
        """The partition's answer, or None."""
        topic, index = self.partition
        position = FetchPartition(
            partition=index,
            current_leader_epoch=self.leader_epoch(self.partition),
            fetch_offset=self.position,
            partition_max_bytes=max_bytes,
        )
        request = FetchRequest(
            max_wait_ms=wait_ms,
            min_bytes=1,
            isolation_level=int(self.committed_only),
            session_epoch=-1,
            rack_id=rack,
            topics=[FetchTopic(topic=topic, partitions=[position])],
        )
        response = await self.call(node, request, 12)
        return response and response.responses[0].partitions[0]

    async def _act_on(self, node, answer):
        if answer and answer.error_code == ErrorCode.OFFSET_OUT_OF_RANGE:
            await self._skip_to_start(node)
        elif not answer or answer.error_code:
            self.expect(answer and answer.error_code, *RETRIABLE)
            self.forget(self.partition)
        else:
            self._take(answer)

    def _take(self, answer):
        """Drop aborted records as Java's consumer does."""
        upcoming = sorted(
            (a.first_offset, a.producer_id) for a in answer.aborted_transactions or ()
        )
        aborting = set()
        for header, batch in records.iter_batches(answer.records):
            while upcoming and upcoming[0][0] <= header.last_offset:
                aborting.add(upcoming.pop(0)[1])
            if header.is_control:
                marker = records.read_marker(batch)
                if marker is not None and not marker.committed:
                    aborting.discard(header.producer_id)
            elif not (header.is_transactional and header.producer_id in aborting):
                self.seen += [each for each in entries(batch) if each.offset >= self.position]
            self.position = header.next_offset

    async def _skip_to_start(self, node):
        answer = await ask_offset(self, node, self.partition, _EARLIEST)
        if answer is None:
            return
        if answer.offset <= self.position:
            detail = f"{self.name} has read up to {self.position}, which {node} calls out of range"
            self.world.fail("lost record", detail)
        self.skipped.append(range(self.position, answer.offset))
        self.position = answer.offset


class RackConsumer(Consumer):
    """Reads where the leader sends it. It changes its rack often, and may stay with a follower
    long after that has left the ISR."""

    def __init__(self, world, name, partition, *, committed_only):
        super().__init__(world, name, partition, committed_only=committed_only)
        self._follower = None

    async def poll(self, *, wait_ms=0, max_bytes=1 << 20):
        leader, rack = await self.leader(self.partition), f"rack-{self.any_node().id}"
        if self._follower is None or self.random.random() < 0.2:
            self._follower = None
            answer = await self.fetch(leader, wait_ms, max_bytes, rack)
            if not answer or answer.preferred_read_replica < 0:
                return await self._act_on(leader, answer)
            self._follower = self.world.machine(answer.preferred_read_replica)
        answer = await self.fetch(self._follower, wait_ms, max_bytes, rack)
        if not answer or answer.error_code:  # only the leader says what is out of range
            self.expect(answer and answer.error_code, ErrorCode.OFFSET_OUT_OF_RANGE, *RETRIABLE)
            self._follower = None
            return self.forget(self.partition)
        self._take(answer)
        committed = min(
            answer.high_watermark, self.world.replicas.ledger(self.partition).end_offset
        )
        if answer.records and self.position > committed:
            detail = f"{self._follower} gave {self.name} up to {self.position}, above {committed}"
            self.world.fail("uncommitted read", detail)
        return None


async def ask_offset(client, node, partition, timestamp, *, committed_only=False):
    wanted = list_offsets.ListOffsetsPartition(partition_index=partition[1], timestamp=timestamp)
    request = list_offsets.ListOffsetsRequest(
        replica_id=-1,
        isolation_level=int(committed_only),
        topics=[list_offsets.ListOffsetsTopic(name=partition[0], partitions=[wanted])],
    )
    response = await client.call(node, request)
    answer = response and response.topics[0].partitions[0]
    client.expect(answer and answer.error_code, *RETRIABLE)
    return answer if answer and not answer.error_code else None


class EndWatcher(Client):
    """Asks for "latest", as Spark does before each batch.

    A deposed leader may not know it yet; its answer is told apart by its leader epoch.
    """

    def __init__(self, world, name):
        super().__init__(world, name)
        self._answers = {}

    async def ask(self, node, partition, *, committed_only=False):
        """Return the offset, or None if the node gave none."""
        answers = self._answers.setdefault((partition, committed_only), {})
        earlier = dict(answers)
        answer = await ask_offset(self, node, partition, _LATEST, committed_only=committed_only)
        if answer is None:
            return None
        epoch, offset = answer.leader_epoch, answer.offset
        floor = max((end for when, end in earlier.items() if when <= epoch), default=0)
        if offset < floor:
            self.world.fail(
                "latest went back", f"{node} says {offset} of {partition} after {floor}"
            )
        answers[epoch] = max(offset, answers.get(epoch, 0))
        return offset


class OffsetKeeper(Client):
    """Commits rising offsets for the group of its name, and reads them back."""

    def __init__(self, world, name, partition):
        super().__init__(world, name)
        self._partition = partition
        self._count = 0
        self._acknowledged = -1
        self._unsettled = set()  # a copy of these may still arrive, or commit, at any time

    async def commit(self):
        self._count += 1
        topic, index = self._partition
        position = offset_commit.OffsetCommitRequestPartition(
            partition_index=index, committed_offset=self._count
        )
        request = offset_commit.OffsetCommitRequest(
            group_id=self.name,
            topics=[offset_commit.OffsetCommitRequestTopic(name=topic, partitions=[position])],
        )
        unanswered = self.unanswered
        code, _ = await self.insist(
            OFFSETS, request, 8, code_of=lambda r: r.topics[0].partitions[0].error_code
        )
        self.expect(code)
        self._acknowledged = self._count
        self.world.events.emit(events.ACK, await self.leader(OFFSETS), OFFSETS)
        if self.unanswered > unanswered:
            self._unsettled.add(self._count)

    async def check(self):
        """Like Kafka's, a deposed coordinator may answer from its old state, so none is asked."""
        world = self.world
        node = await self.leader(OFFSETS)
        if self.leader_epoch(OFFSETS) < world.replicas.latest_epochs[OFFSETS]:
            return self.forget(OFFSETS)
        if not node or node.leader_epoch(OFFSETS) < self.leader_epoch(OFFSETS):
            return None
        offset = await committed_offset(self, self.name, self._partition, attempts=1)
        if offset is not None and offset != self._acknowledged and offset not in self._unsettled:
            world.fail("committed offset", f"{node} has {offset} after {self._acknowledged}")
        return offset


async def committed_offset(client, group, partition, **retrying):
    """A group's stable offset, -1 if it has none, or None if the coordinator gave no answer."""
    topic = OffsetFetchRequestTopic(name=partition[0], partition_indexes=[partition[1]])
    code, response = await client.insist(
        OFFSETS,
        OffsetFetchRequest(group_id=group, topics=[topic], require_stable=True),
        7,
        code_of=lambda r: r.error_code or r.topics[0].partitions[0].error_code,
        **retrying,
    )
    client.expect(code, *RETRIABLE)
    return None if code else response.topics[0].partitions[0].committed_offset
