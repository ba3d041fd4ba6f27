"""The transaction coordinator, as handlers and the node see it."""

import logging
from collections.abc import Mapping, Sequence

from tinybroker.client.channel import Dialer
from tinybroker.coordination.records import Outcome
from tinybroker.metadata.view import MetadataView
from tinybroker.transactions import machine
from tinybroker.transactions.driver import Driver, Event
from tinybroker.transactions.housekeeping import Housekeeping
from tinybroker.transactions.markers import Markers, WriteHere
from tinybroker.transactions.peers import find_partition
from tinybroker.transactions.producer_ids import ProducerIds
from tinybroker.transactions.state import KIP_890, Partition, Producer, Status, Transaction
from tinybroker.transactions.verification import Verification
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.add_partitions_to_txn_request import (
    AddPartitionsToTxnTopic,
    AddPartitionsToTxnTransaction,
)
from tinybroker_protocol.messages.add_partitions_to_txn_response import (
    AddPartitionsToTxnPartitionResult,
    AddPartitionsToTxnResult,
    AddPartitionsToTxnTopicResult,
)

logger = logging.getLogger(__name__)

MAX_TRANSACTIONAL_IDS = 100_000  # on one node


class TransactionCoordinator:
    """Every answer, and every refusal, waits until the state that it came from is committed."""

    def __init__(
        self,
        dialer: Dialer,
        metadata: MetadataView,
        producer_ids: ProducerIds,
        write_marker_here: WriteHere,
    ) -> None:
        ports, tasks = dialer.ports, dialer.tasks
        self._metadata = metadata
        self._config = metadata.broker_config
        markers = Markers(dialer, metadata, write_marker_here)
        self._driver = Driver(ports, tasks, metadata, producer_ids, markers)
        self._housekeeping = Housekeeping(self._driver, ports.clock, tasks, self._config)
        self._verification = Verification(dialer, metadata, self.include)
        self.runtime = self._driver.runtime

    def start(self) -> None:
        self._housekeeping.start()

    async def catch_up(self) -> None:
        await self._housekeeping.catch_up()

    async def reset(self) -> None:
        """Abort and hide all that this node coordinates. Producers keep their ids and epochs."""
        await self._housekeeping.reset()

    async def initialise(self, name: str, timeout_ms: int, claimed: Producer | None) -> Producer:
        _check_name(name)
        if not 0 < timeout_ms <= self._config().transaction_max_timeout_ms:
            raise KafkaError(ErrorCode.INVALID_TRANSACTION_TIMEOUT)

        def event(context: machine.Context, state: Transaction | None) -> Transaction:
            if state is None:
                self._check_room(name)
            return machine.initialise(context, state, timeout_ms, claimed)

        for _ in range(2):  # the first may only abort the transaction that was left open
            transaction = await self._run(name, event)
            if not transaction.is_ending:
                return transaction.producer
        raise KafkaError(ErrorCode.CONCURRENT_TRANSACTIONS)

    async def add(
        self, name: str, producer: Producer, partitions: Sequence[Partition], version: int = 0
    ) -> None:
        """The partitions must be in this node's metadata."""
        await self._run(
            name,
            lambda context, state: machine.add_partitions(
                context, state, producer, partitions, version
            ),
        )

    async def include(
        self, asked: AddPartitionsToTxnTransaction, version: int = KIP_890
    ) -> AddPartitionsToTxnResult:
        """Add all the partitions or none; or only say which are in the transaction."""
        name, producer = asked.transactional_id, Producer(asked.producer_id, asked.producer_epoch)
        partitions = [(topic.name, index) for topic in asked.topics for index in topic.partitions]
        image = self._metadata.image
        if unknown := [each for each in partitions if find_partition(image, each) is None]:
            codes = dict.fromkeys(unknown, ErrorCode.UNKNOWN_TOPIC_OR_PARTITION)
            return inclusion(asked, ErrorCode.OPERATION_NOT_ATTEMPTED, codes)
        try:
            if not asked.verify_only:
                await self.add(name, producer, partitions, version)
                return inclusion(asked, ErrorCode.NONE, {})
            transaction = await self._run(name, lambda _, state: machine.writable(state, producer))
        except KafkaError as error:
            return inclusion(asked, error.code, {})
        codes = dict.fromkeys(transaction.partitions, ErrorCode.NONE)
        return inclusion(asked, ErrorCode.TRANSACTION_ABORTABLE, codes)

    async def end(self, name: str, producer: Producer, commit: bool, version: int) -> Producer:
        """Return who begins the next transaction. If all is well, the markers are written."""
        _check_name(name)
        shard, transaction = await self._driver.run(
            name, lambda context, state: machine.end(context, state, producer, commit, version)
        )
        await self._driver.markers_written(shard, name)
        return transaction.successor

    async def verify(
        self, name: str, producer_id: int, epoch: int, topic: str, index: int, *, add: bool
    ) -> None:
        """Raise unless the producer's open transaction includes a partition that this node leads.

        With `add`, as under KIP-890, it is made to. The coordinator may be any node.
        """
        if add or self._config().transaction_partition_verification_enable:
            await self._verification.check(
                AddPartitionsToTxnTransaction(
                    transactional_id=name,
                    producer_id=producer_id,
                    producer_epoch=epoch,
                    verify_only=not add,
                    topics=[AddPartitionsToTxnTopic(name=topic, partitions=[index])],
                )
            )

    async def describe(self, name: str) -> Transaction:
        _check_name(name)
        transaction = await self.runtime.run(name, lambda state: Outcome(state.by_id.get(name)))
        if transaction is None or transaction.status is Status.DEAD:
            raise KafkaError(ErrorCode.TRANSACTIONAL_ID_NOT_FOUND)
        return transaction

    async def list_all(self) -> dict[str, Transaction]:
        found: dict[str, Transaction] = {}
        for shard in await self.runtime.all_shards():
            found |= await shard.run(lambda state: Outcome(dict(state.by_id)))
        return {name: each for name, each in found.items() if each.status is not Status.DEAD}

    async def _run(self, name: str, event: Event) -> Transaction:
        _check_name(name)
        return (await self._driver.run(name, event))[1]

    def _check_room(self, name: str) -> None:
        count = sum(len(shard.state.by_id) for shard in self.runtime.loaded_shards())
        if count >= MAX_TRANSACTIONAL_IDS:
            logger.warning(
                "The transactional id %r is refused, since this node has %d already."
                " Reuse ids, or lower transactional.id.expiration.ms",
                name,
                count,
            )
            raise KafkaError(ErrorCode.POLICY_VIOLATION)


def inclusion(
    asked: AddPartitionsToTxnTransaction, usual: ErrorCode, codes: Mapping[Partition, ErrorCode]
) -> AddPartitionsToTxnResult:
    """The result in which each partition that is not in `codes` has the `usual` code."""
    return AddPartitionsToTxnResult(
        transactional_id=asked.transactional_id,
        topic_results=[
            AddPartitionsToTxnTopicResult(
                name=topic.name,
                results_by_partition=[
                    AddPartitionsToTxnPartitionResult(
                        partition_index=index,
                        partition_error_code=codes.get((topic.name, index), usual),
                    )
                    for index in topic.partitions
                ],
            )
            for topic in asked.topics
            if topic.partitions
        ],
    )


def _check_name(name: str) -> None:
    if not name:
        raise KafkaError(ErrorCode.INVALID_REQUEST, "the transactional id is empty")
