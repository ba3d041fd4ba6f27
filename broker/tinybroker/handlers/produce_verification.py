"""Before a transaction's first write to a partition, its coordinator must know of it (KIP-890).

Otherwise a late write would open a transaction that no marker ever ends.
"""

from tinybroker.handlers.call import Call
from tinybroker.replication.leader import Leader
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.records import BatchHeader

_FIRST_WITH_ABORTABLE = 11
_FIRST_THAT_ADDS_PARTITIONS = 12
_ATTEMPTS = 3


def needs_verification(leader: Leader, header: BatchHeader) -> bool:
    return not leader.log.producers.in_transaction(header.producer_id, header.producer_epoch)


async def verify(call: Call, transactional_id: str, leader: Leader, header: BatchHeader) -> None:
    """Append in the same turn as this returns: a marker must not come in between."""
    for _ in range(_ATTEMPTS):
        markers = _markers_seen(leader, header)
        try:
            await call.services.transactions.verify(
                transactional_id,
                header.producer_id,
                header.producer_epoch,
                leader.log.topic,
                leader.index,
                add=call.version >= _FIRST_THAT_ADDS_PARTITIONS,
            )
        except KafkaError as error:
            raise _for_producer(error, call.version) from None
        leader.check_active()
        # Only the coordinator knows whether a new marker ended this transaction or the one before.
        if _markers_seen(leader, header) == markers:
            return
    raise _try_again("its markers are still arriving")


def _markers_seen(leader: Leader, header: BatchHeader) -> int:
    producer = leader.log.producers.get(header.producer_id)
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
