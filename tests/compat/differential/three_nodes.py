"""Scenarios on three nodes, each in a rack of its own.

A scenario talks to node 1. That leads the internal topics and those of `peer.topic()`, each with
three replicas. Node 2 founds tinybroker's cluster, so node 1 has to forward to the controller.
"""

from pathlib import Path

from tests.compat.differential.differences import Difference
from tests.compat.differential.peer import Peer
from tests.support.kafka import LIGHT_SETTINGS, Kafka
from tests.support.processes import Process
from tests.support.programs import java_program
from tests.support.topics import Topic, creatable, wait_for_leader
from tests.support.wire import Connection
from tinybroker.config.broker import RACK_AWARE_SELECTOR
from tinybroker.coordinators.registry import INTERNAL_TOPICS
from tinybroker.coordinators.schemas.state import TOPIC as SCHEMAS
from tinybroker_protocol import messages
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.create_topics_request import CreatableReplicaAssignment

NODES = [1, 2, 3]


def node_settings(node_id):
    """Where tinybroker's default follows the number of nodes, Kafka's is chosen."""
    return {
        "node.id": node_id,
        "broker.rack": f"rack-{node_id}",
        "replica.selector.class": RACK_AWARE_SELECTOR,
        "offsets.topic.num.partitions": 1,
        "transaction.state.log.num.partitions": 1,
        "share.coordinator.state.topic.num.partitions": 1,
        "transaction.abort.timed.out.transaction.cleanup.interval.ms": 500,
        "default.replication.factor": 1,
        "min.insync.replicas": 1,
    }


class KafkaInOneJvm(Kafka):
    def __init__(self, directory):
        super().__init__(directory, nodes=len(NODES), settings=LIGHT_SETTINGS)

    def start(self):
        files = [self._write_properties(node_id) for node_id in NODES]
        command = java_program(Path(__file__).with_name("KafkaNodes.java"))
        self.processes = [Process([*command, *files], self._directory / "nodes.log")] * len(NODES)
        self.wait_until_ready()
        return self

    def _node_settings(self, node_id):
        return super()._node_settings(node_id) | node_settings(node_id)


class ClusterPeer(Peer):
    replicas = tuple(NODES)
    placement = Difference("placement", "leader_id", "replica_nodes", "isr_nodes")
    excused = Difference("controller-id", "controller_id").fields

    def connect_to(self, node_id):
        brokers = self.call(messages.MetadataRequest(topics=[]), 12).brokers
        (node,) = (each for each in brokers if each.node_id == node_id)
        return self._exits.enter_context(Connection(f"{node.host}:{node.port}"))

    def _create_topic(self, name, partitions, config):
        result = _create_on_all(self._main_connection(), name, partitions, config)
        assert not result.error_code, result
        topic = Topic(name, result.topic_id, range(partitions))
        wait_for_leader(self._main_connection(), topic)
        return topic


def with_coordinators_on_node_1(address):
    with Connection(address) as connection:
        for name in INTERNAL_TOPICS:
            if name != SCHEMAS.name:
                result = _create_on_all(connection, name, 1, {"cleanup.policy": "compact"})
                assert result.error_code in (ErrorCode.NONE, ErrorCode.TOPIC_ALREADY_EXISTS)
    return address


def _create_on_all(connection, name, partitions, config):
    placed = [
        CreatableReplicaAssignment(partition_index=index, broker_ids=NODES)
        for index in range(partitions)
    ]
    request = messages.CreateTopicsRequest(topics=[creatable(name, -1, -1, config, placed)])
    return connection.call(request).topics[0]
