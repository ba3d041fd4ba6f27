"""Before a transaction's first write to a partition, its coordinator must know of it (KIP-890).

Otherwise a late write would open a transaction that no marker ever ends.
"""

from tinybroker.handlers.call import Call
from tinybroker.replication.leader import Leader
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.records import BatchHeader

_FIRST_WITH_ABORTABLE = 11
_FIRST_THAT_ADDS_PARTITIONS = 12

# Producers know none of these from Produce, so they get an error that they do retry.
_TRY_AGAIN = (
    ErrorCode.CONCURRENT_TRANSACTIONS,
    ErrorCode.COORDINATOR_LOAD_IN_PROGRESS,
    ErrorCode.COORDINATOR_NOT_AVAILABLE,
    ErrorCode.NETWORK_EXCEPTION,
    ErrorCode.NOT_COORDINATOR,
)


def needs_verification(leader: Leader, header: BatchHeader) -> bool:
    return not leader.log.producers.in_transaction(header.producer_id, header.producer_epoch)


async def verify(call: Call, transactional_id: str, leader: Leader, header: BatchHeader) -> None:
    """Append in the same turn as this returns: a marker must not come in between."""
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
    if _markers_seen(leader, header) != markers:
        raise KafkaError(ErrorCode.INVALID_TXN_STATE, "the transaction ended before this write")


def _markers_seen(leader: Leader, header: BatchHeader) -> int:
    producer = leader.log.producers.get(header.producer_id)
    return 0 if producer is None else producer.markers


def _for_producer(error: KafkaError, version: int) -> KafkaError:
    if error.code in _TRY_AGAIN:
        message = f"the partition could not be checked with the coordinator: {error.code.name}"
        return KafkaError(ErrorCode.NOT_ENOUGH_REPLICAS, message)
    if error.code == ErrorCode.PRODUCER_FENCED:
        return KafkaError(ErrorCode.INVALID_PRODUCER_EPOCH, error.message)
    if error.code == ErrorCode.TRANSACTION_ABORTABLE and version < _FIRST_WITH_ABORTABLE:
        return KafkaError(ErrorCode.INVALID_TXN_STATE, error.message)
    return error
