"""Three producers and a group of two consumers, each a process with an unmodified client."""

import functools
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

from tests.chaos.history import History
from tests.support.client import SupportClient
from tests.support.processes import Process
from tests.support.programs import java_program
from tests.support.waiting import wait_until
from tinybroker import TinybrokerError, connect

TOPIC = GROUP = "chaos"
PARTITIONS = 6
_HERE = Path(__file__).parent


@functools.cache
def java_command():
    """The first call may download Kafka's jars, so make it outside any private network."""
    return java_program(_HERE / "JavaLoad.java")


class Load(ExitStack):
    def __init__(self, directory, nodes):
        super().__init__()
        self._directory = directory
        self._nodes = nodes
        self._client = SupportClient(nodes)
        self._producers = {}
        self._consumers = {}

    def start(self, protocol):
        """The group forms first: without a rebalance, no record may be read twice."""
        servers = self._nodes.bootstrap_servers
        with connect(servers) as client:
            client.create_topic(TOPIC, partitions=PARTITIONS)
            for name, command in {
                "confluent": [sys.executable, _HERE / "consumer.py"],
                "java": [*java_command(), "consume"],
            }.items():
                arguments = [*command, servers, TOPIC, protocol]
                self._consumers[name] = self._launch(f"consumer-{name}", arguments)
            wait_until(lambda: _shares(self._client) == [PARTITIONS // 2] * 2, "the group to form")
        python = [sys.executable, _HERE / "producer.py"]
        for name in ("java", "confluent", "kafka-python"):
            command = java_command() if name == "java" else python
            arguments = [*command, name, servers, TOPIC, PARTITIONS]
            self._producers[name] = self._launch(f"producer-{name}", arguments)
        self.wait_for_progress()

    def wait_for_progress(self):
        """Until every producer has had a further record acknowledged on every partition."""
        for name, process in self._producers.items():
            before = len(_lines(process, "acked"))

            def everywhere(process=process, before=before):
                numbers = (int(number) for number, _ in _lines(process, "acked")[before:])
                return len({number % PARTITIONS for number in numbers}) == PARTITIONS

            process.wait_for(everywhere, f"the {name} producer to write to every partition")

    def finish(self):
        """Stop the clients, once the group has committed all that was written."""
        _stop(self._producers.values())
        logs = [[] for _ in range(PARTITIONS)]
        for record in self._client.read_topic(TOPIC):
            logs[record.partition].append((record.offset, record.value.decode()))
        ends = {(TOPIC, index): log[-1][0] + 1 for index, log in enumerate(logs)}
        wait_until(lambda: self._client.committed(GROUP) == ends, "the commits")
        _stop(self._consumers.values())
        everyone = [*self._producers.values(), *self._consumers.values()]
        return History(
            logs=logs,
            sent={name: int(_lines(each, "sent")[0][0]) for name, each in self._producers.items()},
            acknowledged={
                f"{name} {number}": int(offset)
                for name, process in self._producers.items()
                for number, offset in _lines(process, "acked")
            },
            read=[
                [(int(p), int(offset), " ".join(value)) for p, offset, *value in _lines(c, "read")]
                for c in self._consumers.values()
            ],
            failures=[" ".join(words) for each in everyone for words in _lines(each, "failed")],
        )

    def _launch(self, name, command):
        return self.enter_context(Process(command, self._directory / f"{name}.log"))


def _shares(client):
    try:
        group = client.describe_group(GROUP)
    except TinybrokerError:  # nobody has joined yet
        return []
    return [len(member.assignment) for member in group.members if group.state == "Stable"]


def _lines(process, kind):
    """The further words of each whole line that begins with `kind`."""
    lines = process.log.split("\n")[:-1]
    return [line.split()[1:] for line in lines if line.startswith(f"{kind} ")]


def _stop(processes):
    for process in processes:
        assert process.running, process.log[-4000:]
        process.send_signal(signal.SIGTERM)
    for process in processes:
        process.wait()
