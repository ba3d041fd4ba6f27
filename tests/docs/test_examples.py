"""The manual's examples run as they are written, but for those in `NOT_RUN`."""

import os
import re
import shlex
import sys
import textwrap
from pathlib import Path

import click
import pytest

from tests.docs.pages import ROOT, blocks
from tests.support.processes import Process, run
from tests.support.toolchains import require
from tinybroker import Cluster
from tinybroker.cli.root import root
from tinybroker.config.broker import BrokerConfig
from tinybroker.config.client import ClientConfig
from tinybroker.config.properties import read_properties

# A place, or the start of a command, and why. Their Python is still compiled, their settings
# and `tinybroker` commands are parsed, and the targets and files that they name must exist.
NOT_RUN = {
    "README.md#find-bugs-without-writing-a-fault": "output; tests/explore checks its sentences",
    "architecture.md#architecture": "a diagram",
    "cluster.md#its-health": "output with a random cluster id",
    "docker.md#listeners": "a fragment of a compose file",
    "docker.md#testcontainers": "needs Docker; tests/docker does the same",
    "kubernetes.md#settings-and-topics": "values for Helm; tests/kubernetes renders them",
    "explore.md#what-it-finds": "output; tests/explore checks its sentences",
    "quotas.md#setting-one": "needs Kafka's own tool; tests/compat runs it",
    "security.md#a-secured-node": "names a host and files of the reader's",
    "security.md#connecting": "names files of the reader's",
    "spark.md#s3-and-other-file-systems": "needs an S3 server; tests/unit/spark has one",
    "spark.md#testing-a-streaming-job": "needs Spark; tests/unit/spark does the same",
    "testing.md#when-a-test-fails": "output; the plugin's tests check its sentences",
    "tutorial.md#your-first-spark-query": "needs Spark, so it has a slow test of its own",
    ".venv/bin/": "runs a part of this suite",
    "docker ": "needs Docker; tests/docker runs the same compose files",
    "helm ": "needs Kubernetes; tests/kubernetes does the same",
    "kubectl ": "needs Kubernetes; tests/kubernetes does the same",
    "make ": "sets up the checkout itself, to run this suite, a broker or a build",
    "pip install ": "tests/packaging installs the package",
    "tinybroker serve --host ": "needs three machines",
    "tinybroker archive ": "needs Spark; tests/unit/spark runs it",
    "tinybroker audit ": "needs Spark; tests/unit/spark runs it",
    "tinybroker load ": "needs Spark; tests/unit/spark runs it",
    "tinybroker sql ": "needs Spark; tests/unit/spark runs it",
}

# What the Python examples leave to the reader.
PRELUDE = """
import unittest
import pytest
import tinybroker
from kafka import KafkaConsumer, KafkaProducer
from tests.simulation.stage import play
from tinybroker import Cluster

def start_billing_service(servers):
    settings = {"group_id": "billing", "auto_offset_reset": "earliest"}
    with (
        KafkaConsumer("orders", bootstrap_servers=servers, **settings) as orders,
        KafkaProducer(bootstrap_servers=servers) as invoices,
    ):
        for _ in range(2):
            invoices.send("invoices", next(orders).value).get(timeout=30)
        orders.commit()
"""
CODAS = {
    "testing.md#fixtures": "def test_it(empty_cluster):\n    assert len(empty_cluster.nodes) == 3",
    "testing.md#without-pytest": "    def test_it(self):\n        assert self.cluster.nodes",
}
CLUSTERS = {
    "cluster.md": {"nodes": 3},
    "security.md": {
        "users": {"admin": "secret"},
        "broker_config": {
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:admin",
        },
    },
}
READERS_TESTS = '#!/bin/sh\nexec tinybroker topics list --bootstrap "$KAFKA_BOOTSTRAP_SERVERS"\n'


def commands():
    """The page of each shell command, the command, and the output that is shown for it."""
    for block in blocks("sh", "console"):
        prompt = r"\w*\$ " if block.language == "console" else ""
        shown = r"((?:[^$\n]*\n)*)" if prompt else "()"
        for line, output in re.findall(rf"(?m)^{prompt}(.+)\n{shown}", block.text):
            yield block.page, line.split(" # ")[0].strip(), output


COMMANDS = list(commands())
RUNNABLE = [each for each in COMMANDS if not each[1].startswith(tuple(NOT_RUN))]
PYTHON = [block for block in blocks("python") if block.place not in NOT_RUN]


def test_every_block_is_run_or_excused():
    unknown = {b.place for b in blocks() if b.language not in ("python", "sh", "console")}
    assert unknown <= set(NOT_RUN)


def test_no_excuse_is_left_over():
    present = [block.place for block in blocks()] + [line for _, line, _ in COMMANDS]
    assert not [key for key in NOT_RUN if not any(each.startswith(key) for each in present)]


