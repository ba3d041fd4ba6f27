"""Metrics, probes and logs, as an operator sees them."""

import contextlib
import json
import logging
import re
import socket
import sys
from pathlib import Path

import pytest

import tinybroker
from tests.support.batches import batch
from tests.support.metrics import METRICS, get, metric, metrics_port
from tests.support.processes import Process, free_ports, run
from tests.support.server import Server
from tests.support.topics import Topic, create_topic, produce_request
from tests.support.waiting import wait_until
from tests.support.wire import Connection
from tinybroker.client import groups
from tinybroker.client.session import ClientSession
from tinybroker.local.serve_node import formatter
from tinybroker.server.node.metrics.monitor import HTTP_LIMITS
from tinybroker_protocol.messages.describe_quorum_request import (
    DescribeQuorumRequest,
    PartitionData,
    TopicData,
)

PAGE = Path(__file__).parents[2] / "docs" / "monitoring.md"
SERVE = [sys.executable, "-m", "tinybroker", "serve", "--ephemeral", "--host", "127.0.0.1"]


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    arguments = [*METRICS, "--log-format", "json"]
    with Server(tmp_path_factory.mktemp("node"), arguments=arguments) as server:
        yield server


@pytest.fixture
def trio(tmp_path):
    with contextlib.ExitStack() as stack:
        first = stack.enter_context(Server(tmp_path / "1", arguments=METRICS))
        options = {"arguments": METRICS, "join": first.bootstrap_servers}
        nodes = [first, *(stack.enter_context(Server(tmp_path / n, **options)) for n in "23")]
        log = TopicData(topic_name="__cluster_metadata", partitions=[PartitionData()])

        def all_vote():
            with Connection(first.bootstrap_servers) as connection:
                (topic,) = connection.call(DescribeQuorumRequest(topics=[log])).topics
            return len(topic.partitions[0].current_voters) == 3

        wait_until(all_vote, "three voters")
        yield nodes


def total(nodes, name, **labels):
    return sum(metric(node, name, **labels) or 0 for node in nodes)


def test_requests_are_counted_by_api_and_error_with_their_bytes_and_latency(node):
    with Connection(node.bootstrap_servers) as connection:
        topic = create_topic(connection, "counted")
        for _ in range(3):
            connection.call(produce_request(topic, {0: batch(bytes(10_000))}))
        connection.call(produce_request(Topic("absent", bytes(16)), {0: b"", 1: b""}), 9)
    assert metric(node, "requests_total", api="Produce") == 4
    assert metric(node, "request_seconds_bucket", api="Produce", le="+Inf") == 4
    assert metric(node, "request_seconds_sum", api="Produce") > 0
    assert metric(node, "request_errors_total", api="Produce") == 1
    assert metric(node, "request_errors_total", error="UNKNOWN_TOPIC_OR_PARTITION") == 1
    assert 30_000 < metric(node, "received_bytes_total") < 40_000
    assert 0 < metric(node, "sent_bytes_total") < 10_000


def test_a_groups_name_stays_text(node):
    name = 'a"} 1\ntinybroker_ready{x="\\'
    with tinybroker.connect(node.bootstrap_servers) as client:
        client.create_topic("quoted")
        client.log("quoted").append(b"unread")
    with ClientSession(node.bootstrap_servers) as session:
        groups.commit(session, name, {("quoted", 0): 0})
    assert metric(node, "group_lag", group=name, topic="quoted") == 1
    assert metric(node, "ready") == 1


def test_a_stall_shows_as_event_loop_lag(node):
    def stalls():
        return metric(node, "event_loop_lag_seconds_count") - metric(
            node, "event_loop_lag_seconds_bucket", le="0.1"
        )

    node.pause()
    with pytest.raises(TimeoutError), Connection(node.bootstrap_servers, timeout=0.6) as waiting:
        waiting.receive_frame()
    node.resume()
    wait_until(lambda: stalls() >= 1, "the stall to be counted")


def test_the_manual_names_exactly_the_metrics_that_are_served(node):
    _, text = get(metrics_port(node), "/metrics")
    served = set(re.findall(r"^# TYPE tinybroker_(\w+)", text, re.MULTILINE))
    table = PAGE.read_text().partition("## Metrics")[2].partition("\n## ")[0]
    first_cells = "".join(re.findall(r"^\|(.*?)\|", table, re.MULTILINE))
    assert set(re.findall(r"`(\w+)`", first_cells)) == served


