"""A controller without a quorum or a network, for tests of its decisions."""

from random import Random

from tinybroker.config.broker import BrokerConfig
from tinybroker.controller import registration
from tinybroker.controller.alter_partition import alter_partition
from tinybroker.controller.creation import new_topic
from tinybroker.controller.operation import Position
from tinybroker.controller.placement import Placer
from tinybroker.controller.shape import reshape
from tinybroker.controller.state import ControllerState
from tinybroker.metadata import records
from tinybroker.metadata.image import Image
from tinybroker_protocol.messages import alter_partition_request as alter
from tinybroker_protocol.messages.register_node_request import RegisterNodeRequest


def directory(node):
    return node.to_bytes(16, "big")


class Bench:
    """Nodes 1 to `nodes` are registered. `batches` has what would be in the metadata log."""

    def __init__(self, nodes=3, settings=None, racks=None):
        self.random = Random(0)
        self.config = BrokerConfig.parse(settings or {})
        self.state = ControllerState(1, Image(), self.config, self.random, self)
        self.image = self.state.image
        self.batches = []
        self.connected = set()
        for node in range(1, nodes + 1):
            self.register(node, rack=racks[node - 1] if racks else None)

    def directory_of(self, node_id):
        return directory(node_id) if node_id < 100 else None

    def is_connected(self, node_id):
        return node_id in self.connected

    def check_removal(self, node_id):
        pass

    def context(self, version=0):
        return self.state.context(version)

    def write(self, batch, revisit=()):
        stored = [records.encode(record) for record in batch]
        following, _ = self.state.accept([records.decode(value) for value in stored], revisit)
        stored += map(records.encode, following)
        if stored:
            self.batches.append(stored)
            self.image.offset += len(stored)

    def run(self, operation, request, version=None):
        version = request.MAX_VERSION if version is None else version
        batch, response = operation(self.context(version), request)
        self.write(batch)
        return response

    def registration(self, node, **fields):
        """By default that of a process which was killed, on a machine that kept running."""
        previous = self.image.brokers.get(node)
        defaults = {
            "broker_id": node,
            "host": "127.0.0.1",
            "port": 9000 + node,
            "incarnation_id": self.random.randbytes(16),
            "directory_ids": list(previous.directory_ids) if previous else [directory(node)],
            "boot_id": previous.boot_id if previous else "first boot",
            "member_id": directory(node),
            "previous_epoch": -1,
            "whole": True,
        }
        return RegisterNodeRequest(**defaults | fields)

    def register(self, node, **fields):
        return self.run(registration.register, self.registration(node, **fields)).broker_epoch

    def return_cleanly(self, node):
        self.register(node, previous_epoch=self.image.brokers[node].epoch, boot_id="rebooted")

    def return_from_power_loss(self, node):
        self.register(node, boot_id=f"boot {self.image.offset}")

    def fence(self, *nodes):
        self.write(registration.set_fenced(self.image, nodes, True))

    def unfence(self, *nodes):
        self.write(registration.set_fenced(self.image, nodes, False))

    def create(self, name="t", assignments=None, *, partitions=1, factor=3, config=None, **options):
        assignments = assignments or Placer(self.image).place(partitions, factor)
        self.write(new_topic(self.context(), name, assignments, config or {}, **options)[1])

    def configure(self, name, value, topic="t"):
        """A topic of None is the whole cluster."""
        kind = records.BROKER_RESOURCE if topic is None else records.TOPIC_RESOURCE
        record = records.ConfigRecord(
            resource_type=kind, resource_name=topic or "", name=name, value=value
        )
        self.write([record])

    def partition(self, name="t", index=0):
        return self.image.topics[name].partitions[index]

    def isr_request(self, isr, name="t", index=0):
        state, brokers = self.partition(name, index), self.image.brokers
        change = alter.PartitionData(
            partition_index=index,
            leader_epoch=state.leader_epoch,
            partition_epoch=state.partition_epoch,
            new_isr_with_epochs=[
                alter.BrokerState(broker_id=node, broker_epoch=brokers[node].epoch) for node in isr
            ],
        )
        return alter.AlterPartitionRequest(
            broker_id=state.leader,
            broker_epoch=brokers[state.leader].epoch,
            topics=[alter.TopicData(topic_id=self.image.topics[name].id, partitions=[change])],
        )

    def set_isr(self, isr, name="t", index=0):
        response = self.run(alter_partition, self.isr_request(isr, name, index))
        assert response.topics[0].partitions[0].error_code == 0

    def catch_up(self):
        """Every live replica joins its ISR."""
        for topic, index, state in list(self.image.partitions()):
            live = [n for n in state.replicas if self.image.is_live(n) and n not in state.offline]
            if state.isr and set(live) != set(state.isr):
                self.set_isr(live, topic.name, index)

    def report(self, positions, name="t", index=0):
        """Nodes say where their logs end: `{node: (last epoch, end offset, *history)}`."""
        key, state = (self.image.topics[name].id, index), self.partition(name, index)
        for node, (last_epoch, end_offset, *history) in positions.items():
            epochs = self.image.brokers[node].epoch, state.leader_epoch
            self.state.leaderless[key][node] = Position(last_epoch, end_offset, *epochs, history)
        self.write([], [key])

    def reshape(self, lost=()):
        """One round of upkeep. Returns how many replicas it began to copy."""
        before = sum(len(state.adding) for _, _, state in self.image.partitions())
        self.write(reshape(self.context(), lost, ()))
        return sum(len(state.adding) for _, _, state in self.image.partitions()) - before
