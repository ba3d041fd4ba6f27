"""Getting a decided transaction's marker into each of its partitions."""

import logging
from collections.abc import Awaitable, Callable

from tinybroker.client.channel import Dialer, Unreachable
from tinybroker.metadata.view import MetadataView
from tinybroker.transactions.peers import Peers, find_partition
from tinybroker.transactions.state import Partition, Status, Transaction, by_topic
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.write_txn_markers_request import (
    WritableTxnMarker,
    WritableTxnMarkerTopic,
    WriteTxnMarkersRequest,
)
from tinybroker_protocol.messages.write_txn_markers_response import WritableTxnMarkerResult

logger = logging.getLogger(__name__)

WriteHere = Callable[[WritableTxnMarker], Awaitable[WritableTxnMarkerResult]]

# A partition that has seen a later epoch holds nothing open from this one.
_FINAL = (ErrorCode.NONE, ErrorCode.INVALID_PRODUCER_EPOCH)


class Markers:
    def __init__(self, dialer: Dialer, metadata: MetadataView, write_here: WriteHere) -> None:
        self._tasks = dialer.tasks
        self._metadata = metadata
        self._peers = Peers(dialer, metadata)
        self._write_here = write_here

    async def send(
        self, transaction: Transaction, coordinator_epoch: int, partitions: list[Partition]
    ) -> list[Partition]:
        """Try each partition's leader once, and return the partitions that still lack the marker.

        A partition joined the transaction only after a coordinator had seen it in the metadata, and
        later coordinators have seen more. So one that is not there has been deleted.
        """
        by_leader: dict[int, list[Partition]] = {}
        for partition in partitions:
            if state := find_partition(self._metadata.image, partition):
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
        return (await self._peers.call(node_id, WriteTxnMarkersRequest(markers=[marker]))).markers
