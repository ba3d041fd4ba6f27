"""The pytest plugin, as a user's own test run meets it."""

import asyncio
import os
import re
import sys
import textwrap
from pathlib import Path

import pytest
from aiokafka import AIOKafkaProducer

from tests.support.processes import run

FAILING_SUITE = Path(__file__).with_name("failing_suite.py")


def run_pytest(directory, source, *options, packages=()):
    """Its temporary files go in `directory`/tmp. `packages` come before those installed."""
    (directory / "tmp").mkdir()
    (directory / "test_user.py").write_text(textwrap.dedent(source))
    return run(
        [sys.executable, "-m", "pytest", "--strict-markers", "-rA", "-pno:asyncio", *options],
        cwd=directory,
        env={
            "TMPDIR": str(directory / "tmp"),
            "PYTHONPATH": os.pathsep.join(map(str, [*packages, Path(__file__).parents[2]])),
            "PYTEST_ADDOPTS": "",
        },
        check=False,
    ).stdout


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    """What pytest prints for each test of the failing suite, by the test's name."""
    output = run_pytest(tmp_path_factory.mktemp("user"), FAILING_SUITE.read_text(), "--tb=short")
    return by_test(output)


def by_test(output):
    body, summary = output.split("short test summary info")
    parts = re.split(r"(?m)^_+ (?:ERROR at \w+ of |\w+\.)?(test_\S+) _+$", body)
    return dict(zip(parts[1::2], parts[2::2], strict=True)) | {"summary": summary}


def test_pytest_does_not_rewrite_the_broker(kafka_cluster):
    loaders = {
        name: type(module.__loader__).__module__
        for name, module in sys.modules.copy().items()
        if name.startswith("tinybroker")
    }
    rewritten = {name for name, loader in loaders.items() if loader.startswith("_pytest")}
    assert "tinybroker.server.node.broker_server" in loaders
    assert rewritten <= {"tinybroker", "tinybroker.pytest_plugin"}


@pytest.mark.kafka(nodes=2, topics=["outer"])
class TestMarkers:
    @pytest.mark.kafka(topics={"inner": {"partitions": 2, "config": {"cleanup.policy": "compact"}}})
    def test_the_closest_marker_wins_option_by_option(self, kafka_cluster):
        assert len(kafka_cluster.nodes) == 2
        assert kafka_cluster.log("inner", partition=1).latest() is None
        kafka_cluster.compact("inner")
        with pytest.raises(Exception, match="'outer' does not exist"):
            kafka_cluster.records("outer")

    @pytest.mark.kafka(nodes=1, processes=True)
    def test_nodes_can_be_processes(self, kafka_cluster):
        assert kafka_cluster.nodes[0].pid is not None
        assert kafka_cluster.records("outer") == []


@pytest.mark.kafka(tls=True, users={"ann": "secret"}, topics=["orders"])
def test_the_marker_can_ask_for_tls_and_logins(kafka_cluster):
    assert "SASL_SSL" in kafka_cluster.client_config("kafka-python", user="ann").values()
    assert kafka_cluster.records("orders") == []


def test_the_cluster_is_usable_from_inside_an_event_loop(kafka_cluster):
    async def scenario():
        async with AIOKafkaProducer(bootstrap_servers=kafka_cluster.bootstrap_servers) as producer:
            await producer.send_and_wait("orders", b"a")
            kafka_cluster.nodes[0].restart()
            await producer.send_and_wait("orders", b"b")
        return [record.value for record in kafka_cluster.records("orders")]

    assert asyncio.run(scenario()) == [b"a", b"b"]


