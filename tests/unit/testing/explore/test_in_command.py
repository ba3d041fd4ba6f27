"""`tinybroker run --explore` and `--fault`."""

import signal
import sys

import psutil
import pytest

from tests.support.exploring import unwrapped
from tests.support.processes import Process, run
from tests.support.waiting import wait_until

RUN = [sys.executable, "-m", "tinybroker", "run", "--topic", "orders"]
LOST = "lost-response:rdkafka:Produce:orders:1"
# It writes one record, and fails unless that has the offset 0.
APPLICATION = """
import os, subprocess, sys, time
from confluent_kafka import Producer

offsets = []
servers = os.environ["KAFKA_BOOTSTRAP_SERVERS"]
producer = Producer({"bootstrap.servers": servers, "enable.idempotence": "cured" in sys.argv})
producer.produce("orders", b"a", on_delivery=lambda _, sent: offsets.append(sent.offset()))
producer.flush()
print("offset", *offsets, "on", len(servers.split(",")), "nodes", flush=True)
if offsets[0] and "hang" in sys.argv:
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(200)"])
    with open("pids", "a") as file:
        print(os.getpid(), child.pid, file=file)
    time.sleep(200)
sys.exit(7 if offsets[0] else 0)
"""


@pytest.fixture
def application(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "app.py").write_text(APPLICATION)
    return ["--", sys.executable, "app.py"]


def test_a_failure_is_found_by_the_exit_status(application):
    result = run([*RUN, "--explore", *application], check=False)
    assert (result.returncode, result.stdout) == (7, "offset 0 on 3 nodes\n"), result.stderr
    for text in (
        "offset 1 on 3 nodes",
        "'a' was written twice to 'orders'",
        "by design, say so: --at-least-once",
        f"Replay: tinybroker run --fault={LOST} --topic orders -- ",
        "1 fault tried, 0 never fired, 5 left",
    ):
        assert text in unwrapped(result.stderr)


@pytest.mark.slow
def test_a_replay_gives_the_commands_status_unless_its_fault_never_fired(application):
    result = run([*RUN, f"--fault={LOST}", *application], check=False)
    assert result.returncode == 7 and "was written twice" in result.stderr
    run([*RUN, f"--fault={LOST}", *application, "cured"])
    result = run([*RUN, f"--fault={LOST[:-1]}2", *application], check=False)
    assert result.returncode == 1 and "never fired" in result.stderr


@pytest.mark.slow
def test_at_least_once_leaves_out_the_faults_that_repeat(application):
    result = run([*RUN, "--explore", "--at-least-once", *application])
    assert "4 faults tried, 0 never fired, 0 left" in result.stderr


@pytest.mark.slow
def test_a_command_that_fails_without_faults_keeps_its_status():
    result = run([*RUN, "--explore", sys.executable, "-c", "exit(3)"], check=False)
    assert result.returncode == 3 and "not explored, since it does not pass" in result.stderr


def wait_until_all_have_ended(pids):
    def has_ended(pid):
        try:
            return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(lambda: all(map(has_ended, pids.read_text().split())), "the end of the command")


@pytest.mark.slow
def test_a_run_that_hangs_is_ended_with_all_that_it_started(application, tmp_path):
    result = run([*RUN, "--explore", "--explore-timeout=4", *application, "hang"], check=False)
    assert result.returncode and "The run was ended" in result.stderr, result.stderr
    wait_until_all_have_ended(tmp_path / "pids")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM")
def test_a_signal_ends_the_exploration_and_blames_no_fault(application, tmp_path):
    with Process([*RUN, "--explore", *application, "hang"], tmp_path / "log") as process:
        process.wait_for((tmp_path / "pids").exists, "a run that hangs")
        assert process.terminate() == 128 + signal.SIGTERM
        assert "Fault:" not in process.log
    wait_until_all_have_ended(tmp_path / "pids")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--fault", "oops"], "'oops' is not the name of a fault"),
        (["--explore", f"--fault={LOST}"], "leave out --explore"),
        (["--at-least-once"], "--at-least-once needs --explore"),
        (["--explore-runs", "3"], "--explore-runs needs --explore"),
    ],
)
def test_a_wrong_option_is_refused(words, message):
    result = run([*RUN, *words, "--", "true"], check=False)
    assert result.returncode == 2 and message in result.stderr
