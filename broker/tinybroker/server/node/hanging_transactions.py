"""Finding and aborting the transactions that are open in a partition, and at no coordinator.

They arise where `__transaction_state` has lost records that the partition has kept, or the
partition has lost a marker. Nothing else would end them, and `read_committed` stops at them.
"""

import logging
from contextlib import suppress
from typing import NamedTuple

from tinybroker.coordinators.runtime.lost_transactions import abort_marker
from tinybroker.coordinators.transactions.leaders import broker_pool
from tinybroker.coordinators.transactions.state import TOPIC
from tinybroker.log.replication.leader_partition import LeaderPartition
from tinybroker.log.storage.producer_state import ProducerStateEntry
from tinybroker.rpc.channel import Dialer, Unreachable
from tinybroker.server.apis.transactions import TransactionParts
from tinybroker.server.apis.transactions.write_txn_markers import write_marker_to
from tinybroker_protocol.errors import KafkaError
from tinybroker_protocol.messages.find_transactions_request import (
    FindTransactionsRequest,
    OpenTransaction,
)

logger = logging.getLogger(__name__)

_PER_REQUEST = 1000
_CALL_TIMEOUT_MS = 3000


class _Suspect(NamedTuple):
    """An open transaction at one moment. Any write or marker of its producer makes it another."""

    leader: LeaderPartition
    producer: ProducerStateEntry
    progress: tuple[int, int, int]

    @property
    def is_unchanged(self) -> bool:
        return self.leader.active and _progress(self.producer) == self.progress


def _progress(producer: ProducerStateEntry) -> tuple[int, int, int]:
    return producer.transaction_start, producer.epoch, producer.last_sequence


class HangingTransactionSweeper:
    """Asks the coordinators about the transactions that stand still in the partitions led here.

    A coordinator knows a transaction from before its first write until after its marker. So one
    hangs if every coordinator denies it, and the partition has had neither since they were asked.
    """

    def __init__(self, parts: TransactionParts, dialer: Dialer) -> None:
        self._parts = parts
        self._metadata = parts.metadata
        self._pool = broker_pool(dialer, parts.metadata)
        self._seen: set[_Suspect] = set()

    def start(self) -> None:
        config = self._metadata.broker_config
        self._parts.markers.tasks.every(
            lambda: config().transaction_abort_timed_out_transaction_cleanup_interval_ms, self.sweep
        )

    async def sweep(self) -> None:
        """Nearly all transactions end between two sweeps, and so cost no request."""
        suspects = self._open_transactions()
        before, self._seen = self._seen, set(suspects)
        await self._abort_unknown([each for each in suspects if each in before])

    async def catch_up(self) -> None:
        await self._abort_unknown(self._open_transactions())

    def _open_transactions(self) -> list[_Suspect]:
        return [
            _Suspect(leader, producer, _progress(producer))
            for leader in self._parts.markers.replicas.leaders.values()
            if leader.log.last_stable_offset < leader.high_watermark
            for producer in leader.log.producer_state.active()
            if producer.transaction_start >= 0
        ]

    async def _abort_unknown(self, suspects: list[_Suspect]) -> None:
        try:
            for start in range(0, len(suspects), _PER_REQUEST):
                unknown = suspects[start : start + _PER_REQUEST]
                for confirm in (False, True):  # to confirm takes a write in every shard
                    unknown = unknown and await self._unknown(unknown, confirm)
                for task in [self._parts.markers.tasks.spawn(self._abort(s)) for s in unknown]:
                    await task
        except (KafkaError, Unreachable) as error:
            logger.debug("The search for hanging transactions has to wait: %s", error)

    async def _unknown(self, suspects: list[_Suspect], confirm: bool) -> list[_Suspect]:
        """Raises unless every partition of the coordinators' topic has been searched."""
        topic = await self._parts.topic_creator.ensure(TOPIC.name)
        shards: dict[int, list[int]] = {}
        for index, state in enumerate(topic.partitions):
            shards.setdefault(state.leader, []).append(index)
        asked = [
            OpenTransaction(
                topic=leader.log.topic,
                index=leader.partition,
                producer_id=producer.producer_id,
                producer_epoch=producer.epoch,
            )
            for leader, producer, _ in suspects
        ]
        known: set[int] = set()
        for node_id, indexes in shards.items():
            request = FindTransactionsRequest(shards=indexes, confirm=confirm, transactions=asked)
            known.update(await self._ask(node_id, request))
        return [each for n, each in enumerate(suspects) if n not in known and each.is_unchanged]

    async def _ask(self, node_id: int, request: FindTransactionsRequest) -> list[int]:
        if node_id == self._metadata.node_id:
            return await self._parts.transactions.find(request)
        response = await self._pool.channel(node_id).call(request, _CALL_TIMEOUT_MS)
        if response.error_code:
            raise KafkaError(response.error_code)
        return response.known

    async def _abort(self, suspect: _Suspect) -> None:
        if not suspect.is_unchanged:
            return
        leader, producer, (start_offset, epoch, _) = suspect
        topic, index = leader.log.topic, leader.partition
        with suppress(KafkaError):  # it is due next time, too
            marker = abort_marker(producer, epoch + 1)
            await write_marker_to(self._parts.markers, marker, topic, index)
            logger.warning(
                "Aborted the transaction of producer %d from offset %d of %s-%d,"
                " since no coordinator knows it",
                *(producer.producer_id, start_offset, topic, index),
            )