def test_the_plugin_costs_nothing_until_asked_and_leaves_nothing_behind(tmp_path):
    source = """
        import sys, threading
        import psutil, pytest

        def test_nothing_is_imported():
            ours = {name for name in sys.modules if name.startswith(("tinybroker", "uvloop"))}
            assert ours == {"tinybroker", "tinybroker.pytest_plugin"}

        @pytest.mark.parametrize("turn", range(2))
        def test_each_is_clean(kafka_cluster, turn):
            assert kafka_cluster.log("orders").append(b"a") == 0

        def test_nothing_is_left():
            assert threading.enumerate() == [threading.main_thread()]
            assert psutil.Process().net_connections() == []

        @pytest.mark.parametrize("turn", range(2))
        def test_one_is_shared(kafka_cluster_session, turn):
            assert kafka_cluster_session.log("orders").append(b"a") == turn
    """
    output = run_pytest(tmp_path, source, "-W", "error")
    assert " 6 passed in " in output, output
    assert list((tmp_path / "tmp").iterdir()) == []


@pytest.mark.slow
def test_each_xdist_worker_has_clusters_of_its_own(tmp_path):
    source = """
        def test_both(kafka_cluster, kafka_cluster_session):
            assert kafka_cluster.log("orders").append(b"a") == 0
            assert kafka_cluster_session.log("orders").append(b"a") == 0

        def test_report(kafka_cluster):
            kafka_cluster.send("orders", [b"a"])
            assert False
    """
    output = run_pytest(tmp_path, source, "-n", "2", "--dist", "each")
    assert " 2 failed, 2 passed in " in output, output
    assert output.count("'orders': partition 0 ends at 1") == 2
    assert list((tmp_path / "tmp").glob("tinybroker*")) == []


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("unknown_option", "no option 'node'. Valid: topics, nodes, processes, broker_config"),
        ("positional_option", "options are given by name"),
        ("bad_count", "nodes must be an integer from 1 to 32, not 0"),
        ("bad_topics", "topics must be a list of names or"),
        ("bad_topic_option", "no option of topic 'a' named 'retention.ms'"),
        ("bad_topic_name", "could not create topic 'a b'"),
        ("bad_setting", "num.partitions"),
        ("marker_without_its_fixture", "this test uses kafka_cluster_session"),
    ],
)
def test_a_wrong_marker_is_one_line(reports, name, expected):
    (line,) = reports[f"test_{name}"].split("\n=")[0].strip().splitlines()
    assert line.startswith("@pytest.mark.kafka: ") and expected in line


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("latest", "Consumer 'rdkafka' started at \"latest\" in 'orders', after 2 records"),
        ("misspelt", "Topic 'ordrs' was created automatically on first use, and its name is close"),
        ("missing", "Topic 'Orders' was asked for, but does not exist. Is 'orders' meant?"),
        ("open_transaction", "transaction is still open on 'orders' (partition 0 from offset 0)"),
        ("unflushed", "Producer 'rdkafka' connected, but sent no record"),
        ("retention", "Client 'tinybroker' asked for an offset that is not in the log"),
        ("facts", "'orders': partition 0 ends at 2; partition 1 ends at 0"),
        ("facts", "'billing': Empty, 0 members, lag 1: partition 0 of 'orders' is committed at 1"),
        ("facts", "NOT_LEADER_OR_FOLLOWER to Produce from 'tinybroker', 2 times"),
        ("facts", "fail Produce with NOT_LEADER_OR_FOLLOWER: fired 2 times"),
        ("facts", "delay Fetch on 'other' by 1 s: never fired"),
        ("dead_cluster", "node 1 was killed"),
        ("dead_cluster", "no node can answer"),
        ("own_fixture", "'mine': partition 0 ends at 1"),
        ("open_transaction", "that of transactional.id 'one'"),
        ("in_the_body", "'mine' partition 0 offset 0: 'a'"),
        ("closed_before", "'mine' partition 0 offset 0: 'a'"),
        ("in_an_async_body", "'mine' partition 0 offset 0: 'a'"),
        ("left_open", "'mine' partition 0 offset 0: 'a'"),
        ("unittest", "'mine' partition 0 offset 0: 'a'"),
    ],
)
def test_a_failure_is_explained_from_the_brokers_side(reports, name, expected):
    assert expected in reports[f"test_{name}"].split("- tinybroker -")[1]


