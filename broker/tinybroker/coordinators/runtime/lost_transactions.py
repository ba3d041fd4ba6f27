"""The markers with which a partition itself ends a transaction that no coordinator knows."""

from tinybroker.log.storage.producer_state import ProducerStateEntry
from tinybroker_protocol.messages.write_txn_markers_request import WritableTxnMarker

_MAX_EPOCH = 2**15 - 1


def abort_marker(producer: ProducerStateEntry, epoch: int) -> WritableTxnMarker:
    """It aborts the producer's open transaction, and fences the epochs below `epoch`."""
    return WritableTxnMarker(
        producer_id=producer.producer_id,
        producer_epoch=min(epoch, _MAX_EPOCH),
        transaction_result=False,
        coordinator_epoch=max(producer.coordinator_epoch, 0),
    )


def abort_of_earlier_epoch(
    producer: ProducerStateEntry | None, epoch: int
) -> WritableTxnMarker | None:
    """The marker that has to precede a verified first write in `epoch`, if any.

    A coordinator begins a transaction only when the last has all its markers. So it has lost one
    that is still open, and that would otherwise be committed along with the new one.
    """
    if producer is None or producer.transaction_start < 0 or producer.epoch >= epoch:
        return None
    return abort_marker(producer, epoch)
