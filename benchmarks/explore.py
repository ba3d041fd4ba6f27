"""What `pytest --kafka-explore` takes for a test of two produces."""

import re
import sys
import time
from collections.abc import Iterator

import psutil

from benchmarks.run import OURS, Row, Run, at_most
from tests.support import processes

_TARGET_S = 30
_TEST = """
import pytest
{imports}

@pytest.mark.kafka(topics=["orders"])
def test_two_produces(kafka_cluster):
    settings = kafka_cluster.client_config({client!r})
{body}
    assert [each.value for each in kafka_cluster.records("orders")] == [b"a", b"b"]
"""
_CLIENTS = {
    "confluent-kafka": (
        "from confluent_kafka import Producer",
        """
    producer = Producer({**settings, "enable.idempotence": True})
    for value in (b"a", b"b"):
        producer.produce("orders", value)
        producer.flush()""",
    ),
    "kafka-python": (
        "from kafka import KafkaProducer",
        """
    with KafkaProducer(**settings) as producer:
        for value in (b"a", b"b"):
            producer.send("orders", value).get()""",
    ),
}


def measure(run: Run) -> Iterator[Row]:
    """The test is correct, so that every fault is tried."""
    for client, (imports, body) in _CLIENTS.items():
        directory = run.new_directory()
        directory.mkdir()
        source = _TEST.format(client=client, imports=imports, body=body)
        (directory / "test_it.py").write_text(source)
        command = [sys.executable, "-m", "pytest", "-p", "tinybroker", "--kafka-explore"]
        env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        started, spent = time.perf_counter(), _cpu_of_children()
        printed = processes.run(command, cwd=directory, env=env, timeout=600).stdout
        took, cpu = time.perf_counter() - started, _cpu_of_children() - spent
        counts = re.search(r"(\d+) faults tried, 0 never fired, 0 left", printed)
        if counts is None:
            raise SystemExit(f"the exploration was not whole:\n{printed}")
        yield Row(f"{client}: two produces explored, s", {OURS: took}, [at_most(_TARGET_S)])
        yield Row("... CPU s", {OURS: cpu})
        yield Row("... faults tried", {OURS: int(counts[1])})


def _cpu_of_children() -> float:
    times = psutil.Process().cpu_times()
    return times.children_user + times.children_system
