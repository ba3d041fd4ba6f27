"""Apache Kafka as real processes: the oracle of the tests, and the peer of the benchmarks."""

import base64
import uuid
from pathlib import Path

from tests.support.processes import Process, free_ports, run
from tests.support.programs import QUICK_JVM_FLAGS, java_command
from tests.support.server import setting_text
from tests.support.wire import Connection
from tinybroker_protocol.messages.metadata_request import MetadataRequest

# What Kafka's own start script passes; a fair benchmark uses these.
PRODUCTION_JVM_FLAGS = (
    "-server",
    "-Xms1G",
    "-Xmx1G",
    "-XX:+UseG1GC",
    "-XX:MaxGCPauseMillis=20",
    "-XX:InitiatingHeapOccupancyPercent=35",
    "-XX:+ExplicitGCInvokesConcurrent",
    "-XX:MaxInlineLevel=15",
)

# Settings that make a Kafka cheap, and that no client can tell from the defaults.
LIGHT_SETTINGS = {
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
    "group.share.assignment.interval.ms": 0,
    "share.coordinator.state.topic.num.partitions": 1,
    "log.cleaner.dedupe.buffer.size": 4 << 20,
}


class Kafka:
    """A cluster whose nodes are each a broker and a controller, with ids from 1."""

    def __init__(self, directory, *, nodes=1, settings=None, jvm_flags=QUICK_JVM_FLAGS):
        self.processes = []
        self._directory = Path(directory)
        self._settings = settings or {}
        self._jvm_flags = jvm_flags
        self._node_ids = range(1, nodes + 1)
        ports = free_ports(2 * nodes)
        self._broker_addresses = {n: f"127.0.0.1:{ports.pop()}" for n in self._node_ids}
        self._controller_addresses = {n: f"127.0.0.1:{ports.pop()}" for n in self._node_ids}
        self._formatted = False

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    @property
    def bootstrap_servers(self):
        return ",".join(self._broker_addresses.values())

    def format(self):
        """Prepare the data directories. `start` does it if need be; a benchmark does it first."""
        cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        for node_id in self._node_ids:
            properties = self._write_properties(node_id)
            tool = java_command("kafka.tools.StorageTool")
            run([*tool, "format", f"--cluster-id={cluster_id}", "--config", properties])
        self._formatted = True

    def start(self, *, wait=True):
        """Start every node and, with `wait`, return when each of them knows all the others."""
        if not self._formatted:
            self.format()
        self.processes = [self._launch(node_id) for node_id in self._node_ids]
        if wait:
            self.wait_until_ready()
        return self

    def start_node(self, node_id):
        """Start a node again after its process has ended."""
        self.processes[node_id - 1] = self._launch(node_id)

    def wait_until_ready(self):
        try:
            for process, node_id in zip(self.processes, self._node_ids, strict=True):
                process.wait_for(lambda n=node_id: self._knows_all(n), "Kafka to start", 180)
        except BaseException:
            self.kill()
            raise

    def kill(self):
        for process in self.processes:
            process.kill()

    def _launch(self, node_id):
        command = java_command("kafka.Kafka", jvm_flags=self._jvm_flags)
        log_path = self._directory / f"node-{node_id}.log"
        return Process([*command, self._properties_path(node_id)], log_path)

    def _connect(self, address):
        return Connection(address)

    def _knows_all(self, node_id):
        try:
            with self._connect(self._broker_addresses[node_id]) as connection:
                brokers = connection.call(MetadataRequest(topics=[])).brokers
        except OSError:
            return False
        return len(brokers) == len(self._node_ids)

    def _write_properties(self, node_id):
        self._directory.mkdir(parents=True, exist_ok=True)
        path, settings = self._properties_path(node_id), self._node_settings(node_id).items()
        path.write_text("".join(f"{k}={setting_text(v)}\n" for k, v in settings))
        return path

    def _properties_path(self, node_id):
        return self._directory / f"node-{node_id}.properties"

    def _node_settings(self, node_id):
        broker, controller = self._broker_addresses[node_id], self._controller_addresses[node_id]
        voters = ",".join(f"{n}@{address}" for n, address in self._controller_addresses.items())
        replicas = min(3, len(self._node_ids))
        return {
            "node.id": node_id,
            "process.roles": "broker,controller",
            "listeners": f"PLAINTEXT://{broker},CONTROLLER://{controller}",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": voters,
            "log.dirs": self._directory / f"node-{node_id}",
            "offsets.topic.replication.factor": replicas,
            "transaction.state.log.replication.factor": replicas,
            "transaction.state.log.min.isr": max(1, replicas - 1),
            "share.coordinator.state.topic.replication.factor": replicas,
            "share.coordinator.state.topic.min.isr": max(1, replicas - 1),
            "group.initial.rebalance.delay.ms": 0,
            **self._settings,
        }
