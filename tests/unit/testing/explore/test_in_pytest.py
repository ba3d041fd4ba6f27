"""`--kafka-explore`, `--kafka-fault` and the marker's options, as a user's test run meets them."""

import re
import signal
import textwrap

import pytest

from tests.support.exploring import ROOT, run_pytest, unwrapped
from tinybroker import connect
from tinybroker.testing import explore

LOST = "lost-response:tinybroker:Produce:orders:1"
LOST_OF_RDKAFKA = LOST.replace("tinybroker", "rdkafka")
PRELUDE = f"""
import time
import pytest, tinybroker

pytestmark = pytest.mark.kafka(topics=["orders"])
LOST = {LOST!r}

def attempts(cluster):
    with tinybroker.connect(cluster.bootstrap_servers) as client:
        client.log("orders").append(b"a")
    return len(cluster.requests("Produce"))
"""
SUITE = """
def note(event):
    with open("events", "a") as file:
        print(event, file=file)

@pytest.fixture(scope="module")
def shared():
    note("shared")
    yield
    note("end-of-shared")

@pytest.fixture
def own(tmp_path):
    note("own")
    assert not list(tmp_path.iterdir())
    (tmp_path / "file").touch()

def test_fragile(kafka_cluster):
    assert attempts(kafka_cluster) == 1

@pytest.mark.kafka(explore=False)
def test_left_out(kafka_cluster):
    assert (len(kafka_cluster.nodes), attempts(kafka_cluster)) == (1, 1)

def test_broken(kafka_cluster):
    assert attempts(kafka_cluster) == 0

def test_skipped(kafka_cluster):
    pytest.skip()

@pytest.mark.kafka(nodes=1)
def test_small(kafka_cluster):
    assert len(kafka_cluster.nodes) == 1 and attempts(kafka_cluster)

def test_without_kafka():
    pass

class TestSound:
    def test_sound(self, kafka_cluster, shared, own):
        assert len(kafka_cluster.nodes) == 3 and not hasattr(self, "used")
        self.used = attempts(kafka_cluster)
"""


def run_suite(directory, source, *words, **options):
    (directory / "test_user.py").write_text(PRELUDE + textwrap.dedent(source))
    return run_pytest("--strict-markers", *words, cwd=directory, **options)


def summaries(output):
    return dict(re.findall(r"(?m)^test_user\.py::(?:\w+::)?(\w+): (.*)", output))


@pytest.fixture(scope="module")
def explored(tmp_path_factory):
    directory = tmp_path_factory.mktemp("user")
    words = ["--kafka-explore", "--kafka-explore-runs=2", "--junitxml=out.xml"]
    return directory, run_suite(directory, SUITE, *words)


def test_each_test_is_reported_once_with_its_counts(explored):
    directory, result = explored
    assert "= 2 failed, 4 passed, 1 skipped in " in result.stdout, result.stdout
    found = {name: text.partition(", in ")[0] for name, text in summaries(result.stdout).items()}
    assert found == {
        "test_fragile": "1 fault tried, 0 never fired, 6 left",
        "test_broken": "not explored, since it does not pass without faults; it ran on 3 nodes",
        "test_small": "2 faults tried, 0 never fired, 3 left",
        "test_sound": "2 faults tried, 0 never fired, 5 left",
    }
    assert (directory / "out.xml").read_text().count("<testcase ") == 7


def test_a_failure_has_its_traceback_its_fault_and_its_replay(explored):
    output = unwrapped(explored[1].stdout)
    assert "assert 2 == 1" in output
    assert "applied the 1st Produce of 'tinybroker' to 'orders', and its response was" in output
    assert f"Replay: pytest --kafka-fault={LOST} test_user.py::test_fragile" in output


def test_each_run_has_fresh_fixtures_and_shares_the_wider_ones(explored):
    events = (explored[0] / "events").read_text().split()
    assert events == ["shared", "own", "own", "own", "end-of-shared"]


def test_progress_is_shown(explored):
    assert f"exploring test_sound, 1 of 7: {LOST}\n" in explored[1].stderr


