"""Data that any release stored opens, whole, in this one."""

import tarfile
from pathlib import Path

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions
from confluent_kafka.admin import AdminClient

from tests.formats.sample import SETTINGS, command
from tests.support.server import Server
from tests.support.wire import Connection
from tinybroker import Cluster, connect
from tinybroker_protocol.messages.describe_transactions_request import DescribeTransactionsRequest

ARCHIVES = sorted(Path(__file__).parent.glob("v*.tgz"))


@pytest.fixture(scope="module", params=ARCHIVES, ids=lambda path: path.stem)
def server(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("format")
    with tarfile.open(request.param) as archive:
        archive.extractall(directory, filter="data")
    with Server(directory, settings=SETTINGS) as server:
        yield server


@pytest.fixture
def client(server):
    with connect(server.bootstrap_servers) as client:
        yield client


def test_every_format_version_has_a_sample():
    with Cluster() as cluster:
        version = int(Path(cluster.nodes[0].data_dir, "format-version").read_text())
    assert {path.stem for path in ARCHIVES} == {f"v{n}" for n in range(1, version + 1)}


def test_records_are_whole_and_the_log_goes_on(client):
    assert [(r.key, r.value, r.timestamp_ms, r.headers) for r in client.log("plain").read(0)] == [
        (b"key", b"value %d" % n, n, (("n", b"%d" % n),)) for n in range(10)
    ]
    later = client.log("plain", partition=1)
    assert later.append(b"now") == 1
    assert [record.value for record in later.read(0)] == [b"in a later epoch", b"now"]


def test_a_compacted_topic_keeps_its_setting_and_its_offsets(server, client):
    found = [(r.offset, r.key, r.value) for r in client.log("compacted").read(0)]
    assert found == [(1, b"b", b"only"), (2, b"a", b"new")]
    assert "cleanup.policy" in command(server, "topics", "describe", "compacted")


def test_transactions_keep_their_outcomes(server, client):
    log = client.log("atomic")
    assert [record.value[:4] for record in log.read(0)] == [b"kept"]
    assert len(log.read(0, isolation_level="read_uncommitted")) == 2
    with Connection(server.bootstrap_servers) as connection:
        request = DescribeTransactionsRequest(transactional_ids=["writer"])
        (state,) = connection.call(request).transaction_states
    assert state.transaction_state == "CompleteAbort"


def test_groups_of_both_protocols_keep_their_offsets(server):
    admin = AdminClient({"bootstrap.servers": server.bootstrap_servers})
    groups = admin.list_consumer_groups().result().valid
    assert {(g.group_id, g.type.name) for g in groups} == {
        ("classic", "CLASSIC"),
        ("consumer", "CONSUMER"),
    }
    for group in groups:
        asked = [ConsumerGroupTopicPartitions(group.group_id)]
        found = admin.list_consumer_group_offsets(asked)[group.group_id].result()
        assert [(p.topic, p.partition, p.offset) for p in found.topic_partitions] == [
            ("plain", 0, 4)
        ]


def test_users_and_acls_are_kept(server):
    assert "alice" in command(server, "users", "list")
    assert "plain" in command(server, "acls", "list")
