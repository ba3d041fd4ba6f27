"""Clusters of real processes, as their metadata quorum sees them."""

import shutil
from contextlib import ExitStack

from tests.support.server import Server
from tests.support.waiting import wait_until
from tests.support.wire import Connection
from tinybroker_protocol.messages.describe_quorum_request import (
    DescribeQuorumRequest,
    PartitionData,
    TopicData,
)
from tinybroker_protocol.messages.metadata_request import MetadataRequest


class Servers(ExitStack):
    """Starts nodes, each in a directory of its own, and kills them all at the end."""

    def __init__(self, directory):
        super().__init__()
        self._directory = directory
        self._count = 0

    def launch(self, *, join=None, **options):
        """Start a node, and do not wait for it. `join` is a running or a stopped `Server`."""
        self._count += 1
        address = join.bootstrap_servers if join else None
        server = Server(self._directory / f"server-{self._count}", join=address, **options)
        self.callback(server.kill)
        return server.start(wait=False)

    def start(self, **options):
        server = self.launch(**options)
        server.wait_until_ready()
        return server

    def three(self, **options):
        """Nodes 1, 2 and 3, all voting."""
        first = self.start(**options)
        nodes = [first, self.start(join=first, **options), self.start(join=first, **options)]
        wait_for_voters(first, [1, 2, 3])
        return nodes


def describe_quorum(server):
    topic = TopicData(topic_name="__cluster_metadata", partitions=[PartitionData()])
    with Connection(server.bootstrap_servers) as connection:
        return connection.call(DescribeQuorumRequest(topics=[topic])).topics[0].partitions[0]


def directories(replicas):
    return {replica.replica_id: replica.replica_directory_id for replica in replicas}


def wait_for_voters(server, node_ids, *, without_directory=None):
    """Wait until exactly these nodes vote and hold all that is committed; return the quorum."""

    def settled():
        quorum = describe_quorum(server)
        voters = directories(quorum.current_voters)
        offsets = {voter.log_end_offset for voter in quorum.current_voters}
        right = sorted(voters) == node_ids and without_directory not in voters.values()
        return right and offsets == {quorum.high_watermark} and quorum

    return wait_until(settled, f"the voters to be {node_ids}")


def metadata(server):
    with Connection(server.bootstrap_servers) as connection:
        return connection.call(MetadataRequest(topics=None))


def wipe(server):
    server.kill()
    shutil.rmtree(server.data_dir)


def last_words(server):
    """Wait for a node to stop with an error, and return the one line that it gave as the cause."""
    assert server.process.wait() == 1, server.process.log
    assert "Traceback" not in server.process.log
    return server.process.log.splitlines()[-1]
