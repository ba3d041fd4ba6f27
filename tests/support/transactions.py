"""The requests of a transactional producer, in the old protocol or KIP-890's."""

from tests.support.batches import batch
from tests.support.topics import produce_request
from tinybroker_protocol.messages.add_offsets_to_txn_request import AddOffsetsToTxnRequest
from tinybroker_protocol.messages.add_partitions_to_txn_request import (
    AddPartitionsToTxnRequest,
    AddPartitionsToTxnTopic,
    AddPartitionsToTxnTransaction,
)
from tinybroker_protocol.messages.describe_transactions_request import DescribeTransactionsRequest
from tinybroker_protocol.messages.end_txn_request import EndTxnRequest
from tinybroker_protocol.messages.find_coordinator_request import FindCoordinatorRequest
from tinybroker_protocol.messages.init_producer_id_request import InitProducerIdRequest
from tinybroker_protocol.messages.write_txn_markers_request import (
    WritableTxnMarker,
    WritableTxnMarkerTopic,
    WriteTxnMarkersRequest,
)

READ_COMMITTED = 1
# The last version of each API in the old protocol.
OLD_PRODUCE, OLD_ADD_PARTITIONS, OLD_END_TXN, OLD_OFFSET_COMMIT = 11, 3, 4, 4
FIND_ONE_COORDINATOR = 3  # the last version that asks about one key


def succeeded(response):
    return not response.error_code


class Producer:
    """Builds requests and sends none. In any of them, `fields` replace the producer's own."""

    def __init__(self, name, producer_id=-1, epoch=-1):
        self.name, self.id, self.epoch = name, producer_id, epoch

    def adopt(self, response):
        """Take the id and epoch that InitProducerId or EndTxn gave, if it gave any."""
        if response.producer_id >= 0:
            self.id, self.epoch = response.producer_id, response.producer_epoch
        return self

    def but(self, *, name=None, producer_id=None, epoch=None):
        return Producer(
            self.name if name is None else name,
            self.id if producer_id is None else producer_id,
            self.epoch if epoch is None else epoch,
        )

    @property
    def identity(self):
        return {"transactional_id": self.name, "producer_id": self.id, "producer_epoch": self.epoch}

    def find(self):
        return FindCoordinatorRequest(key=self.name, key_type=1)

    def init(self, timeout_ms=60_000):
        """Once it has an id, this asks for its own next epoch."""
        return InitProducerIdRequest(transaction_timeout_ms=timeout_ms, **self.identity)

    def add(self, topic, partitions=(0,), *, verify_only=False):
        topics = [AddPartitionsToTxnTopic(name=topic.name, partitions=list(partitions))]
        only = AddPartitionsToTxnTransaction(
            topics=topics, verify_only=verify_only, **self.identity
        )
        old_fields = {f"v3_and_below_{name}": value for name, value in self.identity.items()}
        return AddPartitionsToTxnRequest(
            transactions=[only], v3_and_below_topics=topics, **old_fields
        )

    def add_offsets(self, group):
        return AddOffsetsToTxnRequest(group_id=group, **self.identity)

    def produce(self, topic, value=b"value", *, sequence=0, partitions=(0,)):
        data = batch(value, producer=(self.id, self.epoch, sequence), transactional=True)
        return produce_request(topic, dict.fromkeys(partitions, data), transactional_id=self.name)

    def end(self, commit):
        return EndTxnRequest(committed=commit, **self.identity)

    def describe(self):
        return DescribeTransactionsRequest(transactional_ids=[self.name])

    def marker(self, topic, commit, partitions=(0,), **fields):
        marker = WritableTxnMarker(
            producer_id=self.id,
            producer_epoch=self.epoch,
            transaction_result=commit,
            topics=[WritableTxnMarkerTopic(name=topic.name, partition_indexes=list(partitions))],
            **fields,
        )
        return WriteTxnMarkersRequest(markers=[marker])
