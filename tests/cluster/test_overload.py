"""A node under a memory cap, beset by bad clients, goes on serving a good one."""

import contextlib
import re
import resource
import socket
import sys
from pathlib import Path
from random import Random

import pytest

from tests.support.batches import batch, read_batches
from tests.support.metrics import METRICS, metric
from tests.support.server import Server
from tests.support.topics import create_topic, fetch_request, produce_request
from tests.support.waiting import wait_until
from tests.support.wire import Connection
from tinybroker_protocol import framing
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.api_versions_request import ApiVersionsRequest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")

MIB = 1 << 20


@pytest.fixture
def stack():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 8192)), hard))
    with contextlib.ExitStack() as stack:
        yield stack
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


class GoodClient:
    """It keeps one connection and never retries, so any failure or hang-up fails the test."""

    def __init__(self, connection):
        self._connection = connection
        self._topic = create_topic(connection, "good")
        self._offset = 0

    def works(self):
        value = Random(self._offset).randbytes(300_000)  # enough to be validated off the loop
        request = produce_request(self._topic, {0: batch(value, codec="zstd")})
        (answer,) = self._connection.call(request).responses[0].partition_responses
        assert (answer.error_code, answer.base_offset) == (0, self._offset)
        response = self._connection.call(fetch_request(self._topic, {0: self._offset}))
        (stored,) = read_batches(response.responses[0].partitions[0].records)
        assert stored.records[0].value == value
        self._offset += 1


def deaf_socket(stack, server):
    """A small window keeps down what the kernel, which is not under test, holds for it."""
    deaf = stack.enter_context(socket.socket())
    deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    deaf.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536)
    deaf.settimeout(60)
    deaf.connect((server.host, server.port))
    return deaf


def peak_mb(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024 / 1e6


@pytest.mark.parametrize(
    ("connections", "deaf", "inflated_mib", "settings", "cap_mb"),
    [
        (200, 200, 32, {"max.buffered.bytes": 16 * MIB}, 180),
        pytest.param(2000, 1000, 120, {}, 512, marks=pytest.mark.slow),
    ],
    ids=["small", "full"],
)
def test_a_node_outlasts_bad_clients_within_its_memory(
    stack, tmp_path, connections, deaf, inflated_mib, settings, cap_mb
):
    capped = ["sh", "-c", f'ulimit -d {512_000_000 // 1024} && exec "$@"', "sh"]
    server = Server(tmp_path, settings=settings, prefix=capped, arguments=METRICS)
    stack.enter_context(server)

    def connect():
        return stack.enter_context(Connection(server.bootstrap_servers, timeout=200))

    good, admin = GoodClient(connect()), connect()
    bulk, inflating = create_topic(admin, "bulk"), create_topic(admin, "inflating")
    idlers = [connect() for _ in range(connections)]
    good.works()

    # Half wait for the same append, and half ask for it afterwards.
    fetch = fetch_request(bulk, {0: 0}, min_bytes=1, max_wait_ms=3_600_000)
    frame = framing.encode_request(fetch, 12, 0, "deaf")
    for _ in range(deaf // 2):
        deaf_socket(stack, server).sendall(frame)
    good.works()
    admin.call(produce_request(bulk, {0: batch(bytes(1_000_000))}))
    for number in range(deaf // 2):
        deaf_socket(stack, server).sendall(frame * 20)
        if number % 50 == 0:
            good.works()

    legal = batch(bytes(inflated_mib * MIB), codec="gzip")
    assert inflated_mib * MIB / len(legal) > 1000
    expected = [(legal, ErrorCode.NONE)] * 8
    if inflated_mib > 100:
        for codec in ("gzip", "zstd"):
            expected += [(batch(bytes(300 * MIB), codec=codec), ErrorCode.MESSAGE_TOO_LARGE)] * 2
    senders = [connect() for _ in expected]
    for sender, (data, _) in zip(senders, expected, strict=True):
        sender.send(produce_request(inflating, {0: data}))
    for sender, (_, code) in zip(senders, expected, strict=True):
        good.works()
        assert sender.receive().responses[0].partition_responses[0].error_code == code

    assert all(idler.call(ApiVersionsRequest(), 0).api_keys for idler in idlers)
    assert metric(server, "connections_dropped_total", cause="max.buffered.bytes") > deaf / 2
    assert peak_mb(server) < cap_mb
    print(f"peak resident memory: {peak_mb(server):.0f} MB")
    assert "ERROR" not in server.log and server.log.count("\n") < 200


@pytest.mark.slow
def test_busy_clients_starve_neither_a_quiet_one_nor_the_heartbeats(stack, tmp_path):
    stay_put = {"auto.replica.rebalance.enable": False}
    first = stack.enter_context(Server(tmp_path / "1", settings=stay_put, arguments=METRICS))
    connection = stack.enter_context(Connection(first.bootstrap_servers))
    good, wide = GoodClient(connection), create_topic(connection, "wide", 200)
    stack.enter_context(Server(tmp_path / "2", join=first.bootstrap_servers))
    wait_until(lambda: metric(first, "live_brokers") == 2, "the second node")
    epoch = metric(first, "quorum_epoch")

    costly = fetch_request(wide, dict.fromkeys(wide.partitions, 0))
    backlog = framing.encode_request(costly, 12, 0, "busy") * 3
    for _ in range(1000):
        stack.enter_context(Connection(first.bootstrap_servers)).socket.sendall(backlog)

    def all_served():
        connection.call(ApiVersionsRequest(), 0)
        assert metric(first, "live_brokers") == 2
        return metric(first, "requests_total", api="Fetch") >= 1000 * 3

    assert metric(first, "requests_total", api="Fetch") < 1000 * 3
    wait_until(all_served, "the backlog to be served", 200)
    good.works()
    assert metric(first, "quorum_epoch") == epoch
    assert "fenc" not in first.log.lower()
