"""Three nodes beside a light producer, and what some work does to them."""

import contextlib
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from benchmarks import topics
from benchmarks.peers import Tinybroker, cpu_seconds, running
from benchmarks.report import ROOT
from benchmarks.run import Row, Run, Target, at_most
from benchmarks.stalls.light import LightProducer
from benchmarks.stalls.node import open_gauges
from tests.support.topics import Topic, creatable, produce_request
from tests.support.waiting import wait_until
from tests.support.wire import Connection
from tinybroker_protocol import messages
from tinybroker_protocol.codec import Structure
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.create_topics_request import CreatableReplicaAssignment
from tinybroker_protocol.messages.incremental_alter_configs_request import (
    AlterableConfig,
    AlterConfigsResource,
)

UPSETS, TURN, WAIT, FIGURE = "Fencings and elections", "Turn, CPU ms", "Wait, ms", "Figure"
CALM = [
    at_most(most)._replace(subject=name) for name, most in ((UPSETS, 0), (TURN, 100), (WAIT, 250))
]
WITH_ACLS = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": "User:ANONYMOUS",
}
NODES = (1, 2, 3)
TOPIC_RESOURCE = 2
TIMEOUT_MS = topics.PATIENCE_S * 1000
_QUIET_S = 0.1
_QUIET_SHARE = 0.6  # of a core, for three nodes and the light producer's requests


def figure(measure: str, value: float, *targets: Target) -> Row:
    return Row(f"... {measure}", {FIGURE: value}, targets, subject=FIGURE)


def error_codes(part: Structure) -> set[int]:
    codes = set()
    for field in part.FIELDS:
        value = getattr(part, field.name)
        if field.name.endswith("error_code"):
            codes.add(value)
        elif field.is_array and not isinstance(field.kind, str):
            for each in value or ():
                codes |= error_codes(each)
    return codes - {0}


def succeeded(response: Any, *expected: ErrorCode) -> Any:
    """Work that was refused would measure nothing."""
    if codes := error_codes(response) - set(expected):
        raise AssertionError(f"{type(response).__name__}: {[ErrorCode(c).name for c in codes]}")
    return response


class Stage:
    """`with stage.watching():` some work, and then `stage.row(...)` says what it did."""

    def __init__(self, run: Run, settings: Mapping[str, object]) -> None:
        directory = run.new_directory()
        directory.mkdir()
        paths = {node: directory / f"gauges-{node}" for node in NODES}
        self.gauges = {node: open_gauges(path) for node, path in paths.items()}
        launcher = ["env", f"PYTHONPATH={ROOT}", sys.executable, "-m", "benchmarks.stalls.node"]
        self.peer = Tinybroker(directory, 3, settings, prefix=lambda n: [*launcher, paths[n]])
        self.figures: dict[str, float] = {}

    @classmethod
    @contextlib.contextmanager
    def running(cls, run: Run, settings: Mapping[str, object] | None = None) -> Iterator["Stage"]:
        stage = cls(run, settings or {})
        with running(stage.peer):
            stage.light_topic = stage.create("light", 3)
            with contextlib.closing(LightProducer(stage.peer, stage.light_topic)) as stage.light:
                yield stage

    light_topic: Topic
    light: LightProducer

    # Setting the scene

    def connect(self, node: int = 1) -> Connection:
        return Connection(self.peer.addresses[node - 1], timeout=topics.PATIENCE_S)

    def call(self, request: Any, node: int = 1, version: int | None = None) -> Any:
        with self.connect(node) as connection:
            return succeeded(connection.call(request, version))

    def create(
        self, name: str, count: int, config: Mapping[str, str] | None = None, leader: int = 0
    ) -> Topic:
        """With a replica on every node. Without a `leader`, the nodes lead in turn."""
        firsts = [leader or NODES[index % 3] for index in range(count)]
        placed = [
            CreatableReplicaAssignment(
                partition_index=index, broker_ids=[*NODES[first - 1 :], *NODES[: first - 1]]
            )
            for index, first in enumerate(firsts)
        ]
        wanted = creatable(name, -1, -1, config, placed)
        (made,) = self.call(
            messages.CreateTopicsRequest(topics=[wanted], timeout_ms=TIMEOUT_MS)
        ).topics
        return Topic(name, made.topic_id, range(count))

    def write(self, topic: Topic, batch: bytes, node: int = 1, per_request: int = 100) -> None:
        """To every partition, all of which that node leads."""
        for start in range(0, len(topic.partitions), per_request):
            some = topic.partitions[start : start + per_request]
            self.call(produce_request(topic, dict.fromkeys(some, batch)), node)

    def configure(self, topic: Topic, name: str, value: str) -> None:
        resource = AlterConfigsResource(
            resource_type=TOPIC_RESOURCE,
            resource_name=topic.name,
            configs=[AlterableConfig(name=name, value=value)],
        )
        self.call(messages.IncrementalAlterConfigsRequest(resources=[resource]))

    def coordinators(self, keys: Sequence[str], key_type: int = 0) -> list[int]:
        request = messages.FindCoordinatorRequest(key_type=key_type, coordinator_keys=list(keys))
        return [each.node_id for each in self.call(request).coordinators]

    def slow_syncs(self, seconds: float) -> None:
        for gauges in self.gauges.values():
            gauges.sync_s = seconds

    def in_sync(self, node: int = 1) -> bool:
        with self.connect(node) as connection:
            found = connection.call(messages.MetadataRequest(topics=None)).topics
        return all(len(p.isr_nodes) == len(p.replica_nodes) for t in found for p in t.partitions)

    # Measuring

    def cpu_s(self) -> list[float]:
        return [cpu_seconds(process.pid) for process in self.peer.processes]

    def count_in_logs(self, text: str) -> list[int]:
        return [server.log.count(text) for server in self.peer.servers]

    def wait_until_quiet(self) -> None:
        """Until the nodes have done what the last request left them to do."""

        def is_quiet() -> bool:
            before_s = self.peer.cpu_seconds()
            time.sleep(_QUIET_S)
            return self.peer.cpu_seconds() - before_s < _QUIET_SHARE * _QUIET_S

        wait_until(is_quiet, "the nodes to be idle", topics.PATIENCE_S)

    def begin(self) -> None:
        self.light.catch_up()
        self._upsets = self._count_upsets()
        self.light.longest_wait_s.value = 0
        for gauges in self.gauges.values():
            gauges.turn_s = 0

    def end(self) -> None:
        self.wait_until_quiet()
        self.light.catch_up()
        self.figures = {
            UPSETS: self._count_upsets() - self._upsets,
            TURN: 1000 * max(gauges.turn_s for gauges in self.gauges.values()),
            WAIT: 1000 * self.light.longest_wait_s.value,
        }

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        self.wait_until_quiet()
        self.begin()
        yield
        self.end()

    def row(self, measure: str) -> Row:
        return Row(measure, self.figures, CALM)

    def _count_upsets(self) -> int:
        """A partition's leader changes unasked only when a node is fenced."""
        elected = sum(
            server.log.count(f"Node {node}: node {node} leads the metadata quorum")
            for node, server in zip(NODES, self.peer.servers, strict=True)
        )
        return elected + sum(self.count_in_logs("Fencing node"))
