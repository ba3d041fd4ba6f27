"""Three `tinybroker serve` processes, on loopback or on a private network."""

import sys
from contextlib import suppress

from tests.cluster.servers import Servers, metadata
from tests.support.processes import run
from tests.support.waiting import wait_until
from tests.support.wire import Connection
from tinybroker_protocol.messages.cluster_status_request import ClusterStatusRequest

# Failure detection keeps its defaults. These only shorten waits.
_SETTINGS = {
    "leader.imbalance.check.interval.seconds": 1,
    "replica.lag.time.max.ms": 3000,
    "group.initial.rebalance.delay.ms": 0,
    "group.consumer.min.heartbeat.interval.ms": 200,
    "group.consumer.heartbeat.interval.ms": 200,
    "offsets.topic.num.partitions": 3,
}


class Nodes(Servers):
    """`members` are the servers that belong to the cluster, whether or not they run just now."""

    def __init__(self, directory, network=None):
        super().__init__(directory)
        self.network = network
        self.members = []

    @property
    def bootstrap_servers(self):
        return ",".join(server.bootstrap_servers for server in self.members)

    def add(self, **options):
        if self.network:
            options["host"], options["prefix"] = self.network.add_host()
        join = self.members[0] if self.members else None
        self.members.append(self.start(join=join, settings=_SETTINGS, **options))

    def remove(self, server):
        """Have the cluster forget a dead node that is no longer among the members."""
        command = [sys.executable, "-m", "tinybroker", "cluster", "remove", self._id_of(server)]
        run([*command, "--bootstrap", self.bootstrap_servers])

    def controller(self):
        status = wait_until(self._healthy_status, "a healthy cluster")
        (address,) = (n.address for n in status.nodes if n.node_id == status.controller_id)
        return next(each for each in self.members if each.bootstrap_servers == address)

    def others(self, server):
        return [each for each in self.members if each is not server]

    def wait_until_healthy(self):
        """As every node sees it, so that none is still to hear of its own failure."""
        wait_until(lambda: all(map(self._healthy_status, self.members)), "a healthy cluster")

    def wait_until_left_out(self, server):
        """Until the other nodes lead every partition, and keep `server` in no ISR."""

        def is_left_out():
            found = metadata(self.others(server)[0])
            live = {b.node_id: f"{b.host}:{b.port}" for b in found.brokers}
            return server.bootstrap_servers not in live.values() and all(
                partition.leader_id in live and live.keys() >= set(partition.isr_nodes)
                for topic in found.topics
                for partition in topic.partitions
            )

        wait_until(is_left_out, f"the cluster to go on without {server.bootstrap_servers}")

    def copies(self, topic, index):
        """Each member's bytes of a partition."""
        folders = (server.data_dir / f"{topic}-{index}" for server in self.members)
        return [b"".join(f.read_bytes() for f in sorted(each.glob("*.log"))) for each in folders]

    def _id_of(self, server):
        nodes = _status(self.members[0]).nodes
        return next(node.node_id for node in nodes if node.address == server.bootstrap_servers)

    def _healthy_status(self, server=None):
        for member in self.members:
            assert member.process.running, member.process.log[-4000:]
        with suppress(OSError):
            status = _status(server or self.members[0])
            up = [node.voter and node.reachable and not node.fenced for node in status.nodes]
            settled = status.controller_id >= 0 and not status.unsettled
            return up == [True] * len(self.members) and settled and status
        return None


def _status(server):
    with Connection(server.bootstrap_servers) as connection:
        return connection.call(ClusterStatusRequest())
