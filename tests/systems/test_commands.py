"""The commands, with no shell, terminal or signal that only some systems have."""

import json
import re
import subprocess
import sys

import psutil
import pytest

from tests.support.plain import is_gone
from tests.support.processes import Process, run
from tests.support.waiting import wait_until
from tinybroker import Cluster, TinybrokerError, connect
from tinybroker.spark import sessions

TINYBROKER = [sys.executable, "-m", "tinybroker"]
windows_only = pytest.mark.skipif(sys.platform != "win32", reason="it is about Windows")

# The command, which gets Ctrl-C when a file appears. Windows delivers that on a new thread.
INTERRUPTIBLE = """
import os, signal, sys, threading
from tests.support.waiting import wait_until
from tinybroker.cli import main

def press(path):
    wait_until(lambda: os.path.exists(path), timeout=300)
    if sys.platform == "win32":
        signal.raise_signal(signal.SIGINT)
    else:
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

threading.Thread(target=press, args=[sys.argv.pop(1)], daemon=True).start()
main()
"""


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as cluster:
        yield cluster


def command(cluster, *words, stdin=b""):
    words = [*TINYBROKER, *map(str, words), "--bootstrap", cluster.bootstrap_servers]
    result = subprocess.run(words, input=stdin, capture_output=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return result.stdout


def await_address(process):
    pattern = re.compile(r"is ready on (\S+) .*\n")
    return process.wait_for(lambda: pattern.search(process.log), "the ready line", 120)[1]


def await_end(processes):
    wait_until(lambda: all(map(is_gone, processes)), "the end of every child")


@pytest.mark.parametrize("nodes", [1, 3])
def test_ctrl_c_stops_serve_cleanly_and_the_records_stay(tmp_path, nodes):
    data = tmp_path / "mes données"
    for offset in range(2):
        key = tmp_path / f"pressed-{offset}"
        words = [key, "serve", "--port", 0, "--nodes", nodes, "--data-dir", data]
        with Process([sys.executable, "-c", INTERRUPTIBLE, *words], tmp_path / "log") as process:
            with connect(await_address(process)) as client:
                assert client.log("orders").append(b"a") == offset
            key.touch()
            assert process.wait() == 0
        assert "mes données" in process.log and "Traceback" not in process.log
        assert len(list(data.rglob("clean-shutdown"))) == nodes


def test_an_ephemeral_serve_leaves_nothing_of_the_longest_topic(tmp_path):
    key, scratch = tmp_path / "pressed", tmp_path / "scratch"
    scratch.mkdir()
    words = [sys.executable, "-c", INTERRUPTIBLE, key, "serve", "--port", 0, "--ephemeral"]
    with Process(words, tmp_path / "log", env={"TMPDIR": str(scratch)}) as process:
        with connect(await_address(process)) as client:
            client.log("x" * 249).append(b"a")
        assert list(scratch.iterdir())
        key.touch()
        assert process.wait() == 0
    assert not list(scratch.iterdir())


def test_the_nodes_of_serve_flush_and_end_when_it_is_killed(tmp_path):
    words = [*TINYBROKER, "serve", "--port", 0, "--nodes", 2, "--data-dir", tmp_path]
    with Process(words, tmp_path / "log") as process:
        await_address(process)
        children = psutil.Process(process.pid).children(recursive=True)
        assert len(children) >= 2
    await_end(children)
    assert len(list(tmp_path.rglob("clean-shutdown"))) == 2


def test_run_gives_its_command_a_cluster_and_ends_with_its_status():
    script = (
        "import os, sys, tinybroker\n"
        "log = tinybroker.connect(os.environ['KAFKA_BOOTSTRAP_SERVERS']).log('t')\n"
        "print(log.append(b'a'), *sys.argv[1:]); sys.exit(7)"
    )
    words = [*TINYBROKER, "run", "--", sys.executable, "-c", script, "*", "~", "%PATH%"]
    result = run(words, check=False)
    assert (result.returncode, result.stdout, result.stderr) == (7, "0 * ~ %PATH%\n", "")
    missing = run([*TINYBROKER, "run", "no-such-command"], check=False)
    assert missing.returncode == 127 and "no such command" in missing.stderr


@windows_only
def test_run_finds_a_batch_file_as_a_shell_does(tmp_path):
    (tmp_path / "npm.cmd").write_text("@echo %1 %KAFKA_BOOTSTRAP_SERVERS%\n")
    assert run([*TINYBROKER, "run", "npm", "test"], cwd=tmp_path).stdout.startswith("test 127.")


@windows_only
def test_the_command_of_run_ends_when_run_is_killed(tmp_path):
    script = "import os, time; print(os.getpid(), flush=True); time.sleep(300)"
    with Process([*TINYBROKER, "run", sys.executable, "-c", script], tmp_path / "log") as process:
        process.wait_for(lambda: process.log.endswith("\n"), "the command")
        child = psutil.Process(int(process.log))
    await_end([child])


def test_pipes_carry_bytes_unchanged(cluster):
    lines = bytes(range(256)) + "\nżółw 亀\x1a\r!\n".encode()
    command(cluster, "produce", "bytes", stdin=lines)
    assert [record.value for record in cluster.records("bytes")] == lines.split(b"\n")[:-1]
    assert command(cluster, "consume", "bytes") == lines


def test_text_for_a_pipe_is_utf_8_with_plain_line_ends(cluster, tmp_path):
    cluster.create_topic("saved")
    said = command(cluster, "snapshot", tmp_path / "亀", "--topic", "saved")
    assert "亀".encode() in said and said.endswith(b".\n")


def test_consume_ends_quietly_when_its_reader_has_gone(cluster):
    for _ in range(4):
        cluster.send("long", [b"x" * 500_000])
    words = [*TINYBROKER, "consume", "long", "--bootstrap", cluster.bootstrap_servers]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.read(1) == b"x"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 1)


def test_the_registry_checks_and_serves_a_schema(cluster, tmp_path):
    schema = {"type": "record", "name": "Order", "fields": [{"name": "city", "type": "string"}]}
    (path := tmp_path / "order.avsc").write_text(json.dumps(schema))
    command(cluster, "produce", "typed", "--value-schema", path, stdin='{"city":"Łódź"}'.encode())
    assert json.loads(command(cluster, "consume", "typed", "--decode")) == {"city": "Łódź"}


def test_spark_on_windows_says_what_it_lacks(tmp_path, monkeypatch):
    monkeypatch.delenv("HADOOP_HOME", raising=False)
    with pytest.raises(TinybrokerError, match="HADOOP_HOME is not set"):
        sessions.check_winutils()
    monkeypatch.setenv("HADOOP_HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    (tmp_path / "bin").mkdir()
    for name in ("winutils.exe", "hadoop.dll"):
        with pytest.raises(TinybrokerError, match=f"has .*{name}"):
            sessions.check_winutils()
        (tmp_path / "bin" / name).touch()
    sessions.check_winutils()
