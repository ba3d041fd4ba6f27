"""Ordering and back-pressure, as a client on a socket sees them."""

import select
from contextlib import ExitStack

import pytest

from tests.support.names import unique_name
from tests.support.server import Server
from tests.support.topics import create_topic, fetch_request, list_offsets_request, produce_request
from tests.support.wire import Connection
from tinybroker_protocol import records
from tinybroker_protocol.messages.api_versions_request import ApiVersionsRequest
from tinybroker_protocol.messages.produce_request import (
    PartitionProduceData,
    ProduceRequest,
    TopicProduceData,
)

LONGER_THAN_THE_TEST_MS = 3_600_000


@pytest.fixture
def topic(connection):
    return create_topic(connection, unique_name("connection"))


def produce(topic, value, compression=records.Compression.NONE):
    batch = records.build_batch([records.Record(None, value, 1)], compression=compression)
    data = TopicProduceData(topic_id=topic.id, partition_data=[PartitionProduceData(records=batch)])
    return ProduceRequest(acks=-1, timeout_ms=30_000, topic_data=[data])


def long_poll(topic):
    return fetch_request(topic, {0: 0}, min_bytes=1, max_wait_ms=LONGER_THAN_THE_TEST_MS)


def base_offset(response):
    return response.responses[0].partition_responses[0].base_offset


def test_a_long_pipeline_is_answered_in_order(connection, topic):
    for number in range(500):
        connection.send(produce(topic, b"%d" % number))
    assert [base_offset(connection.receive()) for _ in range(500)] == list(range(500))


def test_a_batch_validated_off_the_loop_is_not_overtaken(connection, topic):
    connection.send(produce(topic, bytes(20 << 20), records.Compression.ZSTD))
    connection.send(produce(topic, b"small"))
    assert [base_offset(connection.receive()) for _ in range(2)] == [0, 1]


def test_a_waiting_fetch_is_answered_when_a_request_queues_behind_it(connection, topic):
    connection.send(long_poll(topic))
    connection.send(ApiVersionsRequest(), 0)
    assert connection.receive().responses[0].partitions[0].records == b""
    assert connection.receive().api_keys


def test_a_client_with_two_fetches_always_in_flight_does_not_spin(
    tinybroker_address, connection, topic
):
    connection.send(long_poll(topic))
    connection.send(long_poll(topic))
    connection.receive()
    connection.send(long_poll(topic))
    with Connection(tinybroker_address) as other:
        other.call(ApiVersionsRequest(), 0)
        assert not select.select([connection.socket], [], [], 0)[0]
        other.call(produce(topic, b"a"))
    assert connection.receive().responses[0].partitions[0].records


def test_a_client_that_stops_reading_holds_up_only_itself(tinybroker_address, connection, topic):
    connection.call(produce(topic, bytes(900_000)))
    for _ in range(100):
        connection.send(fetch_request(topic, {0: 0}))
    connection.send(produce(topic, b"behind the unread answers"))
    with Connection(tinybroker_address) as other:
        assert base_offset(other.call(produce(topic, b"from another client"))) == 1
    for _ in range(100):
        connection.receive()
    assert base_offset(connection.receive()) == 2


def test_requests_and_responses_that_take_many_slices_keep_their_order(connection, topic):
    many = range(5000)
    connection.send(list_offsets_request(topic, dict.fromkeys(many, -1)))
    connection.send(produce(topic, b"a"))
    connection.send(list_offsets_request(topic, dict.fromkeys(many[:1500], -1)))
    connection.send(ApiVersionsRequest(), 0)
    before = connection.receive().topics[0].partitions
    assert [each.partition_index for each in before] == list(many) and before[0].offset == 0
    assert base_offset(connection.receive()) == 0
    assert connection.receive().topics[0].partitions[0].offset == 1
    assert connection.receive().api_keys


def test_a_large_fetch_that_waits_is_answered_when_a_request_queues_behind_it(connection, topic):
    request = long_poll(topic)
    request.topics[0].partitions *= 3000
    connection.send(request)
    connection.send(ApiVersionsRequest(), 0)
    assert connection.receive().responses[0].partitions[0].records == b""
    assert connection.receive().api_keys


def test_a_write_to_very_many_partitions_is_not_overtaken(connection):
    wide = create_topic(connection, unique_name("wide"), 300)
    batch = records.build_batch([records.Record(None, b"a", 1)])
    connection.send(produce_request(wide, dict.fromkeys(wide.partitions, batch)))
    connection.send(produce_request(wide, {299: batch}))
    answers = connection.receive().responses[0].partition_responses
    assert [(each.index, each.base_offset) for each in answers] == [(n, 0) for n in range(300)]
    assert base_offset(connection.receive()) == 1


def test_readers_of_large_records_take_turns_and_none_is_closed(tmp_path):
    settings = {"max.buffered.bytes": 1 << 20, "message.max.bytes": 32 << 20}
    with Server(tmp_path, settings=settings) as node, ExitStack() as stack:
        first, second, other = (
            stack.enter_context(Connection(node.bootstrap_servers)) for _ in "abc"
        )
        large, small = create_topic(other, "large"), create_topic(other, "small")
        other.call(produce(large, bytes(16 << 20)))
        for _ in range(2):
            other.call(produce(small, bytes(1000)))

        def size(response):
            return len(response.responses[0].partitions[0].records)

        first.send(fetch_request(large, {0: 0}))
        select.select([first.socket], [], [])
        assert size(second.call(fetch_request(large, {0: 0}, max_wait_ms=1))) == 0
        one_byte = {"partition_max_bytes": 1}
        assert 1000 < size(other.call(fetch_request(small, {0: 0}, partition=one_byte))) < 2000
        assert size(first.receive()) > 16 << 20
        assert size(second.call(fetch_request(large, {0: 0}))) > 16 << 20


def test_a_fetch_that_names_an_impossible_topic_is_not_kept_as_a_session(connection, topic):
    def fetch(name, **session):
        return connection.call(fetch_request(topic._replace(name=name), {0: 0}, **session), 12)

    assert fetch("x" * 250, session_epoch=0).session_id == 0
    session_id = fetch(topic.name, session_epoch=0).session_id
    assert session_id != 0 == fetch("x" * 250, session_id=session_id, session_epoch=1).session_id
