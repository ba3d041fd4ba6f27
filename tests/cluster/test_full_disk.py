"""Real nodes, one of which keeps its data on a small tmpfs."""

import errno
import sys

import pytest

from tests.cluster.servers import Servers
from tests.support.processes import run
from tests.support.security import ACLS_ON, DENY, acl, grant, jaas, log_in
from tests.support.toolchains import unavailable
from tests.support.topics import Topic, creatable, create_topic, fetch_request, produce_request
from tests.support.waiting import wait_until
from tests.support.wire import Connection
from tinybroker.log.storage.reserve import RESERVE_FILE
from tinybroker_protocol import records
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages import DeleteTopicsRequest, MetadataRequest
from tinybroker_protocol.messages import create_topics_request as creation

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="needs tmpfs")]

BATCH = records.build_batch([records.Record(None, bytes(100_000), -1)])
SETTINGS = {
    **ACLS_ON,
    "allow.everyone.if.no.acl.found": True,
    "super.users": "User:admin",
    "listener.security.protocol.map": "PLAINTEXT:SASL_PLAINTEXT",
    "sasl.enabled.mechanisms": "PLAIN",
    "sasl.mechanism.inter.broker.protocol": "PLAIN",
    "sasl.jaas.config": jaas("admin", "alice"),
}
SMALL_SEGMENTS = {"segment.bytes": "1048576"}


@pytest.fixture
def servers(tmp_path):
    """The first server's data directory is a volume of 8 MiB."""
    volume = tmp_path / "server-1" / "data"
    volume.mkdir(parents=True)
    if run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", volume], check=False).returncode:
        unavailable("this test mounts a tmpfs, which needs root")
    try:
        with Servers(tmp_path) as servers:
            yield servers
    finally:
        run(["umount", volume])


def connect(server, user="admin"):
    return log_in(Connection(server.bootstrap_servers), user)


def call(server, request, version=None, user="admin"):
    with connect(server, user) as connection:
        return connection.call(request, version)


def produce(server, topic):
    response = call(server, produce_request(topic, {0: BATCH}))
    return response.responses[0].partition_responses[0].error_code


def fetch(server, topic):
    return call(server, fetch_request(topic, {0: 0}), user="alice").responses[0].partitions[0]


def take_the_rest(server):
    """As another program on the same volume would."""
    with open(server.data_dir / "filler", "ab", 0) as file, pytest.raises(OSError) as raised:
        while True:
            file.write(bytes(4096))
    assert raised.value.errno == errno.ENOSPC


def fill(server, topic):
    while not (code := produce(server, topic)):
        pass
    assert code == ErrorCode.KAFKA_STORAGE_ERROR
    take_the_rest(server)


def delete(server, topic):
    request = DeleteTopicsRequest(topic_names=[topic.name], timeout_ms=30_000)
    assert not call(server, request, 5).responses[0].error_code


def create_on(server, name, node_ids):
    placed = [creation.CreatableReplicaAssignment(partition_index=0, broker_ids=node_ids)]
    request = creation.CreateTopicsRequest(topics=[creatable(name, -1, -1, assignments=placed)])
    (result,) = call(server, request).topics
    assert not result.error_code, result
    return Topic(name, result.topic_id)


@pytest.mark.parametrize("has_reserve", [True, False])
def test_a_sole_node_restarts_on_a_full_disk_reads_deletes_and_writes_again(servers, has_reserve):
    node = servers.start(settings=SETTINGS)
    with connect(node) as connection:
        bulk = create_topic(connection, "bulk", config=SMALL_SEGMENTS)
        other = create_topic(connection, "other")
    fill(node, bulk)

    for stop in (node.kill, node.terminate) if has_reserve else [node.kill]:
        stop()
        if not has_reserve:
            (node.data_dir / RESERVE_FILE).unlink(missing_ok=True)
        take_the_rest(node)
        node.start()
        assert fetch(node, bulk).records
        assert produce(node, other) == ErrorCode.KAFKA_STORAGE_ERROR

    delete(node, bulk)
    wait_until(lambda: not produce(node, other), "a write to succeed")


def test_a_full_node_hands_over_obeys_new_acls_and_deletes_what_filled_it(servers):
    full = servers.start(settings=SETTINGS)
    second, _ = (servers.start(settings=SETTINGS, join=full) for _ in range(2))
    bulk, shared = create_on(full, "bulk", [1]), create_on(full, "shared", [1, 2, 3])
    assert not produce(full, shared)
    fill(full, bulk)

    def state():
        topics = call(second, MetadataRequest(topics=None)).topics
        return next(topic for topic in topics if topic.name == "shared").partitions[0]

    assert produce(full, shared) == ErrorCode.KAFKA_STORAGE_ERROR
    wait_until(lambda: state().leader_id == 2, "a new leader", 10)
    wait_until(lambda: not produce(second, shared), "the new leader to take a write", 10)

    # They are more than the last block of the metadata log has room for.
    denials = [acl("read", "topic", "bulk", user=f"u{n}", permission_type=DENY) for n in range(200)]
    assert fetch(full, bulk).records
    with connect(second) as connection:
        grant(connection, *denials, acl("read", "topic", "bulk", permission_type=DENY))
    assert fetch(full, bulk).error_code == ErrorCode.TOPIC_AUTHORIZATION_FAILED

    delete(second, bulk)
    wait_until(lambda: 1 in state().isr_nodes, "node 1 to catch up")
