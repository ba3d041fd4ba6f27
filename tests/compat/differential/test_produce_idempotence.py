"""Produce: sequences and epochs of idempotent producers."""

from tests.compat.differential.harness import Difference, scenario
from tests.compat.differential.partitions import delete_records_request
from tests.support.batches import batch
from tests.support.topics import fetch_request, produce_request
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.produce_request import ProduceRequest

OUT_OF_ORDER = ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER
RETRY = Difference("time-of-a-retry", "log_append_time_ms")
LAST_SEQUENCE = 2**31 - 1


class Producer:
    """A broker does not ask where a producer's id came from."""

    def __init__(self, peer, topic, producer_id=1 << 40):
        self._peer = peer
        self._topic = topic
        self._id = producer_id

    def check(self, sequence, *errors, epoch=0, count=1, index=0):
        records = batch(*[b"v"] * count, producer=(self._id, epoch, sequence))
        self._peer.check(produce_request(self._topic, {index: records}), *errors, differs=RETRY)


@scenario(ProduceRequest)
def test_a_retry_of_any_of_the_last_five_batches_gets_its_first_offset(peer):
    topic = peer.topic()
    producer = Producer(peer, topic)
    for sequence in [*range(0, 12, 2), *range(2, 12, 2)]:
        producer.check(sequence, count=2)
    producer.check(0, OUT_OF_ORDER, count=2)
    peer.check(fetch_request(topic, {0: 0}))


@scenario(ProduceRequest)
def test_a_gap_or_an_overlap_in_the_sequence_is_refused(peer):
    producer = Producer(peer, peer.topic())
    producer.check(0, count=2)
    producer.check(3, OUT_OF_ORDER)
    producer.check(1, OUT_OF_ORDER, count=2)
    producer.check(0, OUT_OF_ORDER)
    producer.check(2)


@scenario(ProduceRequest)
def test_sequences_are_kept_by_producer_and_partition(peer):
    topic = peer.topic(partitions=2)
    one, other = Producer(peer, topic), Producer(peer, topic, producer_id=1 << 41)
    for producer, index in [(one, 0), (other, 0), (one, 1), (other, 0)]:
        producer.check(0, index=index)
    peer.check(fetch_request(topic, {0: 0, 1: 0}))


@scenario(ProduceRequest)
def test_a_new_epoch_starts_at_sequence_0_and_fences_the_old_one(peer):
    producer = Producer(peer, peer.topic())
    producer.check(0, epoch=3)
    producer.check(1, OUT_OF_ORDER, epoch=4)
    producer.check(0, epoch=4)
    producer.check(1, ErrorCode.INVALID_PRODUCER_EPOCH, epoch=3)
    producer.check(0, ErrorCode.INVALID_PRODUCER_EPOCH, epoch=3)


@scenario(ProduceRequest)
def test_an_unknown_producer_may_start_at_any_sequence(peer):
    topic = peer.topic()
    Producer(peer, topic).check(7)
    Producer(peer, topic, producer_id=1 << 41).check(9, epoch=2)


@scenario(ProduceRequest)
def test_the_sequence_wraps_to_0(peer):
    producer = Producer(peer, peer.topic())
    producer.check(LAST_SEQUENCE - 1, count=3)
    producer.check(LAST_SEQUENCE - 1, count=3)
    producer.check(0, OUT_OF_ORDER)
    producer.check(1)


@scenario(ProduceRequest)
def test_a_producer_is_remembered_after_its_records_are_deleted(peer):
    topic = peer.topic()
    producer = Producer(peer, topic)
    producer.check(0, count=2)
    peer.call(delete_records_request(topic, {0: 2}))
    producer.check(0, count=2)
    producer.check(5, OUT_OF_ORDER)
    producer.check(2)
