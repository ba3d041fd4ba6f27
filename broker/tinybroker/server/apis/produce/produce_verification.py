"""Before a transaction's first write to a partition, its coordinator must know of it (KIP-890).

Otherwise a late write would open a transaction that no marker ever ends.
"""

from tinybroker.coordinators.runtime.lost_transactions import abort_of_earlier_epoch
from tinybroker.coordinators.runtime.shard import marker_batch
from tinybroker.log.replication.leader_partition import LeaderPartition
from tinybroker.server.apis.produce import ProduceParts
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.records import BatchHeader

_FIRST_WITH_ABORTABLE = 11
_FIRST_THAT_ADDS_PARTITIONS = 12
_ATTEMPTS = 3


def needs_verification(
    parts: ProduceParts, transactional_id: str, leader: LeaderPartition, header: BatchHeader
) -> bool:
    """If not, append in this turn. A coordinator on this node can mostly tell at once."""
    log, producer_id, epoch = leader.log, header.producer_id, header.producer_epoch
    if log.producer_state.in_transaction(producer_id, epoch):
        return False
    if abort_of_earlier_epoch(leader.producer(producer_id), epoch):
        return True
    partition = log.topic, log.partition
    return not parts.transactions.vouches_for(transactional_id, producer_id, epoch, partition)


async def verify(
    parts: ProduceParts,
    context: RequestContext,
    transactional_id: str,
    leader: LeaderPartition,
    header: BatchHeader,
) -> None:
    """Append in the same turn as this returns: a marker must not come in between."""
    for _ in range(_ATTEMPTS):
        markers = _markers_seen(leader, header)
        try:
            await parts.transactions.verify(
                transactional_id,
                header.producer_id,
                header.producer_epoch,
                leader.log.topic,
                leader.partition,
                add=context.version >= _FIRST_THAT_ADDS_PARTITIONS,
            )
        except KafkaError as error:
            raise _for_producer(error, context.version) from None
        leader.check_active()
        # Only the coordinator knows whether a new marker ended this transaction or the one before.
        if _markers_seen(leader, header) == markers:
            producer = leader.producer(header.producer_id)
            if marker := abort_of_earlier_epoch(producer, header.producer_epoch):
                leader.write(marker_batch(marker, parts.clock.wall_ms()))
            return
    raise _try_again("its markers are still arriving")


def _markers_seen(leader: LeaderPartition, header: BatchHeader) -> int:
    producer = leader.producer(header.producer_id)
    return 0 if producer is None else producer.markers


def _try_again(reason: str | None) -> KafkaError:
    """Producers know no coordinator's errors from Produce, so they get one that they retry."""
    return KafkaError(ErrorCode.NOT_ENOUGH_REPLICAS, f"the transaction is not verified: {reason}")


def _for_producer(error: KafkaError, version: int) -> KafkaError:
    if error.code == ErrorCode.COORDINATOR_NOT_AVAILABLE:
        return _try_again(error.message)
    if error.code == ErrorCode.PRODUCER_FENCED:
        return KafkaError(ErrorCode.INVALID_PRODUCER_EPOCH, error.message)
    if error.code == ErrorCode.TRANSACTION_ABORTABLE and version < _FIRST_WITH_ABORTABLE:
        return KafkaError(ErrorCode.INVALID_TXN_STATE, error.message)
    return error
