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
_KEYS = 6
_WINDOW = 5


class Write:
    """One batch. Every value is unique. `offset` is None until it is acknowledged."""

    def __init__(self, partition, pairs, batch):
        self.partition = partition
        self.pairs = pairs
        self.batch = batch
        self.offset = None


class Writer(Client):
    def __init__(self, world, name):
        super().__init__(world, name)
        self.writes = []
        self._count = 0

    def draft(self, partition, *, tombstones=False, **producer):
        pairs = []
        for _ in range(self.random.randint(1, 3)):
            self._count += 1
            key = b"key-%d" % self.random.randrange(_KEYS)
            pairs.append((key, f"{self.name}/{self._count}".encode()))
        if tombstones and self.random.random() < 0.2:
            pairs.append((b"key-%d" % self.random.randrange(_KEYS), None))
        now_ms = self.world.clock.wall_ms()
        batch = records.build_batch([records.Record(*pair, now_ms) for pair in pairs], **producer)
        self.writes.append(Write(partition, pairs, batch))
        return self.writes[-1]

    async def send(self, node, write, *, acks=-1, transactional_id=None, version=_BY_NAME):
        """Try once, and return the error code."""
        topic, index = write.partition
        data = PartitionProduceData(index=index, records=write.batch)
        request = ProduceRequest(
            transactional_id=transactional_id,
            acks=acks,
            timeout_ms=int(self.timeout_ms * self.random.choice((0.3, 0.9, 2))),
            topic_data=[TopicProduceData(name=topic, partition_data=[data])],
        )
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
    """It writes with `acks=1` and never retries, which leaves logs that diverge."""

    async def write(self, partition):
        code = await self.send(await self.leader(partition), self.draft(partition), acks=1)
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

    async def write(self, count=1):
        """Return the batches, at most five, once all are acknowledged."""
        if self._producer_id is None:
            code, response = await self.insist(None, InitProducerIdRequest(transactional_id=None))
            self.expect(code)
            self._producer_id = response.producer_id
        # A log that does not know the producer takes any sequence number, so the first goes alone.
        # So does each on a compacted log, where a rebuilt replica remembers only the last.
        alone = self._compacted or self._sequence == 0
        writes = [self._next() for _ in range(1 if alone else min(count, _WINDOW))]
        while unacknowledged := [write for write in writes if write.offset is None]:
            node, spawn = await self.leader(self.partition), self.world.tasks.spawn
            first, *rest = [await t for t in [spawn(self.send(node, w)) for w in unacknowledged]]
            if first == ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER:
                detail = (
                    f"{node} refuses the batch after the last that {self.name} had acknowledged"
                )
                self.world.fail("sequence refused", detail)
            self.expect(first, *RETRIABLE)
            for code in rest:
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
