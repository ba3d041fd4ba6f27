"""`tinybroker serve`, as a real process."""

import re
import shutil
import signal
import socket
import sys

import psutil
import pytest

import tinybroker
from tests.support.plain import is_gone
from tests.support.processes import Process, run
from tests.support.server import Server
from tests.support.waiting import wait_until

SERVE = [sys.executable, "-m", "tinybroker", "serve"]


@pytest.fixture
def serve(tmp_path):
    """Start `serve` in an empty directory, and return its process and the addresses it prints."""
    started = []
    (tmp_path / "cwd").mkdir()
    (tmp_path / "tmp").mkdir()

    def start(*words):
        process = Process(
            [*SERVE, "--port", 0, *words],
            tmp_path / "log",
            cwd=tmp_path / "cwd",
            env={"TMPDIR": str(tmp_path / "tmp")},
        )
        started.append(process)
        ready = process.wait_for(lambda: re.search(r"is ready on (\S+) ", process.log), "readiness")
        return process, ready[1]

    yield start
    for process in started:
        process.kill()


def append_and_read(address, value):
    with tinybroker.connect(address) as client:
        client.log("orders").append(value)
        return [record.value for record in client.log("orders").read(0)]


def refusal(*words, cwd, status=1):
    result = run([*SERVE, "--port", 0, *words], check=False, cwd=cwd, timeout=60)
    assert (result.returncode, result.stdout) == (status, ""), result.stderr
    lines = result.stderr.splitlines()
    assert status == 2 or len(lines) == 1, result.stderr
    return lines[-1]


def test_it_prints_one_line_keeps_its_data_and_exits_0_on_either_signal(serve, tmp_path):
    written = []
    for number in (signal.SIGTERM, signal.SIGINT):
        process, address = serve()
        assert process.log == f"tinybroker is ready on {address} (data in tinybroker-data)\n"
        written.append(number.name.encode())
        assert append_and_read(address, written[-1]) == written
        process.send_signal(number)
        assert process.wait() == 0
        assert not re.search("WARNING|ERROR|Traceback", process.log)
    assert (tmp_path / "cwd" / "tinybroker-data" / "orders-0").is_dir()


def test_ephemeral_leaves_nothing(serve, tmp_path):
    process, address = serve("--ephemeral")
    append_and_read(address, b"a")
    assert process.terminate() == 0
    assert [*(tmp_path / "cwd").iterdir(), *(tmp_path / "tmp").iterdir()] == []


def test_set_overrides_the_file_and_the_file_overrides_the_flags(serve, tmp_path):
    file = tmp_path / "server.properties"
    file.write_text("num.partitions=2\nlog.dirs=chosen\nnum.io.threads=8\n")
    process, address = serve("--config", file, "--set", "num.partitions=3", "--data-dir", "unused")
    with tinybroker.connect(address) as client:
        assert client.log("orders", partition=2).append(b"a") == 0
    assert [path.name for path in (tmp_path / "cwd").iterdir()] == ["chosen"]
    assert process.log.count("num.io.threads") == 1


@pytest.mark.parametrize("nodes", [1, 3])
def test_a_port_in_use_is_one_line(tmp_path, nodes):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        line = refusal("--port", port, "--nodes", nodes, cwd=tmp_path)
    assert line.endswith(f":{port}: the port is in use")


def test_a_directory_in_use_is_one_line_and_its_owner_carries_on(server, tmp_path):
    line = refusal("--data-dir", server.data_dir, cwd=tmp_path)
    assert str(server.data_dir) in line and "in use" in line
    assert append_and_read(server.bootstrap_servers, b"a") == [b"a"]


def test_a_newer_data_format_is_one_line_and_is_left_alone(server, tmp_path):
    server.terminate()
    (file,) = server.data_dir.glob("*format*")
    file.write_text(newer := "999\n")
    assert "newer" in refusal("--data-dir", server.data_dir, cwd=tmp_path)
    assert file.read_text() == newer


def test_a_failure_after_the_port_is_bound_is_one_line(server, tmp_path):
    line = refusal("--join", server.bootstrap_servers, "--set", "cluster.id=other", cwd=tmp_path)
    assert "'other'" in line


@pytest.mark.parametrize(
    ("words", "message", "status"),
    [
        ("--set log.retention.hour=1", "log.retention.hours", 1),
        ("--config missing.properties", "missing.properties", 1),
        ("--data-dir file", "file", 1),
        ("--nodes 3 --set node.id=1", "--nodes chooses it", 1),
        ("--nodes 3 --port 65534", "would pass 65535", 1),
        ("--set num.partitions", "is not KEY=VALUE", 2),
        ("--join nowhere", "is not HOST:PORT", 2),
        ("--ephemeral --data-dir kept", "cannot be given a directory", 2),
        ("--nodes 3 --join localhost:1", "cannot --join", 2),
    ],
)
def test_bad_input_is_named_and_creates_nothing(tmp_path, words, message, status):
    (tmp_path / "file").touch()
    assert message in refusal(*words.split(), cwd=tmp_path, status=status)
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_join_is_all_that_a_second_node_needs(server, tmp_path):
    append_and_read(server.bootstrap_servers, b"a")
    with Server(tmp_path / "second", join=server.bootstrap_servers) as second:
        assert append_and_read(second.bootstrap_servers, b"b") == [b"a", b"b"]


def test_a_local_cluster_survives_a_node_at_once_and_dies_with_its_parent(serve):
    process, addresses = serve("--nodes", 3, "--ephemeral")
    ports = [int(address.rpartition(":")[2]) for address in addresses.split(",")]
    assert ports == [ports[0], ports[0] + 1, ports[0] + 2]
    children = psutil.Process(process.pid).children()
    next(child for child in children if "node.id=1" in child.cmdline()).kill()
    assert append_and_read(addresses, b"a") == [b"a"]
    process.wait_for(lambda: "node 1 was ended by signal 9" in process.log, "the report")
    process.kill()
    wait_until(lambda: all(map(is_gone, children)), "the nodes to end")


@pytest.mark.slow
def test_a_local_cluster_is_not_founded_again_when_its_founder_was_wiped(serve, tmp_path):
    process, addresses = serve("--nodes", 3)
    append_and_read(addresses, b"a")
    assert "in use by another local cluster" in refusal("--nodes", 3, cwd=tmp_path / "cwd")
    assert process.terminate() == 0
    assert process.log.count("\n") == 1
    assert "--nodes 3" in refusal(cwd=tmp_path / "cwd")
    shutil.rmtree(tmp_path / "cwd" / "tinybroker-data" / "node-1")
    _, addresses = serve("--nodes", 3)
    assert append_and_read(addresses.split(",")[0], b"b") == [b"a", b"b"]
