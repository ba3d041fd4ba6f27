"""Getting a decided transaction's marker into each of its partitions."""

import logging
from collections.abc import Callable, Iterable
from contextlib import suppress

from tinybroker.coordinators.runtime.runtime import CoordinatorHost
from tinybroker.coordinators.runtime.shard import Shard
from tinybroker.coordinators.transactions import machine
from tinybroker.coordinators.transactions.leaders import CALL_TIMEOUT_MS, broker_pool
from tinybroker.coordinators.transactions.state import (
    TOPIC,
    Partition,
    Status,
    Transaction,
    TransactionsState,
    by_topic,
    to_record,
)
from tinybroker.metadata.cache import MetadataCache
from tinybroker.ports.signal import Signal
from tinybroker.rpc.backoff import ExponentialBackoff
from tinybroker.rpc.channel import Unreachable
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.write_txn_markers_request import (
    WritableTxnMarker,
    WritableTxnMarkerTopic,
    WriteTxnMarkersRequest,
)
from tinybroker_protocol.messages.write_txn_markers_response import WritableTxnMarkerResult

logger = logging.getLogger(__name__)

TransactionShard = Shard[TransactionsState]

_FIRST_BACKOFF_MS = 10
_MAX_BACKOFF_MS = 1000
_ATTEMPTS_BEFORE_WARNING = 30

# A partition that has seen a later epoch holds nothing open from this one.
_FINAL = (ErrorCode.NONE, ErrorCode.INVALID_PRODUCER_EPOCH)


def any_syncs_each_write(metadata: MetadataCache, partitions: Iterable[Partition]) -> bool:
    """Such a partition outlives a power loss, so its transaction's state has to as well."""
    topics = (metadata.image.topics.get(name) for name in by_topic(partitions))
    return any(topic and metadata.topic_config(topic).flush_messages == 1 for topic in topics)


class TransactionMarkerChannelManager:
    """The second phase of the two-phase commit.

    Each decided transaction has one task, which sends its markers and then stores its completion.
    It tries for as long as the shard is active; after that, the next coordinator begins anew.
    """

    def __init__(
        self, host: CoordinatorHost, context: Callable[[], machine.TransactionContext]
    ) -> None:
        self._tasks = host.tasks
        self._metadata = host.metadata
        self._pool = broker_pool(host.dialer, host.metadata)
        self._write_here = host.write_marker_here
        self._context = context
        self.ended = Signal(host.ports.clock)

    def begin(self, shard: TransactionShard, name: str, decided: Transaction) -> None:
        self._tasks.spawn(self._finish(shard, name, decided))

    async def written(self, shard: TransactionShard, name: str, timeout_ms: int) -> bool:
        """Wait while the id's transaction is ending here. False if the time ran out."""

        def done() -> bool:
            transaction = shard.state.open.get(name)
            return not (shard.active and transaction and transaction.is_ending)

        return await self.ended.until(done, timeout_ms)

    async def _finish(self, shard: TransactionShard, name: str, decided: Transaction) -> None:
        missing = list(decided.partitions)
        backoff, attempts = ExponentialBackoff(_FIRST_BACKOFF_MS, _MAX_BACKOFF_MS), 0
        while shard.active:
            with suppress(KafkaError):  # too few replicas, or the shard is no longer active
                await shard.committed()  # no marker may leave while the decision can be lost
                if any_syncs_each_write(self._metadata, missing):
                    await shard.flush()
                missing = await self._send(decided, shard.epoch, missing)
                if not missing:
                    shard.write([to_record(name, machine.complete(self._context(), decided))])
                    self.ended.notify()
                    return
            attempts += 1
            if attempts == _ATTEMPTS_BEFORE_WARNING:
                awaited = missing or [(TOPIC.name, shard.index)]
                logger.warning("The transaction of %r cannot end without %r", name, awaited[:10])
            await self._metadata.changed.wait(backoff.next_ms())

    async def _send(
        self, transaction: Transaction, coordinator_epoch: int, partitions: list[Partition]
    ) -> list[Partition]:
        """Try each partition's leader once, and return the partitions that still lack the marker.

        A partition joined the transaction only after a coordinator had seen it in the metadata, and
        later coordinators have seen more. So one that is not there has been deleted.
        """
        by_leader: dict[int, list[Partition]] = {}
        for partition in partitions:
            if state := self._metadata.image.find_partition(*partition):
                by_leader.setdefault(state.leader, []).append(partition)
        sendings = [
            self._tasks.spawn(self._send_to(leader, transaction, coordinator_epoch, led))
            for leader, led in by_leader.items()
        ]
        return [partition for sending in sendings for partition in await sending]

    async def _send_to(
        self,
        node_id: int,
        transaction: Transaction,
        coordinator_epoch: int,
        partitions: list[Partition],
    ) -> list[Partition]:
        marker = WritableTxnMarker(
            producer_id=transaction.producer.id,
            producer_epoch=transaction.producer.epoch,
            transaction_result=transaction.status is Status.PREPARE_COMMIT,
            coordinator_epoch=coordinator_epoch,
            transaction_version=transaction.version,
            topics=[
                WritableTxnMarkerTopic(name=name, partition_indexes=indexes)
                for name, indexes in by_topic(partitions).items()
            ],
        )
        try:
            results = await self._write(node_id, marker)
        except Unreachable as error:
            logger.debug("Markers for node %d have to wait: %s", node_id, error)
            return partitions
        written = {
            (topic.name, each.partition_index)
            for result in results
            for topic in result.topics
            for each in topic.partitions
            if each.error_code in _FINAL
        }
        return [partition for partition in partitions if partition not in written]

    async def _write(
        self, node_id: int, marker: WritableTxnMarker
    ) -> list[WritableTxnMarkerResult]:
        if node_id == self._metadata.node_id:
            return [await self._write_here(marker)]
        request = WriteTxnMarkersRequest(markers=[marker])
        return (await self._pool.channel(node_id).call(request, CALL_TIMEOUT_MS)).markers
