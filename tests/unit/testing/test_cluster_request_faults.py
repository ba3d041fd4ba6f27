import time

import pytest

import tinybroker
from tests.support.batches import batch
from tests.support.plain import BY_NAME, metadata, produce, values
from tests.support.topics import Topic, fetch_request, produce_request
from tests.support.wire import Connection
from tinybroker import ArgumentError
from tinybroker_protocol.codec import ZERO_UUID
from tinybroker_protocol.errors import ErrorCode

REFUSED, OK = ErrorCode.NOT_ENOUGH_REPLICAS, ErrorCode.NONE


@pytest.fixture
def node(single):
    single.create_topic("orders")
    return single.nodes[0]


def test_a_failed_request_is_not_applied_and_the_fault_wears_off(single, node):
    fault = single.fail("Produce", error="NOT_ENOUGH_REPLICAS", times=2)
    assert [produce(node, "orders", v) for v in (b"a", b"b", b"c")] == [REFUSED, REFUSED, OK]
    assert (fault.hits, fault.active, values(single, "orders")) == (2, False, [b"c"])


def test_a_fault_matches_only_its_topic_and_client(single, node):
    single.create_topic("other")
    with single.fail("Produce", error=REFUSED.name, topic="orders", client_id="app", times=None):
        assert produce(node, "other", b"a", client_id="app") == OK
        assert produce(node, "orders", b"a") == OK
        assert [produce(node, "orders", b"a", client_id="app") for _ in range(3)] == [REFUSED] * 3
    assert produce(node, "orders", b"a", client_id="app") == OK


def test_a_topic_is_matched_where_a_request_has_only_its_id(single, node):
    topic = Topic("", metadata(node, "orders").topics[0].topic_id)
    fault = single.delay("Fetch", seconds=0, topic="orders")
    with Connection(node.address) as connection:
        connection.call(fetch_request(topic, {0: 0}))
    assert fault.hits == 1


def test_times_counts_across_nodes_and_survives_a_restart(trio):
    fault = trio.fail("Produce", error=REFUSED.name, times=2)
    trio.nodes[0].restart()
    answers = [produce(node, "orders", b"a") for node in trio.nodes]
    assert (answers[:2], fault.hits) == ([REFUSED, REFUSED], 2)
    assert answers[2] != REFUSED


def test_a_delayed_request_is_not_overtaken_on_its_connection(single, node):
    single.delay("Produce", seconds=0.2)
    started = time.monotonic()
    with Connection(node.address) as connection:
        for value in (b"a", b"b"):
            connection.send(produce_request(Topic("orders", ZERO_UUID), {0: batch(value)}), BY_NAME)
        connection.receive()
        assert time.monotonic() - started >= 0.19
        connection.receive()
    assert values(single, "orders") == [b"a", b"b"]


def test_a_dropped_response_leaves_the_write_applied(single, node):
    fault = single.drop_response("Produce")
    with pytest.raises(ConnectionError):
        produce(node, "orders", b"a")
    assert produce(node, "orders", b"a") == OK
    assert (fault.hits, values(single, "orders")) == (1, [b"a", b"a"])


def test_neither_the_clusters_own_calls_nor_replication_trip_a_fault(trio):
    faults = [trio.drop_response(api, times=None) for api in ("Produce", "Fetch", "Metadata")]
    trio.log("orders").append(b"a")
    assert values(trio, "orders") == [b"a"]
    assert ([fault.hits for fault in faults], trio.requests()) == ([0, 0, 0], [])


def test_requests_show_who_asked_what_and_the_errors_returned(single, node):
    fault = single.fail("Produce", error=REFUSED.name)
    produce(node, "orders", b"a", client_id="app")
    produce(node, "orders", b"b")
    metadata(node, "missing")
    unknown = ("UNKNOWN_TOPIC_OR_PARTITION",)
    assert single.requests() == [
        tinybroker.Request("Produce", BY_NAME, 1, "app", ("orders",), (REFUSED.name,), fault),
        tinybroker.Request("Produce", BY_NAME, 1, "tests", ("orders",)),
        tinybroker.Request("Metadata", 13, 1, "tests", ("missing",), unknown),
    ]
    assert len(single.requests("Produce")) == len(single.requests(topic="orders")) == 2
    assert len(single.requests(client_id="app")) == 1


@pytest.mark.parametrize(
    ("inject", "message"),
    [
        (lambda c: c.drop_response("produce"), "Did you mean 'Produce'.*Valid: .*Fetch"),
        (lambda c: c.requests("Prodcue"), "Did you mean 'Produce'"),
        (lambda c: c.fail("Produce", error="NotEnoughReplicas"), "mean 'NOT_ENOUGH_REPLICAS'"),
        (lambda c: c.fail("Produce", error="NONE"), "no error 'NONE'.*Valid: .*CORRUPT_MESSAGE"),
        (lambda c: c.drop_response("Heartbeat", topic="orders"), "name no topic"),
        (lambda c: c.drop_response("Produce", topic={"a", "b"}), "topic must be str, not set"),
        (lambda c: c.delay("Fetch", seconds=1, client_id=b"a"), "client_id must be str, not bytes"),
        (lambda c: c.drop_response("Produce", times=0), "times must be"),
        (lambda c: c.delay("Fetch", seconds=-1), "seconds must be"),
    ],
)
def test_a_fault_that_could_never_fire_is_refused_at_once(single, inject, message):
    with pytest.raises(ArgumentError, match=message):
        inject(single)
