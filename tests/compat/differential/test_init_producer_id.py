"""InitProducerId, for producers that are idempotent but not transactional."""

from tests.compat.differential.harness import scenario
from tests.support.batches import batch
from tests.support.topics import fetch_request, produce_request
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.init_producer_id_request import InitProducerIdRequest


def new_id(peer, **fields):
    """Kafka's first answer is that it has no block of ids yet."""
    request = InitProducerIdRequest(transactional_id=None, **fields)
    return peer.check(request, until=lambda response: response.error_code == ErrorCode.NONE)


@scenario(InitProducerIdRequest)
def test_each_request_gets_a_new_id_to_write_with(peer):
    topic = peer.topic()
    first = new_id(peer)
    second = new_id(peer, producer_id=first.producer_id, producer_epoch=0)
    for each in (first, second):
        producer = (each.producer_id, each.producer_epoch, 0)
        peer.check(produce_request(topic, {0: batch(b"a", producer=producer)}))
    peer.check(fetch_request(topic, {0: 0}))


@scenario(InitProducerIdRequest, since=3)
def test_an_id_and_an_epoch_come_together_or_not_at_all(peer):
    for fields in ({"producer_id": 5}, {"producer_epoch": 0}):
        request = InitProducerIdRequest(transactional_id=None, **fields)
        peer.check(request, ErrorCode.INVALID_REQUEST)
