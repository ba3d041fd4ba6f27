"""Looking at transactions and producers."""

from tests.compat.differential.harness import scenario
from tests.compat.differential.partitions import absent_topic, append
from tests.compat.differential.transacting import await_state, end, new_producer, write
from tests.support.batches import batch
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.describe_producers_request import (
    DescribeProducersRequest,
    TopicRequest,
)
from tinybroker_protocol.messages.describe_transactions_request import DescribeTransactionsRequest
from tinybroker_protocol.messages.list_transactions_request import ListTransactionsRequest


def producers_request(name, *indexes):
    topics = [TopicRequest(name=name, partition_indexes=list(indexes))]
    return DescribeProducersRequest(topics=topics)


def listed(peer, producers, *errors, **filters):
    """The names of those of `producers` that are listed. Other scenarios' ids are left out."""
    names = [producer.name for producer in producers]

    def own(response):
        found = {each.transactional_id: each for each in response.transaction_states}
        return [found[name] for name in names if name in found]

    response = peer.check(
        ListTransactionsRequest(**filters),
        *errors,
        view=lambda got: (got.error_code, got.unknown_state_filters, own(got)),
    )
    return {each.transactional_id for each in own(response)}


@scenario(DescribeTransactionsRequest)
def test_a_transaction_is_described_in_each_state(peer):
    topic, producer = peer.topic(partitions=2), new_producer(peer)
    await_state(peer, producer, "Empty")
    for commit in (True, False):
        write(peer, producer, topic, partitions=(0, 1))
        await_state(peer, producer, "Ongoing")
        end(peer, producer, commit)
    request = DescribeTransactionsRequest(transactional_ids=[producer.name, peer.name("none"), ""])
    errors = ErrorCode.TRANSACTIONAL_ID_NOT_FOUND, ErrorCode.INVALID_REQUEST
    peer.check(request, *errors, view=lambda got: [e.error_code for e in got.transaction_states])
    peer.check(DescribeTransactionsRequest())


@scenario(ListTransactionsRequest)
def test_transactions_are_listed_by_state_and_producer(peer):
    both = idle, busy = new_producer(peer, "idle"), new_producer(peer, "busy")
    write(peer, busy, peer.topic())
    assert listed(peer, both) == {idle.name, busy.name}
    assert listed(peer, both, state_filters=["Ongoing", "ongoing"]) == {busy.name}
    assert listed(peer, both, state_filters=["Asleep"]) == set()
    assert listed(peer, both, state_filters=["Dead", "PrepareEpochFence"]) == set()
    assert listed(peer, both, producer_id_filters=[idle.id]) == {idle.name}
    assert listed(peer, both, producer_id_filters=[idle.id], state_filters=["Ongoing"]) == set()
    if peer.version >= 1:
        assert listed(peer, both, duration_filter=3_600_000) == {idle.name}  # it has no start
    end(peer, busy, commit=False)


@scenario(ListTransactionsRequest, since=2)
def test_transactions_are_listed_by_a_pattern_for_the_whole_id(peer):
    both = first, second = new_producer(peer, "first"), new_producer(peer, "second")
    assert listed(peer, both, transactional_id_pattern="fir.*") == {first.name}
    assert listed(peer, both, transactional_id_pattern="fir") == set()
    assert listed(peer, both, transactional_id_pattern="") == {first.name, second.name}
    listed(peer, both, ErrorCode.INVALID_REGULAR_EXPRESSION, transactional_id_pattern="(")


@scenario(DescribeProducersRequest)
def test_a_partition_describes_its_producers(peer):
    topic, old, new = peer.topic(partitions=2), new_producer(peer, "a"), new_producer(peer, "b")
    request = producers_request(topic.name, 0, 1)

    def by_producer(response):
        partitions = response.topics[0].partitions
        return [tuple(sorted(p.active_producers, key=lambda e: e.producer_id)) for p in partitions]

    append(peer, topic, batch(b"nobody's"))
    peer.check(request)
    write(peer, old, topic, old=True)
    write(peer, new, topic)
    peer.check(request, view=by_producer)
    end(peer, old, commit=True, old=True)
    end(peer, new, commit=False)
    peer.check(request, view=by_producer)
    unknown = ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
    peer.check(producers_request(topic.name, 2, -1), unknown)
    peer.check(producers_request(absent_topic(peer).name, 0), unknown)
    peer.check(producers_request("not a name", 0), ErrorCode.INVALID_TOPIC_EXCEPTION)
