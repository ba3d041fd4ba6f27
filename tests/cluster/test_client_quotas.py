"""Client quotas in force. Their APIs are compared with Kafka's in the differential suite."""

import time

import pytest
from confluent_kafka import Producer
from kafka import KafkaConsumer, TopicPartition

from tests.support.batches import batch
from tests.support.metrics import METRICS, metric
from tests.support.quotas import alter_quotas_request, set_quotas, stored_quotas
from tests.support.security import log_in, password_of
from tests.support.server import Server
from tests.support.topics import create_topic, fetch_request, produce_request, stored_batches
from tests.support.waiting import wait_until
from tests.support.wire import Connection
from tinybroker import Cluster
from tinybroker.controller.admin import quotas
from tinybroker.server.apis.nodes import node_state
from tinybroker.server.node import lifecycle
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages import MetadataRequest

SHORT_BURST = {"quota.window.num": 2}  # of one second
ANY_CLIENT = {"client-id": None}


def write(topic, size, **fields):
    return produce_request(topic, {0: batch(bytes(size))}, **fields)


@pytest.fixture
def cluster():
    with Cluster(broker_config=SHORT_BURST) as cluster:
        yield cluster


@pytest.fixture
def admin(cluster):
    with Connection(cluster.bootstrap_servers, client_id="admin") as connection:
        yield connection


@pytest.mark.parametrize("acks", [0, -1])
def test_a_client_that_ignores_the_throttle_time_waits_and_keeps_its_order(cluster, admin, acks):
    topic = create_topic(admin, "orders")
    set_quotas(admin, {"client-id": "eager"}, producer_byte_rate=100_000)
    sizes = [150_000, *range(1, 20)]
    started = time.monotonic()
    with Connection(cluster.bootstrap_servers, client_id="eager") as eager:
        for size in sizes:
            eager.send(write(topic, size, acks=acks), expect_response=bool(acks))
        if acks:
            assert 500 <= eager.receive().throttle_time_ms < 510
            for _ in sizes[1:]:
                eager.receive()
    records = cluster.wait_for_records("orders", len(sizes))
    assert time.monotonic() - started >= 0.5
    assert [len(record.value) for record in records] == sizes


def test_a_reset_removes_quotas_and_ends_the_pauses(cluster, admin):
    topic = create_topic(admin, "orders")
    set_quotas(admin, ANY_CLIENT, producer_byte_rate=1)
    assert admin.call(write(topic, 100_000)).throttle_time_ms > 3_600_000
    admin.send(MetadataRequest(topics=[]))
    cluster.reset()
    assert admin.receive().throttle_time_ms == 0
    assert stored_quotas(admin) == []
    assert admin.call(write(create_topic(admin, "orders"), 100_000)).throttle_time_ms == 0


def test_a_paused_client_writes_nothing_into_a_restore(cluster, admin, tmp_path):
    topic = create_topic(admin, "orders")
    cluster.snapshot(tmp_path / "orders.snapshot")
    set_quotas(admin, {"client-id": "admin"}, producer_byte_rate=1)
    admin.call(write(topic, 100_000))
    admin.send(write(topic, 1))
    cluster.restore(tmp_path / "orders.snapshot")
    assert admin.receive().responses[0].partition_responses[0].error_code
    assert cluster.records("orders") == []


def test_a_batch_that_is_larger_than_a_burst_can_be_read(admin):
    topic = create_topic(admin, "orders")
    admin.call(write(topic, 500_000))
    set_quotas(admin, ANY_CLIENT, consumer_byte_rate=1000)
    response = admin.call(fetch_request(topic, {0: 0}))
    assert response.responses[0].partitions[0].records
    assert response.throttle_time_ms > 400_000


def test_real_clients_are_slowed_and_lose_nothing(cluster, admin):
    create_topic(admin, "orders")
    set_quotas(admin, ANY_CLIENT, producer_byte_rate=200_000, consumer_byte_rate=200_000)
    values, told = [b"%010000d" % number for number in range(35)], []
    settings = {"throttle_cb": told.append, "batch.size": 50_000, "enable.idempotence": True}
    producer = Producer(cluster.client_config("confluent-kafka") | settings)
    for value in values:
        producer.produce("orders", value)
    assert producer.flush(60) == 0
    wait_until(lambda: (producer.poll(0), told)[1], "a throttle time")

    consumer = KafkaConsumer(**cluster.client_config("kafka-python"), auto_offset_reset="earliest")
    consumer.assign([TopicPartition("orders", 0)])
    started = time.monotonic()
    assert [next(consumer).value for _ in values] == values
    assert time.monotonic() - started >= 0.5
    consumer.close()


