"""Producers, which remember what they wrote and what they were told."""

from tests.simulation import events
from tests.simulation.client import NO_ANSWER, RETRIABLE, Client
from tinybroker_protocol import records
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.init_producer_id_request import InitProducerIdRequest
from tinybroker_protocol.messages.produce_request import (
    PartitionProduceData,
    ProduceRequest,
    TopicProduceData,
)

_BY_NAME = 12  # the last version of Produce that names its topics
_KEYS = 4
_MS_PER_NEW_KEY = 10_000
_WINDOW = 5


class Write:
    """One batch. Every value is unique. `offset` is None until it is acknowledged."""

    def __init__(self, partition, pairs, batch):
        self.partition = partition
        self.pairs = pairs
        self.batch = batch
        self.offset = None
        self.leader_epoch = 0  # if it is acknowledged, then in this one or later


class Writer(Client):
    def __init__(self, world, name):
        super().__init__(world, name)
        self.writes = []
        self._count = 0

    def draft(self, partition, *, tombstones=False, **producer):
        """The keys in use change with time, so that one which is deleted mostly stays so."""
        pairs, first_key = [], int(self.world.loop.now_ms) // _MS_PER_NEW_KEY
        for _ in range(self.random.randint(1, 3)):
            self._count += 1
            key = b"key-%d" % (first_key + self.random.randrange(_KEYS))
            pairs.append((key, f"{self.name}/{self._count}".encode()))
        if tombstones and self.random.random() < 0.4:
            pairs.append((b"key-%d" % max(0, first_key + self.random.randint(-3, 1)), None))
        now_ms = self.world.clock.wall_ms()
        batch = records.build_batch([records.Record(*pair, now_ms) for pair in pairs], **producer)
        self.writes.append(Write(partition, pairs, batch))
        return self.writes[-1]

    def random_timeout_ms(self):
        return int(self.timeout_ms * self.random.choice((0.3, 0.9, 2)))

    async def send(
        self, node, write, *, acks=-1, transactional_id=None, version=_BY_NAME, timeout_ms=None
    ):
        """Try once, and return the error code."""
        topic, index = write.partition
        data = PartitionProduceData(index=index, records=write.batch)
        request = ProduceRequest(
            transactional_id=transactional_id,
            acks=acks,
            timeout_ms=timeout_ms or self.random_timeout_ms(),
            topic_data=[TopicProduceData(name=topic, partition_data=[data])],
        )
        write.leader_epoch = node.leader_epoch(write.partition) if node else 0
        response = await self.call(node, request, version)
        if response is None:
            return NO_ANSWER
        answer = response.responses[0].partition_responses[0]
        code = ErrorCode(answer.error_code)
        self.world.note(
            "%s to %s: %s at %d", write.pairs[0][1], node, code.name, answer.base_offset
        )
        if not code and acks == -1:
            write.offset = answer.base_offset
            self.succeeded()
            self.world.events.emit(events.ACK, node, write.partition)
        return code


class CarelessProducer(Writer):
    """It never retries. With `acks=1` it leaves logs that diverge."""

    async def write(self, partition, acks=1):
        code = await self.send(await self.leader(partition), self.draft(partition), acks=acks)
        self.expect(code, *RETRIABLE)
        if code:
            self.forget(partition)


class IdempotentProducer(Writer):
    """It writes to one partition with `acks=all`, and retries until it is acknowledged."""

    def __init__(self, world, name, partition, *, compacted=False):
        super().__init__(world, name)
        self.partition = partition
        self._compacted = compacted
        self._producer_id = None
        self._sequence = 0

    async def restart(self, node=None):
        """Go on under a new id, from `node` if that gives one."""
        request = InitProducerIdRequest(transactional_id=None)
        response = await self.call(node, request)
        if response is None or response.error_code:
            code, response = await self.insist(None, request)
            self.expect(code)
        self.world.note("%s has the id %d", self.name, response.producer_id)
        self._producer_id, self._sequence = response.producer_id, 0

    async def write(self, count=1):
        """Return the batches, at most five, once all are acknowledged."""
        if self._producer_id is None:
            await self.restart()
        # A log that does not know the producer takes any sequence number, so the first goes alone.
        # So does each on a compacted log, where a rebuilt replica remembers only the last.
        alone = self._compacted or self._sequence == 0
        writes = [self._next() for _ in range(1 if alone else min(count, _WINDOW))]
        while unacknowledged := [write for write in writes if write.offset is None]:
            node, spawn = await self.leader(self.partition), self.world.tasks.spawn
            timeout_ms = self.random_timeout_ms()  # one for all, so that they can form a run
            sends = [spawn(self.send(node, w, timeout_ms=timeout_ms)) for w in unacknowledged]
            first, *rest = [await task for task in sends]
            latest_epoch = max(write.leader_epoch for write in self.writes)
            deposed = unacknowledged[0].leader_epoch < latest_epoch  # so it lacks earlier batches
            if first == ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER and not deposed:
                detail = (
                    f"{node} refuses the batch after the last that {self.name} had acknowledged"
                )
                self.world.fail("sequence refused", detail)
            for code in (first, *rest):
                self.expect(code, ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER, *RETRIABLE)
            if first or any(rest):
                await self.back_off(self.partition)
        return writes

    def _next(self):
        write = self.draft(
            self.partition,
            tombstones=self._compacted,
            producer_id=self._producer_id,
            producer_epoch=0,
            base_sequence=self._sequence,
        )
        self._sequence += len(write.pairs)
        return write
