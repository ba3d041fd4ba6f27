"""Fetch: offsets, limits, waiting and epochs."""

import time

from tests.compat.differential.harness import Difference, scenario
from tests.compat.differential.partitions import (
    absent_topic,
    append,
    delete_records_request,
    unknown_topic_error,
)
from tests.support.batches import batch
from tests.support.topics import fetch_request
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.delete_topics_request import DeleteTopicsRequest
from tinybroker_protocol.messages.fetch_request import FetchRequest, ReplicaState

BATCH = batch(b"a" * 100, b"b" * 100)
LONGER_THAN_ANY_TEST_MS = 600_000


def filled_topic(peer, partitions=1):
    """A topic with three batches of two records in each partition."""
    topic = peer.topic(partitions)
    for index in topic.partitions:
        append(peer, topic, BATCH, BATCH, BATCH, index=index)
    return topic


def long_poll(topic, offsets, min_bytes=1):
    return fetch_request(topic, offsets, min_bytes=min_bytes, max_wait_ms=LONGER_THAN_ANY_TEST_MS)


@scenario(FetchRequest)
def test_reading_starts_with_the_batch_that_holds_the_offset(peer):
    topic = filled_topic(peer)
    for isolation_level in (0, 1):
        for offset in (0, 3, 5, 6):
            peer.check(fetch_request(topic, {0: offset}, isolation_level=isolation_level))


@scenario(FetchRequest)
def test_an_offset_outside_the_log_is_out_of_range(peer):
    topic = filled_topic(peer)
    peer.call(delete_records_request(topic, {0: 3}))
    for offset in (-1, 2, 7, 2**63 - 1):
        peer.check(long_poll(topic, {0: offset}), ErrorCode.OFFSET_OUT_OF_RANGE)
    peer.check(fetch_request(topic, {0: 7}, isolation_level=1), ErrorCode.OFFSET_OUT_OF_RANGE)
    peer.check(fetch_request(topic, {0: 3}))


@scenario(FetchRequest)
def test_an_unknown_partition_fails_alone(peer):
    topic = filled_topic(peer)
    peer.check(fetch_request(topic, {-1: 0, 0: 4, 1: 0}), ErrorCode.UNKNOWN_TOPIC_OR_PARTITION)
    peer.check(long_poll(absent_topic(peer), {0: 0, 1: 0}), unknown_topic_error(peer))
    peer.check(long_poll(topic, {}))


@scenario(FetchRequest)
def test_only_the_first_batch_of_an_answer_may_break_the_limits(peer):
    topic = filled_topic(peer, partitions=3)
    size = len(BATCH)
    for offsets in ({0: 0, 1: 0, 2: 0}, {2: 6, 1: 2, 0: 0}):
        for limit in (0, 1, size, 2 * size - 1, 2 * size, 4 * size):
            by_partition = {"partition_max_bytes": limit}
            peer.check(fetch_request(topic, offsets, partition=by_partition), ordered=True)
            peer.check(fetch_request(topic, offsets, max_bytes=limit), ordered=True)


@scenario(FetchRequest)
def test_a_partition_that_is_named_twice_is_answered_once(peer):
    topic = filled_topic(peer)
    request = fetch_request(topic, {0: 0})
    request.topics += fetch_request(topic, {0: 4}).topics
    peer.check(request)


@scenario(FetchRequest)
def test_a_fetch_that_finds_too_little_waits_out_its_time(peer):
    topic = filled_topic(peer)
    for offset, min_bytes in [(6, 1), (4, len(BATCH) + 1)]:
        start = time.monotonic()
        peer.check(fetch_request(topic, {0: offset}, min_bytes=min_bytes, max_wait_ms=50))
        assert time.monotonic() - start > 0.04
    peer.check(long_poll(topic, {0: 6}, min_bytes=0))
    peer.check(long_poll(topic, {0: 4}, min_bytes=len(BATCH)))


@scenario(FetchRequest)
def test_a_waiting_fetch_is_answered_once_enough_has_arrived(peer):
    topic = peer.topic(partitions=2)
    pending = peer.begin(long_poll(topic, {0: 0, 1: 0}, min_bytes=len(BATCH) + 1))
    append(peer, topic, BATCH, index=1)
    append(peer, topic, BATCH, index=0)
    pending.check()


@scenario(FetchRequest)
def test_a_waiting_fetch_ends_when_its_topic_is_deleted(peer):
    topic = peer.topic()
    pending = peer.begin(long_poll(topic, {0: 0}))
    peer.call(fetch_request(topic, {0: 0}, min_bytes=1, max_wait_ms=50))  # it is waiting by now
    peer.call(DeleteTopicsRequest(topic_names=[topic.name], timeout_ms=30_000), 5)
    deleted = Difference("deleted-while-waiting", "error_code")
    response = pending.check(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, differs=deleted)
    peer.expect(
        deleted,
        response.responses[0].partitions[0].error_code,
        ours=unknown_topic_error(peer),
        kafka=ErrorCode.UNKNOWN_TOPIC_OR_PARTITION,
    )


@scenario(FetchRequest)
def test_zstd_is_served_in_every_version(peer):
    topic = peer.topic(config={"compression.type": "zstd"})
    append(peer, topic, BATCH)
    peer.check(fetch_request(topic, {0: 0}))


@scenario(FetchRequest, since=9)
def test_the_leader_epoch_must_be_the_current_one(peer):
    topic = filled_topic(peer)
    for epoch, errors in [(0, []), (-2, []), (1, [ErrorCode.UNKNOWN_LEADER_EPOCH])]:
        peer.check(fetch_request(topic, {0: 4}, partition={"current_leader_epoch": epoch}), *errors)


@scenario(FetchRequest, since=12)
def test_a_reader_that_is_ahead_of_its_epoch_is_told_where_it_diverged(peer):
    topic = filled_topic(peer)
    for offset in (4, 6, 7):
        peer.check(fetch_request(topic, {0: offset}, partition={"last_fetched_epoch": 0}))
    request = fetch_request(topic, {0: 4}, partition={"last_fetched_epoch": 1})
    peer.check(request, ErrorCode.OFFSET_OUT_OF_RANGE)


@scenario(FetchRequest)
def test_a_node_that_is_no_replica_cannot_fetch_as_one(peer):
    topic = filled_topic(peer)
    stranger = {"replica_id": 99, "replica_state": ReplicaState(replica_id=99)}
    hint = Difference("hint-for-replicas", "node_endpoints")
    request = fetch_request(topic, {0: 0}, **stranger)
    peer.check(request, ErrorCode.NOT_LEADER_OR_FOLLOWER, differs=hint)


@scenario(FetchRequest, since=FetchRequest.MAX_VERSION)
def test_a_waiting_fetch_is_answered_when_a_request_queues_behind_it(peer):
    topic, connection = peer.topic(), peer.connect()
    wait_ms = 200 if peer.is_kafka else 30_000
    start = time.monotonic()
    connection.send(fetch_request(topic, {0: 0}, min_bytes=1, max_wait_ms=wait_ms))
    connection.send(fetch_request(topic, {0: 0}))
    peer.note(connection.receive())
    waited_it_out = time.monotonic() - start > 0.9 * wait_ms / 1000
    peer.expect(Difference("fetch-yields"), waited_it_out, ours=False, kafka=True)
    peer.check(fetch_request(topic, {0: 0}))
