"""The limits on connections, as clients on sockets meet them."""

import contextlib
import select
import socket
import sys

import pytest

import tinybroker
from tests.support.batches import batch
from tests.support.metrics import METRICS, metric
from tests.support.processes import free_ports
from tests.support.server import Server
from tests.support.topics import create_topic, fetch_request, produce_request
from tests.support.waiting import wait_until
from tests.support.wire import Connection
from tinybroker.rpc.channel import NODE_CLIENT_ID
from tinybroker.server.apis.dispatch import MAX_REQUEST_ELEMENTS
from tinybroker.server.network.close_log import LINES_PER_CAUSE
from tinybroker_protocol import framing
from tinybroker_protocol.messages.api_versions_request import ApiVersionsRequest
from tinybroker_protocol.messages.list_config_resources_request import ListConfigResourcesRequest
from tinybroker_protocol.messages.metadata_request import MetadataRequest

MIB = 1 << 20


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def start(stack, tmp_path):
    def start(settings=None, name="1", **options):
        return stack.enter_context(Server(tmp_path / name, settings=settings, **options))

    return start


@pytest.fixture
def connect(stack):
    return lambda server: stack.enter_context(Connection(server.bootstrap_servers))


def is_served(connection):
    with contextlib.suppress(ConnectionError):
        return bool(connection.call(ApiVersionsRequest(), 0).api_keys)
    return False


def is_closed(connection):
    with contextlib.suppress(ConnectionError):
        return connection.socket.recv(1) == b""
    return True


@pytest.mark.parametrize("setting", ["max.connections", "max.connections.per.ip"])
def test_a_connection_too_many_is_closed_until_another_leaves(start, connect, setting):
    server = start({setting: 2})
    first, second = connect(server), connect(server)
    assert is_served(first) and is_served(second)
    assert not is_served(connect(server))
    assert f"has 2 connections already ({setting})" in server.log.replace("have", "has")
    assert is_served(first)
    second.close()
    wait_until(lambda: is_served(connect(server)), "the free place")


@pytest.mark.skipif(sys.platform != "linux", reason="it needs a second loopback address")
def test_the_limit_for_one_address_leaves_room_for_another(start, connect):
    server = start({"max.connections.per.ip": 1})
    assert is_served(connect(server))
    with socket.create_connection((server.host, server.port), 60, ("127.0.0.2", 0)) as other:
        other.sendall(framing.encode_request(ApiVersionsRequest(), 0, 1, "other"))
        assert other.recv(1)


def test_a_node_joins_while_clients_have_every_connection(start, connect):
    first = start({"max.connections": 1})
    holder = connect(first)
    assert is_served(holder)
    silent = connect(first)
    start(name="2", join=first.bootstrap_servers)
    wait_until(lambda: len(holder.call(MetadataRequest(topics=[])).brokers) == 2, "the new node")
    assert is_closed(silent)


def test_clients_cannot_take_the_descriptors_that_the_logs_need(start, connect):
    server = start(prefix=["sh", "-c", 'ulimit -n 128 && exec "$@"', "sh"])
    writer = connect(server)
    topic = create_topic(writer, "many-files", 100)
    served = sum(is_served(connect(server)) for _ in range(150))
    assert 32 < served < 96 and "ulimit -n" in server.log
    request = produce_request(topic, dict.fromkeys(topic.partitions, batch(b"kept")))
    (answer,) = writer.call(request).responses
    assert [each.error_code for each in answer.partition_responses] == [0] * 100


def test_an_idle_connection_is_closed_but_not_one_that_waits_for_an_answer(start, connect):
    server = start({"connections.max.idle.ms": 1000})
    waiting = connect(server)
    topic = create_topic(waiting, "awaited")
    waiting.send(fetch_request(topic, {0: 0}, min_bytes=1, max_wait_ms=3_600_000))
    idle, unfinished = connect(server), connect(server)
    unfinished.socket.sendall(framing.SIZE.pack(100))
    assert is_closed(idle) and is_closed(unfinished)
    connect(server).call(produce_request(topic, {0: batch(b"at last")}))
    assert waiting.receive().responses[0].partitions[0].records