@pytest.mark.slow
def test_it_works_under_xdist(tmp_path, explored):
    words = ["--kafka-explore", "--kafka-explore-runs=2", "-n2"]
    result = run_suite(tmp_path, SUITE, *words, plugins=["xdist"])
    assert "= 2 failed, 4 passed, 1 skipped in " in result.stdout, result.stdout
    assert summaries(result.stdout).keys() == summaries(explored[1].stdout).keys()
    assert f"Replay: pytest --kafka-fault={LOST}" in result.stdout
    assert "exploring test_sound" in result.stderr


@pytest.mark.kafka(topics=["orders"], fault="lost-response:tinybroker:Produce:orders:2")
def test_the_marker_pins_a_fault_without_any_flag(kafka_cluster):
    with connect(kafka_cluster.bootstrap_servers) as client:
        assert [client.log("orders").append(b"a") for _ in range(2)] == [0, 1]
    assert (len(kafka_cluster.nodes), len(kafka_cluster.requests("Produce"))) == (3, 3)


@pytest.mark.slow
def test_a_pinned_fault_is_explained_and_must_fire_and_be_well_named(tmp_path):
    source = """
        @pytest.mark.kafka(fault=LOST)
        def test_fragile(kafka_cluster):
            assert attempts(kafka_cluster) == 1

        @pytest.mark.kafka(fault=LOST[:-1] + "5")
        def test_stale(kafka_cluster):
            attempts(kafka_cluster)

        @pytest.mark.kafka(fault="lost")
        def test_misspelt(kafka_cluster): ...

        @pytest.mark.kafka(explore="no")
        def test_no_bool(kafka_cluster): ...
    """
    output = run_suite(tmp_path, source).stdout
    assert "= 1 failed, 1 passed, 3 errors in " in output, output
    assert "Fault:  The broker applied the 1st Produce" in output
    assert "orders:5 never fired: the run got as far as tinybroker:Produce:orders:1" in output
    assert "@pytest.mark.kafka: 'lost' is not the name of a fault" in output
    assert "explore must be True or False, not 'no'" in output


@pytest.mark.slow
def test_a_replay_fails_the_run_only_if_it_fires_in_no_test(tmp_path):
    source = """
        def test_writes(kafka_cluster):
            assert attempts(kafka_cluster) == 2

        def test_idle(kafka_cluster): ...
    """
    assert run_suite(tmp_path, source, f"--kafka-fault={LOST}").returncode == 0
    result = run_suite(tmp_path, source, f"--kafka-fault={LOST}", "-k", "idle")
    assert result.returncode == 1
    assert f"test_idle: the fault {LOST} never fired: no such request came" in result.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "status"), [("-kskipped", 1), ("-kplain", 1), ("-kknown", 0), ("--collect-only", 0)]
)
def test_a_replay_does_not_pass_by_reaching_no_test(tmp_path, words, status):
    source = """
        @pytest.mark.skip
        def test_skipped(kafka_cluster): ...

        def test_plain(): ...

        @pytest.mark.xfail(strict=True)
        def test_known(kafka_cluster):
            assert attempts(kafka_cluster) == 1
    """
    result = run_suite(tmp_path, source, f"--kafka-fault={LOST}", words)
    assert result.returncode == status, result.stdout
    assert ("No test was dealt a fault" in result.stdout) == (words != "-kknown")


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["--kafka-explore", "--kafka-fault=" + LOST_OF_RDKAFKA])
def test_a_failure_in_a_fixtures_teardown_has_its_effect_and_cure(tmp_path, flag):
    source = """
        from confluent_kafka import Producer

        @pytest.fixture
        def producer(kafka_cluster):
            yield (producer := Producer(kafka_cluster.client_config("confluent-kafka")))
            producer.flush()
            assert len(kafka_cluster.records("orders")) == 1

        def test_writes(producer):
            producer.produce("orders", b"a")
    """
    output = run_suite(tmp_path, source, flag).stdout
    assert "Effect: 'a' was written twice" in output and "enable.idempotence" in output, output


