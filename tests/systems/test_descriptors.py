"""macOS gives a shell 256 descriptors."""

import sys

import pytest

from tests.support.processes import run

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such limit")

FIVE_NODES = """
import logging, resource
from confluent_kafka import Consumer, Producer
from tinybroker import Cluster

resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
logging.basicConfig()
with Cluster(nodes=5) as cluster:
    cluster.create_topic("orders", partitions=50)
    address = {"bootstrap.servers": cluster.bootstrap_servers}
    producer = Producer({**address, "enable.idempotence": True})
    consumer = Consumer({**address, "group.id": "g", "auto.offset.reset": "earliest"})
    consumer.subscribe(["orders"])
    for node in cluster.nodes[:2]:
        for partition in range(50):
            producer.produce("orders", b"a", partition=partition)
        assert producer.flush(60) == 0
        node.restart()
        cluster.wait_until_healthy(timeout=60)
    print(len(consumer.consume(100, 60)))
    consumer.close()
"""

RAISED = """
import resource
from tinybroker import Cluster

hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
resource.setrlimit(resource.RLIMIT_NOFILE, (200, hard))
with Cluster():
    print(resource.getrlimit(resource.RLIMIT_NOFILE)[0] >= 256)
"""


def test_five_embedded_nodes_with_fifty_partitions_and_their_clients_fit():
    result = run([sys.executable, "-c", FIVE_NODES], timeout=250)
    assert result.stdout == "100\n"
    assert "Too many open files" not in result.stderr


def test_a_cluster_raises_a_low_limit_where_it_may():
    assert run([sys.executable, "-c", RAISED]).stdout == "True\n"
