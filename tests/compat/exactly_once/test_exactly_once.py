"""Applications give each result once, while they and the brokers are killed in mid-transaction."""

import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.client import SupportClient
from tests.support.processes import Process
from tests.support.programs import go_program, java_program
from tests.support.waiting import wait_until
from tinybroker import Cluster
from tinybroker.client.writer import ProducerRecord

HERE = Path(__file__).parent
PARTITIONS = 3
WORDS = [b"ant", b"bee", b"cat", b"dog", b"eel", b"fox", b"gnu"]
SETTINGS = {"offsets.topic.num.partitions": 1, "transaction.state.log.num.partitions": 1}
PATIENCE_S = 90


class Trial:
    """Feeds "input" with (serial number, word), and keeps an application running on it."""

    def __init__(self, cluster, command, log_path):
        self.cluster = cluster
        self.fed = []
        self._start = lambda: Process(command, log_path)
        self._client = SupportClient(cluster)
        self._application = self._start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._application.kill()

    def run(self):
        """Return the committed output, once it is as long as the input."""
        cluster = self.cluster
        self._feed()
        self._wait(lambda: self._output(), "the first result")
        for victims in (
            lambda: [cluster.leader("__transaction_state")],
            lambda: [cluster.coordinator("app")],
            lambda: cluster.nodes,
        ):
            nodes = victims()
            self._pause_in_a_transaction()
            for node in nodes:
                node.kill()
            self._application.resume()
            if len(nodes) == 1:
                self._catch_up()
            cluster.heal()
            cluster.wait_until_healthy(timeout=PATIENCE_S)
            self._catch_up()
            self._pause_in_a_transaction()
            self._application.kill()
            self._catch_up()
        self._feed()  # whatever is repeated comes before the last of these
        self._catch_up()
        assert len(self._output(committed=False)) > len(self.fed), "no transaction was aborted"
        return self._output()

    def _feed(self):
        for partition in range(PARTITIONS):
            serials = range(len(self.fed), len(self.fed) + 100)
            pairs = [(b"%d" % n, WORDS[n % len(WORDS)]) for n in serials]
            self._client.append("input", partition, [ProducerRecord(w, key) for key, w in pairs])
            self.fed += pairs

    def _pause_in_a_transaction(self):
        def is_open():
            ends = self._client.offsets("output", committed=False)
            return any(stable < ends[n] for n, stable in self._client.offsets("output").items())

        def paused():
            if not is_open() and len(self._output()) >= len(self.fed):
                self._feed()
                with suppress(AssertionError):  # to read the output would outlast the transaction
                    wait_until(is_open, timeout=2)
            if is_open():
                self._application.pause()
                if is_open():
                    return True
                self._application.resume()
            return False

        self._wait(paused, "an open transaction")

    def _catch_up(self):
        self._wait(lambda: len(self._output()) >= len(self.fed), "a result for each input")

    def _wait(self, condition, what):
        def supervised():
            if not self._application.running:  # it ends on any error
                self._application = self._start()
            return condition()

        try:
            wait_until(supervised, what, PATIENCE_S)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self._application.log[-4000:]}") from None

    def _output(self, committed=True):
        records = self._client.read_topic("output", committed=committed)
        return [(record.key, record.value) for record in records]


@pytest.fixture
def cluster():
    with Cluster(nodes=3, processes=True, broker_config=SETTINGS) as cluster:
        for topic in ("input", "output"):
            cluster.create_topic(topic, partitions=PARTITIONS)
        yield cluster


@pytest.mark.parametrize(
    "program",
    [
        pytest.param(lambda: [sys.executable, HERE / "copy_loop.py"], id="confluent-kafka"),
        pytest.param(
            lambda: go_program(HERE.parent / "clients" / "go", "exactlyonce"),
            id="franz-go",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_consume_transform_produce_loop_copies_each_record_once(cluster, tmp_path, program):
    with Trial(cluster, [*program(), cluster.bootstrap_servers], tmp_path / "log") as trial:
        output = trial.run()
    assert sorted(output) == sorted((key, word.upper()) for key, word in trial.fed)


@pytest.mark.slow
def test_kafka_streams_counts_exactly(cluster, tmp_path):
    command = [*java_program(HERE / "WordCount.java"), cluster.bootstrap_servers, tmp_path]
    with Trial(cluster, command, tmp_path / "log") as trial:
        output = trial.run()
    for word, total in Counter(word for _, word in trial.fed).items():
        assert [int(count) for key, count in output if key == word] == list(range(1, total + 1))