def test_other_requests_are_refused_and_idlers_cannot_lock_out_a_probe(node):
    port = metrics_port(node)
    assert get(port, "/other")[0] == 404
    assert get(port, "/metrics", "POST")[0] == 405
    assert get(port, "/readyz?verbose", "HEAD") == (200, "")
    with contextlib.ExitStack() as stack:
        idlers = [
            stack.enter_context(socket.create_connection(("127.0.0.1", port), 60))
            for _ in range(HTTP_LIMITS.connections + 1)
        ]
        assert idlers[0].recv(1) == b""
        idlers[-1].sendall(b"nonsense\r\n\r\n")
        assert idlers[-1].recv(100).startswith(b"HTTP/1.1 400")
        assert get(port, "/healthz") == (200, "ok\n")


def test_a_json_log_has_an_object_on_each_line(node):
    with Connection(node.bootstrap_servers) as connection:
        connection.socket.sendall(b"\x16\x03\x01\x02\x00")
        wait_until(lambda: "speaks TLS" in node.log, "the warning")
    lines = [line for line in node.log.splitlines() if "is ready on" not in line]
    (event,) = [each for each in map(json.loads, lines) if "speaks TLS" in each["message"]]
    assert event["level"] == "WARNING"
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", event["time"])


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_an_event_with_a_traceback_and_line_breaks_takes_one_line(log_format):
    error = ValueError("first\nsecond\x1b[2J")
    record = logging.LogRecord(
        "x", logging.ERROR, "", 0, "%s", ("a\nb",), (ValueError, error, None)
    )
    line = formatter(log_format).format(record)
    assert line.isprintable() and "second" in line


def test_a_node_that_cannot_join_is_alive_but_not_ready(tmp_path):
    port, nobody = free_ports(2)
    server = Server(tmp_path, join=f"127.0.0.1:{nobody}", arguments=["--metrics-port", port])
    with contextlib.ExitStack() as stack:
        stack.callback(server.kill)
        server.start(wait=False)

        def is_alive():
            with contextlib.suppress(OSError):
                return get(port, "/healthz")[0] == 200

        wait_until(is_alive, "the probe")
        assert get(port, "/readyz")[0] == 503
        assert "tinybroker_ready 0.0" in get(port, "/metrics")[1]


def test_a_metrics_port_in_use_is_a_clear_error(node):
    port = metrics_port(node)
    result = run([*SERVE, "--port", 0, "--metrics-port", port], check=False)
    assert f"cannot listen on 127.0.0.1:{port}: the port is in use" in result.stderr


def test_a_local_cluster_serves_metrics_on_consecutive_ports(tmp_path):
    with Process([*SERVE, "--port", 0, "--nodes", 2, *METRICS], tmp_path / "log") as cluster:
        pattern = r"metrics on ports (\d+) to (\d+)"
        first, last = map(
            int, cluster.wait_for(lambda: re.search(pattern, cluster.log), "ports").groups()
        )
        assert last == first + 1
        wait_until(lambda: get(first, "/readyz")[0] == get(last, "/readyz")[0] == 200, "both")
        assert cluster.terminate() == 0


def test_lag_replication_and_a_fail_over_show_in_a_clusters_metrics(trio):
    with tinybroker.connect(trio[0].bootstrap_servers) as client:
        client.create_topic("spread", partitions=3, replication_factor=3)
        client.create_topic("lone", partitions=3, replication_factor=1)
        for partition in (0, 0, 1, 1, 1, 2, 2, 2, 2):
            client.log("spread", partition=partition).append(b"x")
    with ClientSession(trio[0].bootstrap_servers) as session:
        groups.commit(session, "readers", {("spread", index): 1 for index in range(3)})
    wait_until(lambda: total(trio, "group_lag", group="readers") == 6, "the lag on three leaders")
    wait_until(lambda: total(trio, "under_replicated_partitions") == 0, "full ISRs")
    for activity in ("commit", "fsync", "apply", "replication"):
        assert total(trio, f"quorum_{activity}_seconds_sum") > 0
    wait_until(lambda: [metric(n, "quorum_lag") for n in trio].count(0) == 1, "no quorum lag")

    (victim,) = [node for node in trio if metric(node, "quorum_is_leader")]
    others = [node for node in trio if node is not victim]
    epoch = metric(victim, "quorum_epoch")
    victim.kill()
    wait_until(lambda: metric(others[0], "offline_partitions") == 1, "the lone partition")
    assert metric(others[0], "quorum_epoch") > epoch
    wait_until(lambda: total(others, "under_replicated_partitions") >= 3, "short ISRs")
    assert total(others, "leader_elections_total", kind="clean") >= 1
    assert total(others, "leader_elections_total", kind="unclean") == 0
    assert total(others, "isr_changes_total", kind="shrink") >= 3

    victim.start()
    wait_until(lambda: total(others, "isr_changes_total", kind="expand") >= 3, "growing ISRs")
    for node in others:
        node.kill()
    wait_until(lambda: get(metrics_port(victim), "/readyz")[0] == 503, "the loss of the quorum")
    assert get(metrics_port(victim), "/healthz")[0] == 200
