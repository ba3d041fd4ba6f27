"""No admin call and no setting breaks the topics in which the coordinators keep their state."""

from datetime import timedelta

import pytest
from confluent_kafka import KafkaException, Producer
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic

from tests.support.client import SupportClient
from tests.support.configs import (
    APPEND,
    SET,
    TOPIC,
    describe_request,
    edit_request,
    replace_request,
    values_of,
)
from tests.support.wire import Connection
from tinybroker import Cluster
from tinybroker.controller.admin import topics
from tinybroker_protocol.errors import ErrorCode

OFFSETS, TRANSACTIONS = INTERNAL = "__consumer_offsets", "__transaction_state"
ONE_SHARD = {"offsets.topic.num.partitions": 1, "transaction.state.log.num.partitions": 1}
COMMITTED = {("orders", 0): 5}


@pytest.fixture
def cluster():
    with Cluster(broker_config=ONE_SHARD) as cluster:
        cluster.create_topic("orders")
        yield cluster


@pytest.fixture
def admin(cluster):
    return AdminClient(cluster.client_config("confluent-kafka"))


def call(cluster, request):
    with Connection(cluster.bootstrap_servers) as connection:
        return connection.call(request)


def refusal(futures):
    (future,) = futures.values()
    with pytest.raises(KafkaException) as refused:
        future.result(30)
    return refused.value.args[0].code()


def transactional(cluster):
    producer = Producer(cluster.client_config("confluent-kafka") | {"transactional.id": "app"})
    producer.init_transactions(30)
    return producer


@pytest.mark.parametrize("name", INTERNAL)
def test_it_is_neither_deleted_nor_extended(cluster, admin, name):
    assert admin.create_topics([NewTopic(name, 2)])[name].result(30) is None
    SupportClient(cluster).commit("app", COMMITTED)
    refused = ErrorCode.INVALID_TOPIC_EXCEPTION
    assert refusal(admin.delete_topics([name])) == refused
    assert refusal(admin.create_partitions([NewPartitions(name, 7)])) == refused
    assert len(SupportClient(cluster).describe_topic(name).partitions) == 2
    assert SupportClient(cluster).committed("app") == COMMITTED


def test_no_topic_takes_its_name_with_dots(cluster, admin):
    creation = admin.create_topics([NewTopic("__consumer.offsets", 1)])
    assert refusal(creation) == ErrorCode.INVALID_TOPIC_EXCEPTION
    SupportClient(cluster).commit("app", COMMITTED)


@pytest.mark.parametrize(
    "edit",
    [
        ("cleanup.policy", SET, "delete"),
        ("cleanup.policy", APPEND, "delete"),
        ("cleanup.policy", SET, ""),
        ("max.message.bytes", SET, "1000"),
        ("delete.retention.ms", SET, "0"),
    ],
)
def test_a_harmful_setting_is_refused_by_name(cluster, admin, edit):
    name, _, value = edit
    creation = admin.create_topics([NewTopic(TRANSACTIONS, 1, config={name: value})])
    assert refusal(creation) == ErrorCode.INVALID_CONFIG
    SupportClient(cluster).commit("app", COMMITTED)
    (answer,) = call(cluster, edit_request(TOPIC, OFFSETS, edit)).responses
    assert answer.error_code == ErrorCode.INVALID_CONFIG
    assert f"{name} of an internal topic" in answer.error_message


@pytest.mark.parametrize("stored", [(), [("cleanup.policy", "delete")]], ids=["none", "delete"])
def test_it_stays_compacted_whatever_policy_is_stored(cluster, monkeypatch, stored):
    SupportClient(cluster).commit("app", COMMITTED)
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(topics, "check_internal", lambda *_: None)
        assert not call(cluster, replace_request(TOPIC, OFFSETS, *stored)).responses[0].error_code
    edits = ("retention.ms", SET, "1"), ("max.message.bytes", SET, "2000000")
    assert not call(cluster, edit_request(TOPIC, OFFSETS, *edits)).responses[0].error_code
    cluster.advance_clock(60)
    cluster.nodes[0].restart()
    assert SupportClient(cluster).committed("app") == COMMITTED
    shown = values_of(call(cluster, describe_request(TOPIC, OFFSETS)))
    assert (shown["cleanup.policy"], shown["max.message.bytes"]) == ("compact", "2000000")


@pytest.mark.parametrize(
    "settings",
    [
        {"message.max.bytes": 1000},
        {"offsets.topic.segment.bytes": 1000, "transaction.state.log.segment.bytes": 50},
    ],
    ids=["batches", "segments"],
)
def test_small_limits_keep_no_group_or_transaction_from_ending(settings):
    with Cluster(broker_config=ONE_SHARD | settings) as cluster:
        client = SupportClient(cluster)
        cluster.create_topic("orders", partitions=48, config={"retention.ms": -1})

        def commit():
            for index in range(48):
                client.commit("app", {("orders", index): 1})

        commit()
        admin = AdminClient(cluster.client_config("confluent-kafka"))
        admin.delete_consumer_groups(["app"])["app"].result(30)
        commit()
        cluster.advance_clock(timedelta(days=8))
        assert client.list_groups() == []

        commit()
        producer = transactional(cluster)
        producer.begin_transaction()
        producer.produce("orders", b"a", partition=0)
        producer.commit_transaction(30)
        cluster.reset()
        assert client.list_groups() == []
