"""A test that forks: nothing changes for the parent, and the child works or is refused."""

import contextlib
import multiprocessing
import os
import socket
import sys
import threading

import psutil
import pytest
from confluent_kafka import Producer

from tests.support.processes import Process
from tests.support.waiting import wait_until
from tinybroker import ArgumentError, Cluster, TimedOutError, connect, forks

if "fork" not in multiprocessing.get_all_start_methods():
    pytest.skip("this system cannot fork", allow_module_level=True)

FORK = multiprocessing.get_context("fork")

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")


@contextlib.contextmanager
def child(work):
    """Runs `work` in a fork. The block's end waits for it, and fails if it did."""
    process = FORK.Process(target=work, daemon=True)
    process.start()
    try:
        yield
        process.join(60)
        assert process.exitcode == 0
    finally:
        process.kill()


def endpoint(node):
    host, port = node.address.split(":")
    return host, int(port)


@pytest.mark.parametrize("lets_go", [True, False], ids=["child lets go", "child is yet to"])
def test_a_node_dies_and_restarts_while_a_child_lives(single, monkeypatch, lets_go):
    if not lets_go:
        if sys.platform != "linux":
            pytest.skip("only Linux can shut down a listening socket")
        monkeypatch.setattr(forks, "_actions", {})
    (node,), done = single.nodes, FORK.Event()
    with socket.create_connection(endpoint(node), 10) as connection:
        single.send("orders", [b"a"])
        with child(lambda: done.wait(60)):
            node.kill()
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection(endpoint(node), 10)
            with contextlib.suppress(ConnectionResetError):
                assert connection.recv(1) == b""
            node.restart()
            assert single.log("orders").append(b"b") == 1
            done.set()


def test_parent_and_children_each_get_their_own_answers_and_lose_no_record(single):
    def work(name):
        for n in range(50):
            assert single.log(name).append(f"{name} {n}".encode()) == n
            assert [r.value for r in client.log(name).read(n)] == [f"{name} {n}".encode()]
            single.send("all", [f"{name} {n}"])

    with connect(single.bootstrap_servers) as client:
        single.send("all", ["first"])
        assert client.log("all").latest()
        with child(lambda: work("a")), child(lambda: work("b")):
            work("parent")
    assert len({record.value for record in single.records("all")}) == 151


def test_a_child_uses_a_real_client_and_waits_but_controls_no_node(single):
    def work():
        with Producer(single.client_config("confluent-kafka")) as producer:
            producer.produce("orders", b"a")
        assert len(single.wait_for_records("orders", 1)) == 1
        with pytest.raises(TimedOutError, match="but it has 1"):
            single.wait_for_records("orders", 2, timeout=0.01)
        (node,) = single.nodes
        controls = [node.kill, node.pause, single.reset, single.requests, single.wait_until_healthy]
        for control in [*controls, lambda: node.running, lambda: single.leader("orders")]:
            with pytest.raises(ArgumentError, match=f"only process {os.getppid()}, .* forked"):
                control()
        single.close()
        with Cluster() as own:
            assert own.log("orders").append(b"b") == 0

    with child(work):
        pass
    assert [record.value for record in single.records("orders")] == [b"a"]


def test_a_child_does_not_wait_for_a_call_that_another_thread_was_in(single):
    single.send("orders", [b"a"])
    with connect(single.bootstrap_servers) as client:
        held = single.delay("Produce", seconds=0.3)
        appending = threading.Thread(target=client.log("orders").append, args=[b"b"])
        appending.start()
        wait_until(lambda: held.hits)
        with child(lambda: client.log("orders").append(b"c")):
            appending.join()
    assert sorted(record.value for record in single.records("orders")) == [b"a", b"b", b"c"]


def test_a_child_keeps_a_file_that_has_taken_the_number_of_a_socket(tmp_path):
    with socket.socket() as stale, (tmp_path / "own").open("wb") as own:
        forks.keep_from_children(stale)
        os.dup2(own.fileno(), stale.fileno())
        with child(lambda: os.write(stale.fileno(), b"a")):
            pass
    assert (tmp_path / "own").read_bytes() == b"a"


def test_a_child_that_outlives_its_parent_keeps_no_port_lock_or_node(tmp_path, processes):
    source = f"""
import os, signal, sys, tinybroker
cluster = tinybroker.Cluster(data_dir=sys.argv[1], processes={processes}).start()
cluster.send("orders", [b"a"])
if os.fork() == 0:
    print("forked", os.getpid(), cluster.bootstrap_servers, flush=True)
signal.pause()
"""
    with Process([sys.executable, "-c", source, tmp_path / "data"], tmp_path / "log") as parent:
        parent.wait_for(lambda: "forked" in parent.log, "the fork")
        orphan = psutil.Process(int(parent.log.split("forked ")[1].split()[0]))
        try:
            nodes = [each for each in psutil.Process(parent.pid).children() if each != orphan]
            os.kill(parent.pid, 9)
            parent.wait()
            wait_until(lambda: not any(map(is_alive, nodes)), "the nodes' end")
            assert orphan.net_connections() == []
            with Cluster(data_dir=tmp_path / "data") as cluster:
                assert len(cluster.records("orders")) == 1
        finally:
            orphan.kill()


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
