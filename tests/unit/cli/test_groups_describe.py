"""`groups describe`: its lag is that of `wait_for_lag`, and it says what holds a group up."""

import json
from contextlib import closing

import pytest
from click.testing import CliRunner
from confluent_kafka import Consumer, Producer

from tests.support.client import SupportClient
from tests.support.waiting import wait_until
from tinybroker import TimedOutError
from tinybroker.cli.root import root
from tinybroker.client import lag
from tinybroker.testing.report import FailureReport


def run(cluster, *words):
    arguments = [*words, "--bootstrap", cluster.bootstrap_servers]
    result = CliRunner().invoke(root, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def describe(cluster, *options):
    text = run(cluster, "groups", "describe", "app", *options)
    return text, json.loads(run(cluster, "groups", "describe", "app", "--json", *options))


def columns(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


def assert_all_count(cluster, expected):
    text, group = describe(cluster)
    assert (group["lag"], group["lag_exact"]) == (expected, True)
    assert f"with a lag of {expected}\n" in text
    assert f", lag {expected}" in FailureReport(cluster).text()
    cluster.wait_for_lag("app", expected, timeout=0)
    with pytest.raises(TimedOutError):
        cluster.wait_for_lag("app", expected - 1, timeout=0)


@pytest.mark.kafka(topics={"orders": 2})
def test_a_group_that_is_stuck_on_its_first_record_lags(kafka_cluster):
    kafka_cluster.send("orders", [b"a", b"b"])
    settings = {"group.id": "app", "enable.auto.commit": False, "fetch.wait.max.ms": 10}
    with closing(Consumer(kafka_cluster.client_config("confluent-kafka") | settings)) as consumer:
        consumer.subscribe(["orders"])
        kafka_cluster.wait_for_members("app", 1)
        assert_all_count(kafka_cluster, 2)
        _, group = describe(kafka_cluster)
    assert columns(group["partitions"], "committed", "end", "lag") == [(None, 2, 2), (None, 0, 0)]
    assert group["obstacles"] == []


@pytest.mark.kafka(topics={"orders": 2})
def test_markers_aborted_and_open_transactions_are_no_lag_and_the_open_one_is_named(kafka_cluster):
    settings = kafka_cluster.client_config("confluent-kafka") | {"transactional.id": "writer"}
    producer = Producer(settings)
    producer.list_topics("orders", 30)
    producer.init_transactions(30)
    for end in (producer.commit_transaction, producer.abort_transaction, producer.flush):
        producer.begin_transaction()
        for value in (b"a", b"b"):
            producer.produce("orders", value, partition=0)
        producer.flush(30)
        end(30)
    kafka_cluster.send("orders", [b"c"], partition=1)
    SupportClient(kafka_cluster).commit("app", {("orders", 0): 1})
    assert_all_count(kafka_cluster, 2)
    text, group = describe(kafka_cluster)
    producer.abort_transaction(30)
    assert columns(group["partitions"], "committed", "end", "lag") == [(1, 8, 1), (None, 1, 1)]
    assert columns(group["obstacles"], "reason", "topic", "partition", "transactional_id") == [
        ("no_members", None, None, None),
        ("open_transaction", "orders", 0, "writer"),
    ]
    assert "no members" in text and "transactional.id 'writer'" in text and "at offset 6" in text


@pytest.mark.kafka(nodes=3, topics={"orders": {"partitions": 3, "replication_factor": 1}})
def test_a_partition_without_a_leader_is_named(kafka_cluster):
    for partition in range(3):
        kafka_cluster.send("orders", [b"a"], partition=partition)
    SupportClient(kafka_cluster).commit("app", {("orders", 0): 0})
    kafka_cluster.leader("orders", 1).stop()
    text, group = describe(kafka_cluster)
    assert columns(group["partitions"], "end", "lag") == [(1, 1), (None, None), (1, 1)]
    assert (group["lag"], group["lag_exact"]) == (2, False)
    assert "Partition 1 of 'orders' has no leader." in text
    with pytest.raises(TimedOutError, match="1 of 'orders' has no commit and has no leader"):
        kafka_cluster.wait_for_lag("app", 100, timeout=0)


@pytest.mark.kafka(topics=["orders"])
def test_a_rebalance_is_named(kafka_cluster):
    settings = {"group.id": "app", "fetch.wait.max.ms": 10}
    settings |= {"heartbeat.interval.ms": 100_000, "session.timeout.ms": 300_000}
    with closing(Consumer(kafka_cluster.client_config("confluent-kafka") | settings)) as consumer:
        consumer.subscribe(["orders"])
        wait_until(lambda: consumer.poll(0.01) or consumer.assignment())
        kafka_cluster.rebalance("app")
        text, group = describe(kafka_cluster)
    assert columns(group["obstacles"], "reason") == [("rebalance",)] and "rebalancing" in text


def test_what_is_too_much_to_read_is_counted_by_its_offsets(kafka_cluster, monkeypatch):
    monkeypatch.setattr(lag, "_MAX_READ_BYTES", 1000)
    kafka_cluster.send("large", [bytes(200_000)] * 20)
    kafka_cluster.send("small", [b"a"])
    SupportClient(kafka_cluster).commit("app", {("large", 0): 0, ("small", 0): 0})
    text, group = describe(kafka_cluster)
    assert columns(group["partitions"], "lag", "lag_exact") == [(20, False), (1, True)]
    assert "with a lag of about 21\n" in text and " ~20 " in text


@pytest.mark.kafka(
    users={"ann": "secret"},
    broker_config={
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found": True,
    },
)
def test_a_topic_that_may_only_be_described_is_counted_by_its_offsets(kafka_cluster, tmp_path):
    login = tmp_path / "client.properties"
    login.write_text("".join(f"{k}={v}\n" for k, v in kafka_cluster.client_config("java").items()))
    kafka_cluster.send("orders", [b"a", b"b"])
    SupportClient(kafka_cluster).commit("app", {("orders", 0): 1})
    acl = "acls add ann --operation describe --topic orders"
    run(kafka_cluster, *acl.split(), "--command-config", str(login))
    _, group = describe(kafka_cluster, "--command-config", str(login))
    assert (group["lag"], group["lag_exact"]) == (1, False)
