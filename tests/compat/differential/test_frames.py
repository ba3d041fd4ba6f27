"""Malformed frames, unknown APIs, and the order of answers on a connection."""

import struct

import pytest

from tests.compat.differential.frames import MALFORMED, NEWEST, TOLERATED, frame
from tests.compat.differential.harness import scenario
from tests.support.batches import batch
from tests.support.topics import fetch_request, list_offsets_request, produce_request
from tinybroker_protocol import framing
from tinybroker_protocol.api_keys import ApiKey
from tinybroker_protocol.messages.list_offsets_request import ListOffsetsRequest
from tinybroker_protocol.messages.produce_request import ProduceRequest


@pytest.mark.parametrize("data", MALFORMED.values(), ids=MALFORMED)
@scenario(ListOffsetsRequest, since=NEWEST)
def test_a_malformed_frame_closes_its_own_connection_only(peer, data):
    peer.check(ListOffsetsRequest())
    peer.check_frame(data, closes=True)
    peer.check(ListOffsetsRequest())


@pytest.mark.parametrize("data", TOLERATED.values(), ids=TOLERATED)
@scenario(ListOffsetsRequest, since=NEWEST)
def test_a_harmless_oddity_is_answered(peer, data):
    peer.check_frame(data, closes=False)
    peer.check(ListOffsetsRequest())


@scenario(ProduceRequest, since=0, until=2)
def test_the_oldest_versions_of_produce_are_advertised_but_close_the_connection(peer):
    body = struct.pack(">hii", 1, 1000, 0)
    peer.check_frame(frame(ApiKey.PRODUCE, peer.version, body), closes=True)


@scenario(ListOffsetsRequest, since=NEWEST)
def test_a_frame_may_arrive_a_byte_at_a_time(peer):
    connection = peer.connect()
    data = framing.encode_request(list_offsets_request(peer.topic(), {0: -1}), NEWEST, 1, "tests")
    for byte in data[:-1]:
        connection.socket.sendall(bytes([byte]))
        peer.call(ListOffsetsRequest())  # a turn for the broker to read it
    peer.check_frame(data[-1:], closes=False, connection=connection)


@scenario(ProduceRequest, since=ProduceRequest.MAX_VERSION, nodes=1)  # it reads after acks=1
def test_a_request_waits_for_those_before_it_on_its_connection(peer):
    topic, connection = peer.topic(), peer.connect()
    requests = [
        fetch_request(topic, {0: 0}, min_bytes=1, max_wait_ms=50),
        produce_request(topic, {0: batch(b"a")}),
        list_offsets_request(topic, {0: -1}),
        produce_request(topic, {0: batch(b"b")}, acks=1),
        fetch_request(topic, {0: 0}),
    ]
    for request in requests:
        connection.send(request)
    peer.note(tuple(connection.receive() for _ in requests))
    peer.check(produce_request(topic, {0: batch(b"c")}))
