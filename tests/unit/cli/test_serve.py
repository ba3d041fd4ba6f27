"""`tinybroker serve`, as a real process."""

import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys

import psutil
import pytest
from kafka import KafkaProducer

import tinybroker
from tests.support.console import ConsoleApi
from tests.support.controls import Controls
from tests.support.plain import is_gone
from tests.support.processes import Process, run
from tests.support.server import Server
from tests.support.waiting import wait_until
from tinybroker.local.runners import set_flags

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


def test_it_prints_two_lines_keeps_its_data_and_exits_0_on_either_signal(serve, tmp_path):
    written = []
    for number in (signal.SIGTERM, signal.SIGINT):
        process, address = serve()
        process.wait_for(lambda p=process: p.log.count("\n") == 2, "the console's line")
        assert process.log.splitlines() == [
            f"tinybroker is ready on {address} (data in tinybroker-data)",
            f"The console is at http://{address}",
        ]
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
    assert process.log.count("\n") == 3  # the ready line, the console and the controls
    assert "--nodes 3" in refusal(cwd=tmp_path / "cwd")
    shutil.rmtree(tmp_path / "cwd" / "tinybroker-data" / "node-1")
    _, addresses = serve("--nodes", 3)
    assert append_and_read(addresses.split(",")[0], b"b") == [b"a", b"b"]


def test_a_local_cluster_names_the_command_for_an_ended_node_and_stops_a_suspended_one(serve):
    process, addresses = serve("--nodes", 2, "--host", "127.0.0.1")
    first, second = addresses.split(",")
    children = psutil.Process(process.pid).children()
    ended, suspended = sorted(children, key=lambda child: "node.id=1" in child.cmdline())
    ended.terminate()
    process.wait_for(lambda: "To start it again" in process.log, "the report")
    suspended.suspend()
    assert process.terminate() == 0
    assert all(map(is_gone, children))
    assert (
        "tinybroker: node 2 exited with status 0. To start it again, add your settings to: "
        f"tinybroker serve --host 127.0.0.1 --port {second.rpartition(':')[2]} --data-dir "
        f"tinybroker-data/node-2 --log-level warning --set node.id=2 --join {first}\n"
    ) in process.log


def test_a_local_cluster_whose_node_cannot_start_gives_the_reason_and_exits_1(tmp_path):
    (tmp_path / "node-2").touch()
    assert "node-2" in refusal("--nodes", 2, "--data-dir", tmp_path, cwd=tmp_path)


def controls_of(process):
    line = re.compile(r"(?m)^TINYBROKER_CONTROL_URL=(\S+)\n")
    return Controls(process.wait_for(lambda: line.search(process.log), "the controls' URL")[1])