@pytest.mark.slow
@pytest.mark.parametrize("words", [[], ["-pxdist", "-n1"]], ids=["alone", "xdist"])
def test_subtests_are_reported_for_one_run_only(tmp_path, words):
    source = """
        import itertools, unittest

        turns = itertools.count()

        def test_fragile(kafka_cluster, subtests):
            with subtests.test("skipped"):
                pytest.skip()
            with subtests.test("once"):
                assert attempts(kafka_cluster) == 1

        def test_unconfirmed(kafka_cluster, subtests):
            with subtests.test("once"):
                assert attempts(kafka_cluster) and next(turns) != 1

        class TestOld(unittest.TestCase):
            @pytest.fixture(autouse=True)
            def keep(self, kafka_cluster):
                self.cluster = kafka_cluster

            def test_old(self):
                with self.subTest("once"):
                    assert attempts(self.cluster) == 1
    """
    result = run_suite(tmp_path, source, "--kafka-explore", "--kafka-explore-runs=1", *words)
    output = result.stdout
    assert result.returncode == 1 and output.count("Fault:  The broker applied") == 2, output
    failed = re.findall(r"(?m)^SUBFAILED\[once\] \S+::(\w+)", output)
    assert failed == ["test_fragile", "test_old"]
    assert "but not in the replay" in summaries(output)["test_unconfirmed"]
    assert "FAILED test_user.py::test_unconfirmed" not in output


@pytest.mark.slow
def test_a_run_that_hangs_after_its_fault_is_ended(tmp_path):
    source = """
        def test_waits(kafka_cluster):
            if attempts(kafka_cluster) > 1:
                while True:
                    time.sleep(0.05)
    """
    output = run_suite(tmp_path, source, "--kafka-explore", "--kafka-explore-timeout=0.5").stdout
    assert "tinybroker ended this run" in output and f"--kafka-fault={LOST}" in output, output


@pytest.mark.slow
@pytest.mark.parametrize("method", ["thread", *["signal"] * hasattr(signal, "SIGALRM")])
def test_pytest_timeout_counts_each_run_by_itself(tmp_path, method):
    source = """
        @pytest.mark.kafka(nodes=1)
        def test_long(kafka_cluster):
            attempts(kafka_cluster)
            time.sleep(2)
    """
    words = ["--kafka-explore", "--timeout=10", f"--timeout-method={method}"]
    output = run_suite(tmp_path, source, *words).stdout
    assert re.search(r"5 faults tried, 0 never fired, 0 left, in [\d.]+ s\n", output), output


@pytest.mark.slow
def test_no_node_dies_under_a_test_that_breaks_nodes_itself(tmp_path):
    source = """
        def test_own(kafka_cluster):
            kafka_cluster.leader("orders").kill()
            attempts(kafka_cluster)
    """
    result = run_suite(tmp_path, source, "--kafka-explore", "-v")
    assert "= 1 passed" in result.stdout and LOST in result.stderr, result.stdout
    assert "leader-dies" not in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--kafka-fault=oops"], "--kafka-fault: 'oops' is not the name of a fault"),
        (["--kafka-explore", f"--kafka-fault={LOST}"], "leave out --kafka-explore"),
        (["--kafka-explore-runs=1.5"], "'1.5' is not a whole number above 0"),
        (["--kafka-explore-seconds=nan"], "'nan' is not a number above 0"),
    ],
)
def test_a_wrong_flag_is_refused(tmp_path, words, message):
    result = run_suite(tmp_path, "", *words)
    assert result.returncode == pytest.ExitCode.USAGE_ERROR and message in result.stderr


def test_the_help_and_the_manual_give_the_real_defaults(pytestconfig):
    shown = unwrapped(pytestconfig._parser.optparser.format_help())
    page = (ROOT / "docs/explore.md").read_text()
    for name in ("runs", "seconds", "timeout"):
        default = getattr(explore, name.upper())
        assert re.search(rf"--kafka-explore-{name}[= ]N [^(]*\({default}\)", shown)
        assert re.search(rf"`--kafka-explore-{name}=N`.*\| {default} \|", page)