def last_records(report):
    return [line.strip() for line in report.splitlines() if re.match(r"  '\w+' partition", line)]


def test_the_report_has_the_last_records_of_the_topics_that_the_test_used(reports):
    binary, headers = b"\xff" * 160, r"{'why': '\x1b[2J\n', 'why': None}"
    assert last_records(reports["test_records"]) == [
        f"'dead' partition 0 offset 0: {binary!r}... (500 bytes), headers {headers}",
        "'dead' partition 0 offset 1: a tombstone",
        """'orders' partition 1 offset 1: key '3', '{"n":3,"at":1003}'""",
        """'orders' partition 0 offset 2: key '4', '{"n":4,"at":1004}'""",
        """'orders' partition 1 offset 2: key '5', '{"n":5,"at":1005}'""",
    ]
    shared = reports["test_other_topics_on_the_shared_cluster"]
    assert "'orders': partition 0 ends at 2" in shared
    assert last_records(shared) == ["'refunds' partition 0 offset 0: 'b'"]


def test_a_projects_own_marker_and_fixture_of_the_same_names_are_left_alone(tmp_path):
    source = """
        import sys, pytest

        @pytest.fixture
        def kafka_cluster_session():
            return "own"

        @pytest.mark.kafka
        def test_own(kafka_cluster_session):
            assert kafka_cluster_session == "own"
            sys.meta_path[:] = [f for f in sys.meta_path if "tinybroker" not in repr(f)]
            sys.modules["tinybroker.testing.cluster"] = object()
    """
    assert " 1 passed in " in run_pytest(tmp_path, source, "-W", "error")


@pytest.mark.slow
@pytest.mark.parametrize(
    "versions", ["pytest==6.2.5 pluggy==0.13.1", "pytest==7.2.2 pluggy==1.0.0"]
)
def test_the_plugin_works_with_an_old_pytest(tmp_path, monkeypatch, versions):
    old = tmp_path / "old"
    install = [sys.executable, "-m", "uv", "pip", "install", "--python", sys.executable]
    run([*install, "--target", old, *versions.split()])
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    source = FAILING_SUITE.read_text() + "\ndef test_without_kafka(): ...\n"
    chosen = "without_kafka or own_fixture or crash_unnoticed or crash_blocked_in or in_the_body"
    options = ["-p", "tinybroker.pytest_plugin", "-k", chosen, "--tb=short"]
    output = run_pytest(tmp_path, source, *options, packages=[old])
    assert versions.replace("==", "-").split()[1] in output
    assert " 5 failed, 1 passed, " in output, output
    reports = by_test(output)
    for name in ("own_fixture", "in_the_body"):
        assert "'mine': partition 0 ends at 1" in reports[f"test_{name}"]
    for name in ("unnoticed", "blocked_in_a_loop"):
        assert "CrashError: node 1 crashed" in reports[f"test_crash_{name}"]


def test_a_blocked_loop_is_blamed_and_not_the_producer_on_it(reports):
    section = reports["test_starved"].split("- tinybroker -")[1]
    assert "inside a running event loop" in section and "flushed" not in section


@pytest.mark.parametrize("name", ["facts", "no_cause", "later_on_the_shared_cluster"])
def test_no_cause_is_made_up(reports, name):
    assert "Topics:" in reports[f"test_{name}"]
    assert "Likely causes" not in reports[f"test_{name}"]


@pytest.mark.parametrize("name", ["blocked", "blocked_in_a_loop", "unnoticed", "in_the_body"])
def test_a_crash_fails_the_test_once_with_the_brokers_traceback(reports, name):
    crash = r"(?s)CrashError: node 1 crashed.*Traceback.*in broken.*watermark went back"
    assert re.search(crash, reports[f"test_crash_{name}"])
    assert re.findall(rf"(\w+) test_user.py::test_crash_{name}\b", reports["summary"]) == ["FAILED"]
