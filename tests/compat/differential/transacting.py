"""What the scenarios with transactions share."""

from tests.compat.differential.answers import error_codes
from tests.support.topics import fetch_request
from tests.support.transactions import (
    FIND_ONE_COORDINATOR,
    OLD_ADD_PARTITIONS,
    OLD_END_TXN,
    OLD_PRODUCE,
    READ_COMMITTED,
    Producer,
    succeeded,
)
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.end_txn_request import EndTxnRequest
from tinybroker_protocol.messages.produce_request import ProduceRequest

UNUSED_ID = 1 << 50


def fenced_error(peer, first_with_fenced=2):
    older = peer.version < first_with_fenced
    return ErrorCode.INVALID_PRODUCER_EPOCH if older else ErrorCode.PRODUCER_FENCED


def new_producer(peer, label="producer", **options):
    """With a label that was used before, it fences the earlier one."""
    producer = Producer(peer.name(label))
    peer.call(producer.find(), FIND_ONE_COORDINATOR, until=succeeded)
    return producer.adopt(peer.call(producer.init(**options), until=succeeded))


def set_up(peer, request, version):
    response = peer.call(request, version)
    assert not error_codes(response), response
    return response


def write(peer, producer, topic, value=b"value", *, old=False, sequence=0, partitions=(0,)):
    """Write in the producer's transaction, which begins if it has to."""
    if old:
        set_up(peer, producer.add(topic, partitions), OLD_ADD_PARTITIONS)
    request = producer.produce(topic, value, sequence=sequence, partitions=partitions)
    set_up(peer, request, OLD_PRODUCE if old else ProduceRequest.MAX_VERSION)


def end(peer, producer, commit, *, old=False):
    version = OLD_END_TXN if old else EndTxnRequest.MAX_VERSION
    producer.adopt(set_up(peer, producer.end(commit), version))
    await_state(peer, producer, "CompleteCommit" if commit else "CompleteAbort")


def await_state(peer, producer, state):
    """Kafka writes its markers after it has answered. The description is compared."""
    peer.check(
        producer.describe(), until=lambda got: got.transaction_states[0].transaction_state == state
    )


def check_log(peer, topic, offset=0, **fields):
    """Compare what a consumer gets, and return the answer for the first partition."""
    offsets = dict.fromkeys(topic.partitions, offset)
    request = fetch_request(topic, offsets, **{"isolation_level": READ_COMMITTED, **fields})
    return peer.check(request).responses[0].partitions[0]