@pytest.fixture(scope="module")
def pytest_output(tmp_path_factory):
    """Of one run of pytest, in which each Python example is a test file of the reader's."""
    directory = tmp_path_factory.mktemp("examples")
    for number, block in enumerate(PYTHON):
        source = f"{block.text}\n{CODAS.get(block.place, '')}\n"
        if "def test_" not in source:
            fixtures = "kafka_cluster" if "kafka_cluster" in source else ""
            source = f"def test_it({fixtures}):\n{textwrap.indent(source, '    ')}"
        prelude = "" if re.match("import |from ", block.text) else PRELUDE
        (directory / f"test_{number}.py").write_text(prelude + source)
    command = [sys.executable, "-m", "pytest", "--strict-markers", "-rA", "-p", "tinybroker"]
    env = {"PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return run(command, cwd=directory, env=env, check=False).stdout


@pytest.mark.parametrize("number", range(len(PYTHON)), ids=[block.place for block in PYTHON])
def test_a_python_example_passes(pytest_output, number):
    outcomes = re.findall(rf"(?m)^([A-Z]+) test_{number}\.py", pytest_output)
    assert set(outcomes) == {"PASSED"}, pytest_output


@pytest.mark.slow
def test_the_spark_example_of_the_tutorial_passes(tmp_path):
    require("java")
    (block,) = [each for each in blocks("python") if each.anchor == "your-first-spark-query"]
    (tmp_path / "test_it.py").write_text(block.text)
    printed = run([sys.executable, "-m", "pytest"], cwd=tmp_path, timeout=280).stdout
    assert "1 passed" in printed


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The reader's directory, with the files and programs that the commands name."""
    (tmp_path / "server.properties").write_text("log.retention.hours=1\n")
    (tmp_path / "flights.csv").touch()
    for program in (tmp_path / "npm", tmp_path / "go"):
        program.write_text(READERS_TESTS)
        program.chmod(0o755)
    path = [str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]]
    monkeypatch.setenv("PATH", os.pathsep.join(path))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def serve(line, log_path):
    """Run the command on free ports until it is ready, and return the line that says so."""
    words = shlex.split(re.sub(r"(--metrics-port) \d+", r"\1 0", line))
    with Process([*words, "--port", 0], log_path) as server:
        ready = server.wait_for(lambda: re.search("tinybroker is ready.*\n", server.log), line)
        assert server.terminate() == 0
    return ready[0]


def without_ports(text):
    return re.sub(r"\b\d{4,5}\b", "PORT", text)


@pytest.mark.parametrize("page", dict.fromkeys(page for page, _, _ in RUNNABLE))
def test_the_commands_of_a_page_succeed_and_print_what_is_shown(page, home):
    with Cluster(**CLUSTERS.get(page, {})) as cluster:
        login = "".join(f"{k}={v}\n" for k, v in cluster.client_config("java").items())
        (home / "client.properties").write_text(login)
        env = {
            "KAFKA_BOOTSTRAP_SERVERS": cluster.bootstrap_servers,
            "TINYBROKER_COMMAND_CONFIG": "client.properties",
        }
        for _, line, shown in (each for each in RUNNABLE if each[0] == page):
            if line.startswith("tinybroker serve"):
                printed = serve(line, home / "serve.log")
            else:
                printed = run(["sh", "-c", line], stdin="a password\n", env=env).stdout
            assert not shown or without_ports(printed) == without_ports(shown), line


def parse(words):
    """Raise click's error unless the words are a valid use of `tinybroker`."""
    command, context = root, click.Context(root)
    while isinstance(command, click.Group):
        _, command, words = command.resolve_command(context, words)
    command.make_context(command.name, words)


@pytest.mark.parametrize("line", [each[1] for each in COMMANDS if each not in RUNNABLE])
def test_a_command_that_is_not_run_names_what_exists(line, home):
    words = shlex.split(line)
    if "tinybroker" in words[:-1]:
        parse(words[words.index("tinybroker") + 1 :])
    if words[0] == "make":
        assert f"\n{words[1]}:" in (ROOT / "Makefile").read_text()
    for extra in re.findall(r"\[(\w+)\]", line):
        assert f"\n{extra} = [" in (ROOT / "pyproject.toml").read_text()
    assert all((ROOT / word).exists() for word in words if word.startswith(("docker/", "tests/")))


@pytest.mark.parametrize("block", blocks("python"), ids=lambda block: block.place)
def test_a_python_example_compiles(block):
    compile(block.text, block.place, "exec")


@pytest.mark.parametrize("block", blocks("properties"), ids=lambda block: block.place)
def test_a_properties_example_is_valid(block, tmp_path):
    (tmp_path / "example").write_text(block.text)
    settings = read_properties(str(tmp_path / "example"))
    table = BrokerConfig if "listeners" in settings else ClientConfig
    assert all(map(table.parse(settings).is_set, settings))