@pytest.mark.slow
def test_a_local_cluster_prints_only_its_ready_line_on_standard_output():
    words = [sys.executable, "-m", "tinybroker", "serve", "--nodes=2", "--port=0", "--ephemeral"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        try:
            assert run.stdout.readline().startswith("tinybroker is ready on ")
            assert any(line.startswith("TINYBROKER_CONTROL_URL=") for line in run.stderr)
        finally:
            run.terminate()
        assert run.stdout.read() == ""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets `kill` choose a thread")
def test_a_local_cluster_stops_whichever_thread_takes_the_signal(serve):
    process, _ = serve("--nodes", 2)
    controls_of(process)
    threads = [each.id for each in psutil.Process(process.pid).threads() if each.id != process.pid]
    os.kill(threads[0], signal.SIGTERM)
    assert process.wait() == 0


@pytest.mark.slow
def test_a_local_cluster_serves_the_console_on_each_node_and_with_faults_at_its_own_url(serve):
    process, addresses = serve("--nodes", 2, "--host", "0.0.0.0")
    control = controls_of(process)
    control("/create_topic", name="orders")
    (url,) = re.findall(r"(?m)^The console is at (\S+)$", process.log)
    on_node = ConsoleApi(
        f"http://{addresses.split(',')[1].replace('0.0.0.0', '127.0.0.1')}/console/"
    )
    assert [row["name"] for row in on_node("topics")["rows"]] == ["orders"]
    console = ConsoleApi(url)
    for node in (1, 2):
        console("break_node", node=node, action="kill")
    wait_until(lambda: console("pulse")["health"]["title"] == "Down")
    console("heal")
    wait_until(lambda: console("pulse")["health"]["title"] == "Healthy")


def produce(addresses, value):
    with KafkaProducer(bootstrap_servers=addresses, retry_backoff_ms=10) as producer:
        producer.send("orders", value).get(60)


def test_a_local_cluster_takes_faults_and_stops_cleanly_under_them(serve, tmp_path):
    process, addresses = serve("--nodes", 2, "--host", "0.0.0.0")
    control, data = controls_of(process), tmp_path / "cwd" / "tinybroker-data"
    addresses = addresses.replace("0.0.0.0", "127.0.0.1")
    assert (data / "control-url").stat().st_mode & 0o777 == 0o600
    control("/create_topic", name="orders")
    produce(addresses, b"unseen")
    assert control("/requests") == []  # nothing was recorded, which keeps the nodes fast
    fault = control("/fail", api="Produce", error="NOT_ENOUGH_REPLICAS")
    produce(addresses, b"seen")
    assert control(f"/faults/{fault['id']}")["hits"] == 1
    assert len(control("/requests", api="Produce")) == 2
    assert control("/leader", topic="orders")["pid"] in psutil.pids()
    run([*SERVE[:-1], "fault", "pause", 2], cwd=tmp_path / "cwd")
    control("/nodes/1/fill_disk")
    status, answer = control.ask("/wait_until_healthy", {"timeout": 0})
    assert status == 504 and "node 2 is paused" in answer["message"]
    assert process.terminate() == 0
    assert sorted(path.name for path in data.iterdir()) == [".cluster.lock", "node-1", "node-2"]
    assert "Traceback" not in process.log


@pytest.mark.slow
def test_every_fault_on_a_node_of_a_local_cluster_is_felt_and_undone(serve):
    process, addresses = serve("--nodes", 3, "--set", "replica.lag.time.max.ms=1000")
    control = controls_of(process)
    control("/create_topic", name="orders")
    faults = ["kill", "stop", "power_off", "wipe", "pause", "isolate", "fill_disk"]
    for name in faults:
        leader = control("/leader", topic="orders")["id"]
        if name == "isolate":
            control("/isolate", node=leader)
        else:
            control(f"/nodes/{leader}/{name}")
        control("/send", topic="orders", rows=[name])
        assert control("/leader", topic="orders")["id"] != leader, name
        control("/heal")
        control("/wait_until_healthy", timeout=60)
    for node in (1, 2, 3):  # with none left, the command still waits for the next call
        control(f"/nodes/{node}/kill")
    control("/heal")
    assert [each["value"] for each in control("/records", topic="orders")] == faults
    first_port = int(addresses.split(",")[0].rpartition(":")[2])
    assert control("/add_node")["address"] == f"localhost:{first_port + 3}"
    control("/advance_clock", by=30 * 86_400)
    assert control("/records", topic="orders") == []
    assert "To start it again" not in process.log and process.terminate() == 0


@pytest.mark.slow
def test_the_controls_know_of_a_node_that_was_killed_or_started_by_hand(serve, tmp_path):
    process, _ = serve("--nodes", 2)
    control = controls_of(process)
    psutil.Process(control("/nodes/2")["pid"]).kill()
    line = process.wait_for(lambda: re.search("settings to: (.*)\n", process.log), "the report")
    assert control("/controller")["id"] == 1 and not control("/nodes/2")["running"]
    words = [sys.executable, "-m", *shlex.split(line[1])]
    with Process(words, tmp_path / "by-hand", cwd=tmp_path / "cwd") as by_hand:
        by_hand.wait_for(lambda: "is ready" in by_hand.log, "the node")
        for name in ("wipe", "power_off"):
            status, answer = control.ask(f"/nodes/2/{name}")
            assert status == 409 and "started by hand" in answer["message"]
    control("/heal")
    control("/wait_until_healthy", timeout=60)


@pytest.mark.slow
def test_the_controls_log_in_to_a_secured_local_cluster(serve):
    module = "org.apache.kafka.common.security.plain.PlainLoginModule required"
    settings = {
        "listener.security.protocol.map": "PLAINTEXT:SASL_PLAINTEXT",
        "sasl.enabled.mechanisms": "PLAIN",
        "sasl.mechanism.inter.broker.protocol": "PLAIN",
        "listener.name.plaintext.plain.sasl.jaas.config": (
            f'{module} username="a" password="b" user_a="b";'
        ),
    }
    process, _ = serve("--nodes", 2, *set_flags(settings))
    assert controls_of(process)("/log/append", topic="orders", value="a") == 0
