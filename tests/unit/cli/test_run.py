"""`tinybroker run`."""

import os
import pty
import signal
import sys

import pytest

from tests.support.processes import Process, run

RUN = [sys.executable, "-m", "tinybroker", "run"]
WAITER = """
import signal, sys, time
signal.signal(int(sys.argv[1]), lambda *_: sys.exit(42))
print("waiting", flush=True)
time.sleep(60)
"""


@pytest.fixture
def scratch(tmp_path):
    """The environment for a run, whose temporary files must all be gone afterwards."""
    directory = tmp_path / "tmp"
    directory.mkdir()
    yield {"TMPDIR": str(directory)}
    assert list(directory.iterdir()) == []


def test_the_command_gets_a_cluster_and_the_streams_and_gives_the_status(scratch):
    script = (
        'echo "$KAFKA_BOOTSTRAP_SERVERS" | tr , "\\n" | wc -l; '
        '"$0" -m tinybroker produce t --partition 1 && "$0" -m tinybroker consume t; exit 7'
    )
    words = ["--nodes", 3, "--set", "num.partitions=2", "--", "sh", "-c", script, sys.executable]
    result = run([*RUN, *words], stdin="hello\n", check=False, env=scratch)
    assert (result.returncode, result.stdout.split(), result.stderr) == (7, ["3", "hello"], "")


def test_the_command_is_told_where_the_schema_registry_is(scratch):
    script = (
        "import http.client, os; host = os.environ['SCHEMA_REGISTRY_URL'].removeprefix('http://'); "
        "c = http.client.HTTPConnection(host); c.request('GET', '/subjects'); "
        "print(c.getresponse().read().decode())"
    )
    assert run([*RUN, sys.executable, "-c", script], env=scratch).stdout == "[]\n"


def test_options_after_the_commands_name_are_the_commands(scratch):
    assert run([*RUN, "echo", "--nodes", "$HOME *"], env=scratch).stdout == "--nodes $HOME *\n"


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["--", "no-such-command"], 127, "cannot run 'no-such-command': no such command"),
        (["--", __file__], 126, "Permission denied"),
        (["--"], 2, "Give a command"),
        (["--set", "num.partition=2", "--", "true"], 1, "num.partitions"),
        (["--topic", "a:0", "true"], 2, "is not NAME or NAME:PARTITIONS"),
        (["--topic", "a b", "true"], 1, "could not create topic 'a b'"),
        (["--", "sh", "-c", "kill -9 $$"], 137, ""),
    ],
)
def test_a_command_that_cannot_run_or_is_killed_gives_a_shells_status(
    scratch, words, status, message
):
    result = run([*RUN, *words], check=False, env=scratch)
    assert result.returncode == status
    assert message in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_is_passed_on_and_the_command_decides(scratch, tmp_path, number):
    heeded = f"import os, signal, sys; signal.signal({number:d}, signal.SIG_DFL); "
    launch = [sys.executable, "-c", heeded + "os.execv(sys.argv[1], sys.argv[1:])"]
    words = [*launch, *RUN, sys.executable, "-c", WAITER, int(number)]
    with Process(words, tmp_path / "log", env=scratch) as process:
        process.wait_for(lambda: process.log == "waiting\n", "the command")
        os.kill(process.pid, number)
        assert process.wait() == 42


def test_ctrl_c_reaches_the_command_once_and_the_cluster_outlives_it(scratch):
    script = (
        "import os, signal, tinybroker\n"
        "signal.pthread_sigmask(signal.SIG_BLOCK, [2])\n"
        "print('waiting', flush=True)\n"
        "signal.sigwait([2])\n"
        "tinybroker.connect(os.environ['KAFKA_BOOTSTRAP_SERVERS']).log('t').append(b'a')\n"
        "os._exit(41 if signal.sigpending() else 42)"
    )
    take_terminal = (
        "import os, signal, sys; signal.signal(2, signal.SIG_DFL); "
        "os.login_tty(os.open(sys.argv[1], os.O_RDWR)); os.execv(sys.argv[2], sys.argv[2:])"
    )
    screen, terminal = pty.openpty()
    words = [sys.executable, "-c", take_terminal, os.ttyname(terminal), *RUN]
    pid = os.posix_spawn(words[0], [*words, sys.executable, "-c", script], os.environ | scratch)
    try:
        assert os.read(screen, 100).startswith(b"waiting")
        os.write(screen, b"\x03")
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 42
    finally:
        os.close(screen)
        os.close(terminal)


def test_a_crash_of_the_broker_ends_the_command_with_the_traceback(scratch):
    script = """
import tinybroker.cli.run as module
from tests.support.inside import break_an_invariant

class Doomed(module.Cluster):
    def __enter__(self):
        break_an_invariant(self.start())
        return self

module.Cluster = Doomed
module.command(["sleep", "600"])
"""
    result = run([sys.executable, "-c", script], check=False, env=scratch)
    assert result.returncode == 1
    assert "Traceback" in result.stderr and "watermark went back" in result.stderr


def test_the_command_gets_its_topics_and_the_controls(scratch):
    script = '"$0" -m tinybroker topics list && "$0" -m tinybroker fault leader b --partition 2'
    words = ["--topic", "a", "--topic", "b:3", "sh", "-c", script, sys.executable]
    assert run([*RUN, *words], env=scratch).stdout.split()[3:] == [*"a11", *"b31", "1"]


def test_http_is_loaded_only_for_the_first_call(scratch):
    script = "import sys, atexit; atexit.register(lambda: print('h11' in sys.modules))\n"
    script += "from tinybroker.cli.run import command; command(['true'])"
    assert run([sys.executable, "-c", script], env=scratch).stdout == "False\n"


@pytest.mark.slow
def test_a_crash_that_a_call_was_told_of_still_fails_the_run(scratch):
    script = """
import sys, tinybroker.cli.run as module
from tests.support.inside import break_an_invariant

class Doomed(module.Cluster):
    def heal(self):
        break_an_invariant(self)
        self.wait_for_records("never", 1)

module.Cluster = Doomed
module.command(["sh", "-c", '"$0" -m tinybroker fault heal; true', sys.executable])
"""
    result = run([sys.executable, "-c", script], check=False, env=scratch)
    assert result.returncode == 1 and result.stderr.count("node 1 crashed") == 2