def test_a_users_quota_is_shared_by_its_connections_and_spares_others():
    with Cluster(users={user: password_of(user) for user in ("alice", "bob")}) as cluster:

        def throttle_time(user, client_id, size):
            with Connection(cluster.bootstrap_servers, client_id=client_id) as connection:
                return log_in(connection, user).call(write(topic, size)).throttle_time_ms

        with Connection(cluster.bootstrap_servers) as connection:
            topic = create_topic(log_in(connection, "bob"), "orders")
            set_quotas(connection, {"user": "alice"}, producer_byte_rate=1000)
        assert throttle_time("alice", "one", 9000) == 0
        assert throttle_time("alice", "another", 9000) > 0
        assert throttle_time("alice", "tinybroker-node", 9000) > 0
        assert throttle_time("bob", "one", 90_000) == 0


def test_nodes_have_no_quota_and_every_node_keeps_those_of_clients():
    limits = {"consumer_byte_rate": 1, "request_percentage": 1e-6}
    snapshots = {"metadata.log.max.record.bytes.between.snapshots": 1}
    with Cluster(nodes=3, broker_config=snapshots) as cluster:
        with Connection(cluster.nodes[1].address, client_id="admin") as admin:
            set_quotas(admin, {"client-id": "tinybroker-node"}, **limits)
        cluster.send("orders", [bytes(100_000)] * 5)
        cluster.nodes[2].stop()
        cluster.nodes[2].restart()
        cluster.wait_until_healthy()
        for node in cluster.nodes:
            with Connection(node.address) as connection:
                assert stored_quotas(connection) == [({"client-id": "tinybroker-node"}, limits)]


def test_quotas_outlast_a_restart_and_show_in_the_metrics(tmp_path):
    with Server(tmp_path, arguments=METRICS) as server:
        with Connection(server.bootstrap_servers) as connection:
            topic = create_topic(connection, "orders")
            set_quotas(connection, {"user": "ANONYMOUS"}, producer_byte_rate=1000)
        server.restart()
        assert metric(server, "throttled_requests_total") == 0
        with Connection(server.bootstrap_servers) as connection:
            told_ms = connection.call(write(topic, 100_000)).throttle_time_ms
        assert metric(server, "throttled_requests_total", quota="producer_byte_rate") == 1
        assert metric(server, "throttle_seconds_sum") == told_ms / 1000
        with Connection(server.bootstrap_servers) as connection:
            assert len(stored_batches(connection, topic, 0)) == 1


def test_the_number_of_entities_is_bounded(admin, monkeypatch):
    monkeypatch.setattr(quotas, "MAX_ENTITIES", 1)
    set_quotas(admin, {"user": "a"}, producer_byte_rate=1)
    (result,) = admin.call(alter_quotas_request({"user": "b"}, producer_byte_rate=1)).entries
    assert result.error_code == ErrorCode.POLICY_VIOLATION
    set_quotas(admin, {"user": "a"}, consumer_byte_rate=1)


def test_no_quota_is_stored_while_a_node_may_be_unable_to_read_it(monkeypatch):
    request = alter_quotas_request({"user": "a"}, producer_byte_rate=1)
    monkeypatch.setattr(lifecycle, "FORMAT_LEVEL", 1)
    with Cluster(nodes=3) as cluster, Connection(cluster.nodes[0].address) as admin:
        with monkeypatch.context() as older:
            older.setattr(node_state, "FORMAT_LEVEL", 1)
            assert admin.call(request).entries[0].error_code == ErrorCode.UNSUPPORTED_VERSION
        cluster.nodes[2].stop()
        assert "Node 3 is down" in admin.call(request).entries[0].error_message
        assert stored_quotas(admin) == []
        cluster.nodes[2].restart()
        assert admin.call(request).entries[0].error_code == ErrorCode.NONE
