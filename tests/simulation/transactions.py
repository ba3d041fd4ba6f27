"""A transactional producer, in the old protocol or that of KIP-890."""

from tests.simulation import events
from tests.simulation.client import OFFSETS, RETRIABLE, TRANSACTIONS
from tests.simulation.producers import Writer
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages import txn_offset_commit_request as offset_commit
from tinybroker_protocol.messages.add_offsets_to_txn_request import AddOffsetsToTxnRequest
from tinybroker_protocol.messages.add_partitions_to_txn_request import (
    AddPartitionsToTxnRequest,
    AddPartitionsToTxnTopic,
)
from tinybroker_protocol.messages.end_txn_request import EndTxnRequest
from tinybroker_protocol.messages.init_producer_id_request import InitProducerIdRequest

# What a producer hears after a time-out, or a late InitProducerId of its own, ended its epoch.
_FENCED = (
    ErrorCode.INVALID_PRODUCER_EPOCH,
    ErrorCode.INVALID_TXN_STATE,
    ErrorCode.PRODUCER_FENCED,
    ErrorCode.TRANSACTION_ABORTABLE,
)
_SHORT_TIMEOUT_MS = 3000
_PROMPT_MS = 200  # EndTxn waits longer than this for its markers


class Transaction:
    """`committed` is None if the producer asked for a commit and never learnt the outcome."""

    def __init__(self, number):
        self.number = number
        self.writes = []
        self.has_offset = False
        self.committed = False


class TransactionalProducer(Writer):
    """Its name is also its transactional id, and the group to which it commits its count."""

    def __init__(self, world, name, partitions, *, kip_890):
        super().__init__(world, name)
        self.partitions = partitions
        self.transactions = []
        self._kip_890 = kip_890
        self._producer = None
        self._has_long_timeout = False
        self._sequences = {}

    async def transact(self):
        """Commit or abort one transaction, or walk away from it as a crashed application does."""
        random = self.random
        if self._producer is None:
            await self.initialise()
        transaction = Transaction(len(self.transactions) + 1)
        self.transactions.append(transaction)
        unanswered, attempts = self.unanswered, random.choice((1, 3, 10))
        whole = True
        for partition in random.choices(self.partitions, k=random.randint(1, 3)):
            whole = whole and await self._write(transaction, partition, attempts)
        if whole and random.random() < 0.4:
            whole = transaction.has_offset = await self._commit_offset(transaction, attempts)
        if random.random() < 0.08:
            self._producer = None
            return
        started_ms = self.world.loop.now_ms
        await self._end(transaction, commit=whole and random.random() < 0.65)
        # In the old protocol a late request or marker would land in the next transaction.
        prompt = self.world.loop.now_ms - started_ms < _PROMPT_MS
        if not self._kip_890 and not (whole and prompt and unanswered == self.unanswered):
            self._producer = None

    async def leave_open(self, partition):
        """Begin a transaction that only its time-out, or a search for hanging ones, will end."""
        await self.initialise(_SHORT_TIMEOUT_MS)
        self.transactions.append(Transaction(len(self.transactions) + 1))
        await self._write(self.transactions[-1], partition, 10)
        self._producer = None

    async def finish(self):
        """A transaction with a short time-out is left to the coordinator."""
        if self._has_long_timeout:
            await self.initialise()

    async def initialise(self, timeout_ms=None):
        """This also aborts whatever is open."""
        timeout_ms = timeout_ms or self.random.choice((_SHORT_TIMEOUT_MS, 60_000))
        self._has_long_timeout = timeout_ms > _SHORT_TIMEOUT_MS
        request = InitProducerIdRequest(
            transactional_id=self.name, transaction_timeout_ms=timeout_ms
        )
        code, response = await self.insist(TRANSACTIONS, request)
        self.expect(code)
        self._begin_epoch(response)

    def _begin_epoch(self, response):
        self._producer = {
            "producer_id": response.producer_id,
            "producer_epoch": response.producer_epoch,
        }
        self._sequences = {}

    async def _ask(self, partition, request, version, attempts, code_of=None):
        code, response = await self.insist(
            partition, request, version, code_of=code_of, attempts=attempts
        )
        self.world.note("%s %s: %s", self.name, type(request).__name__, code.name)
        self.expect(code, *_FENCED, *RETRIABLE)
        return None if code else response

    async def _write(self, transaction, partition, attempts):
        known = any(write.partition == partition for write in transaction.writes)
        if not (self._kip_890 or known or await self._add(partition, attempts)):
            return False
        sequence = self._sequences.get(partition, 0)
        write = self.draft(partition, base_sequence=sequence, transactional=True, **self._producer)
        self._sequences[partition] = sequence + len(write.pairs)
        transaction.writes.append(write)
        for _ in range(attempts):
            code = await self.send(
                await self.leader(partition),
                write,
                transactional_id=self.name,
                version=12 if self._kip_890 else 11,
            )
            if code not in RETRIABLE:
                self.expect(code, *_FENCED)
                break
            await self.back_off(partition)
        return not code

    async def _add(self, partition, attempts):
        def code_of(response):
            (topic,) = response.results_by_topic_v3_and_below
            return topic.results_by_partition[0].partition_error_code

        request = AddPartitionsToTxnRequest(
            v3_and_below_transactional_id=self.name,
            v3_and_below_producer_id=self._producer["producer_id"],
            v3_and_below_producer_epoch=self._producer["producer_epoch"],
            v3_and_below_topics=[
                AddPartitionsToTxnTopic(name=partition[0], partitions=[partition[1]])
            ],
        )
        return await self._ask(TRANSACTIONS, request, 3, attempts, code_of) is not None

    async def _commit_offset(self, transaction, attempts):
        identity = {"transactional_id": self.name, "group_id": self.name, **self._producer}
        if not self._kip_890:
            request = AddOffsetsToTxnRequest(**identity)
            if await self._ask(TRANSACTIONS, request, 3, attempts) is None:
                return False
        topic, index = self.partitions[0]
        position = offset_commit.TxnOffsetCommitRequestPartition(
            partition_index=index, committed_offset=transaction.number
        )
        request = offset_commit.TxnOffsetCommitRequest(
            topics=[offset_commit.TxnOffsetCommitRequestTopic(name=topic, partitions=[position])],
            **identity,
        )
        response = await self._ask(
            OFFSETS,
            request,
            5 if self._kip_890 else 3,
            attempts,
            lambda response: response.topics[0].partitions[0].error_code,
        )
        return response is not None

    async def _end(self, transaction, *, commit):
        if commit:
            transaction.committed = None
        request = EndTxnRequest(transactional_id=self.name, committed=commit, **self._producer)
        version = 5 if self._kip_890 else 3
        response = await self._ask(TRANSACTIONS, request, version, self.random.choice((1, 20, 20)))
        if response is None:
            self._producer = None
            return
        transaction.committed = commit
        self.world.events.emit(events.ACK, await self.leader(TRANSACTIONS), TRANSACTIONS)
        if self._kip_890:
            self._begin_epoch(response)