def test_past_the_budget_the_connection_longest_without_progress_goes(start, connect):
    server = start({"max.buffered.bytes": 5 * MIB}, arguments=METRICS)
    stalest, *others = [connect(server) for _ in range(3)]
    for count, connection in enumerate([stalest, *others], 1):
        connection.socket.sendall(framing.SIZE.pack(50 * MIB) + bytes(2 * MIB - 4))
        wanted = min(count, 2) * 2 * MIB
        wait_until(lambda wanted=wanted: metric(server, "buffered_bytes") == wanted, "the count")
    assert is_closed(stalest)
    assert not select.select([each.socket for each in others], [], [], 0)[0]
    assert server.log.count("(max.buffered.bytes)") == 1
    for connection in others:
        connection.close()
    wait_until(lambda: metric(server, "buffered_bytes") == 0, "the bytes to be released")


def test_fetch_answers_shrink_with_the_budget_and_a_lone_request_may_pass_it(start, connect):
    server = start({"max.buffered.bytes": MIB, "message.max.bytes": 10 * MIB}, arguments=METRICS)
    client = connect(server)
    topic = create_topic(client, "shrunk")
    for value in [bytes(100_000)] * 8 + [bytes(4 * MIB)]:
        client.call(produce_request(topic, {0: batch(value)}))

    def fetched(offset):
        request = fetch_request(topic, {0: offset}, max_bytes=50 * MIB)
        return len(client.call(request).responses[0].partitions[0].records)

    assert fetched(8) > 4 * MIB
    wait_until(lambda: metric(server, "buffered_bytes") == 0, "the bytes to be released")
    assert fetched(0) // 100_000 == 5
    connect(server).socket.sendall(framing.SIZE.pack(MIB) + bytes(MIB // 2))
    wait_until(lambda: metric(server, "buffered_bytes") > MIB // 2, "the unfinished request")
    assert fetched(0) // 100_000 == 2


def test_a_request_may_have_only_so_many_elements_for_the_clusters_size(start, connect):
    server = start()
    connection = connect(server)
    connection.call(ListConfigResourcesRequest(resource_types=[2] * MAX_REQUEST_ELEMENTS))
    with pytest.raises(ConnectionError):
        connection.call(ListConfigResourcesRequest(resource_types=[2] * (MAX_REQUEST_ELEMENTS + 1)))
    assert "resource_types takes the message over the limit" in server.log
    connection = connect(server)
    create_topic(connection, "more-to-name")
    connection.call(ListConfigResourcesRequest(resource_types=[2] * (MAX_REQUEST_ELEMENTS + 1)))


def test_a_flood_of_bad_connections_takes_few_lines(start, connect):
    server = start(arguments=METRICS)
    for _ in range(300):
        with Connection(server.bootstrap_servers) as connection:
            connection.socket.sendall(b"\xff" * 4)
            assert is_closed(connection)
    assert metric(server, "connections_dropped_total", cause="socket.request.max.bytes") == 300
    assert LINES_PER_CAUSE <= server.log.count("Closed") < 100


def test_writes_that_a_producer_sent_before_it_hung_up_are_kept(start, connect):
    server = start()
    topic = create_topic(connect(server), "hasty")
    inflating = batch(bytes(8 * MIB), codec="zstd")
    for batches in ([batch(b"small")] * 2000, [inflating, batch(b"behind it")]):
        requests = [produce_request(topic, {0: each}, acks=0) for each in batches]
        with Connection(server.bootstrap_servers) as hasty:
            hasty.socket.sendall(b"".join(framing.encode_request(r, 9, 0, "x") for r in requests))
    with tinybroker.connect(server.bootstrap_servers) as client:
        log = client.log("hasty")
        wait_until(lambda: (last := log.latest()) and last.offset == 2001, "every record")


def test_a_nodes_client_id_counts_only_on_the_listener_that_nodes_use(start, stack):
    inside, outside = (f"127.0.0.1:{port}" for port in free_ports(2))
    start(
        {
            "listeners": f"INSIDE://{inside},OUTSIDE://{outside}",
            "listener.security.protocol.map": "INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT",
            "inter.broker.listener.name": "INSIDE",
            "max.connections": 1,
        }
    )
    served = [
        is_served(stack.enter_context(Connection(address, client_id=NODE_CLIENT_ID)))
        for address in (outside, outside, inside)
    ]
    assert served == [True, False, True]
