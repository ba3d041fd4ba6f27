"""Ordering and back-pressure, as a client on a socket sees them."""

import select

import pytest

from tests.support.names import unique_name
from tests.support.topics import create_topic, fetch_request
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
