"""Transactions in a cluster of three, seen through single requests."""

from datetime import timedelta

import confluent_kafka
import pytest

from tests.support import groups
from tests.support.client import SupportClient
from tests.support.topics import Topic, creatable
from tests.support.transactions import (
    FIND_ONE_COORDINATOR,
    OLD_ADD_PARTITIONS,
    OLD_END_TXN,
    OLD_PRODUCE,
    Producer,
    succeeded,
)
from tests.support.waiting import wait_until
from tests.support.wire import Connection
from tinybroker import Cluster
from tinybroker.controller.log_end_query import LogEndQuery
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.create_topics_request import (
    CreatableReplicaAssignment,
    CreateTopicsRequest,
)
from tinybroker_protocol.messages.list_transactions_request import ListTransactionsRequest

SETTINGS = {
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
    "auto.leader.rebalance.enable": False,
}


@pytest.fixture
def cluster():
    with Cluster(nodes=3, broker_config=SETTINGS) as cluster:
        yield cluster


@pytest.fixture
def producer(cluster):
    producer = Producer("app")
    call(cluster.nodes[0], producer.find(), FIND_ONE_COORDINATOR)
    return producer.adopt(ask(cluster, producer.init()))


def call(node, request, version=None):
    with Connection(node.address) as connection:
        return connection.call(request, version)


def coordinator(cluster):
    return cluster.leader("__transaction_state")


def bystanders(cluster):
    return [node for node in cluster.nodes if node is not coordinator(cluster)]


def ask(cluster, request, version=None):
    def answer():
        response = call(coordinator(cluster), request, version)
        return succeeded(response) and response

    return wait_until(answer, "the coordinator's consent")


def topic_on(cluster, *replica_lists):
    """The topic "orders", with a partition on each list of nodes."""
    assignments = [
        CreatableReplicaAssignment(partition_index=index, broker_ids=[node.id for node in nodes])
        for index, nodes in enumerate(replica_lists)
    ]
    request = CreateTopicsRequest(topics=[creatable("orders", -1, -1, assignments=assignments)])
    return Topic("orders", call(cluster.nodes[0], request).topics[0].topic_id)


def write(cluster, producer, topic, value=b"value", *, partition=0, version=None, sequence=0):
    request = producer.produce(topic, value, partitions=[partition], sequence=sequence)
    response = call(cluster.leader(topic.name, partition), request, version)
    return response.responses[0].partition_responses[0].error_code


def visible(cluster, partition=0):
    return [record.value for record in cluster.log("orders", partition=partition).read(0)]


def state_of(cluster, producer):
    (described,) = call(coordinator(cluster), producer.describe()).transaction_states
    return described.transaction_state or ErrorCode(described.error_code)


def await_state(cluster, producer, state):
    wait_until(lambda: state_of(cluster, producer) == state, state)


def test_a_leader_asks_a_coordinator_on_another_node(cluster, producer):
    topic = topic_on(cluster, bystanders(cluster))
    assert write(cluster, producer, topic, version=OLD_PRODUCE) == ErrorCode.TRANSACTION_ABORTABLE
    assert write(cluster, producer.but(epoch=3), topic) == ErrorCode.INVALID_PRODUCER_EPOCH
    for n in range(6):
        assert write(cluster, producer, topic, b"%d" % n) == ErrorCode.NONE
        producer.adopt(ask(cluster, producer.end(commit=n % 2 == 1)))
    await_state(cluster, producer, "CompleteCommit")
    assert visible(cluster) == [b"1", b"3", b"5"]


@pytest.mark.parametrize("end", ["kill", "stop", "pause"])
def test_an_open_transaction_outlives_its_coordinator_and_leader(cluster, producer, end):
    old = coordinator(cluster)
    topic = topic_on(cluster, [old, *bystanders(cluster)])
    assert write(cluster, producer, topic) == ErrorCode.NONE
    getattr(old, end)()
    assert visible(cluster) == []
    ask(cluster, producer.end(commit=True))
    wait_until(lambda: visible(cluster) == [b"value"], "the commit")


def test_a_marker_for_a_paused_leader_goes_to_its_successor(cluster, producer):
    leader, other = bystanders(cluster)
    topic = topic_on(cluster, [leader, other, coordinator(cluster)])
    assert write(cluster, producer, topic) == ErrorCode.NONE
    leader.pause()
    ask(cluster, producer.end(commit=True))
    await_state(cluster, producer, "CompleteCommit")
    assert visible(cluster) == [b"value"]


def test_a_decided_commit_reaches_a_partition_that_was_down_when_its_coordinator_died(
    cluster, producer
):
    first, second = bystanders(cluster)
    topic = topic_on(cluster, [first], [second])
    for partition in (0, 1):
        assert write(cluster, producer, topic, partition=partition) == ErrorCode.NONE
    first.kill()
    ask(cluster, producer.end(commit=True))
    assert state_of(cluster, producer) == "PrepareCommit"
    coordinator(cluster).kill()
    first.restart()
    cluster.heal()
    await_state(cluster, producer, "CompleteCommit")
    assert visible(cluster, 0) == visible(cluster, 1) == [b"value"]


def test_deleting_a_topic_ends_the_wait_for_its_marker(cluster, producer):
    leader = bystanders(cluster)[0]
    assert write(cluster, producer, topic_on(cluster, [leader])) == ErrorCode.NONE
    leader.kill()
    ask(cluster, producer.end(commit=True))
    assert state_of(cluster, producer) == "PrepareCommit"
    SupportClient(cluster).delete_topics(["orders"])
    await_state(cluster, producer, "CompleteCommit")


def test_a_transaction_ends_on_a_topic_whose_size_limit_is_below_a_markers_size(cluster, producer):
    cluster.create_topic("orders", config={"max.message.bytes": 10})
    call(coordinator(cluster), producer.add(Topic("orders", bytes(16))), OLD_ADD_PARTITIONS)
    assert state_of(cluster, producer) == "Ongoing"
    ask(cluster, producer.end(commit=False), OLD_END_TXN)
    await_state(cluster, producer, "CompleteAbort")


def test_a_write_that_is_held_up_past_its_abort_opens_nothing(cluster, producer):
    topic = topic_on(cluster, bystanders(cluster))
    call(coordinator(cluster), producer.add(topic), OLD_ADD_PARTITIONS)
    ask(cluster, producer.end(commit=False), OLD_END_TXN)
    await_state(cluster, producer, "CompleteAbort")
    assert write(cluster, producer, topic, version=OLD_PRODUCE) == ErrorCode.TRANSACTION_ABORTABLE
    cluster.log("orders").append(b"plain")
    assert visible(cluster) == [b"plain"]


def test_advancing_the_clock_times_a_transaction_out_and_then_expires_its_id(cluster, producer):
    assert write(cluster, producer, topic_on(cluster, bystanders(cluster))) == ErrorCode.NONE
    cluster.log("orders").append(b"plain")
    cluster.advance_clock(1)
    assert (state_of(cluster, producer), visible(cluster)) == ("Ongoing", [])
    cluster.advance_clock(60)
    assert (state_of(cluster, producer), visible(cluster)) == ("CompleteAbort", [b"plain"])
    cluster.advance_clock(timedelta(days=7))
    assert state_of(cluster, producer) == ErrorCode.TRANSACTIONAL_ID_NOT_FOUND


def test_a_reset_drops_transactions_and_their_offsets_but_no_epoch(cluster, producer):
    topic = topic_on(cluster, bystanders(cluster))
    assert write(cluster, producer, topic) == ErrorCode.NONE
    pending = groups.txn_commit_request("group", topic, {0: 5}, **producer.identity)
    assert succeeded(call(cluster.coordinator("group"), pending).topics[0].partitions[0])
    cluster.reset()
    coordinator(cluster).kill()
    cluster.heal()
    assert ask(cluster, ListTransactionsRequest()).transaction_states == []
    topic = topic_on(cluster, cluster.nodes)
    producer.adopt(ask(cluster, producer.end(commit=True)))
    stable = groups.fetch_offsets_request("group", topic, require_stable=True)
    (offset,) = call(cluster.coordinator("group"), stable).groups[0].topics[0].partitions
    assert (offset.error_code, offset.committed_offset) == (ErrorCode.NONE, -1)
    assert write(cluster, producer, topic, b"after") == ErrorCode.NONE
    successor = ask(cluster, Producer("app").init())
    assert (successor.producer_id, successor.producer_epoch) == (producer.id, producer.epoch + 2)


@pytest.mark.parametrize("ending", ["commit_transaction", "abort_transaction"])
def test_a_client_carries_on_through_a_reset_in_mid_transaction(ending):
    with Cluster() as cluster:
        settings = {"bootstrap.servers": cluster.bootstrap_servers, "transactional.id": "app"}
        client = confluent_kafka.Producer(settings | {"log_level": 0})
        client.init_transactions(60)
        for value in (b"first", b"second"):
            cluster.create_topic("orders")
            client.begin_transaction()
            client.produce("orders", value)
            client.commit_transaction(60)
            wait_until(lambda value=value: visible(cluster) == [value], "the commit")
            client.begin_transaction()
            client.produce("orders", b"open")
            assert client.flush(60) == 0
            cluster.reset()
            getattr(client, ending)(60)


def cut_the_power_in_a_transaction(cluster, flush_messages):
    cluster.create_topic("orders", config={"flush.messages": flush_messages})
    settings = cluster.client_config("confluent-kafka") | {"transactional.id": "app"}
    client = confluent_kafka.Producer(settings)
    client.init_transactions(30)
    client.begin_transaction()
    client.produce("orders", b"open")
    assert client.flush(30) == 0
    cluster.log("orders").append(b"behind")
    for node in cluster.nodes:
        node.pause()
    for node in cluster.nodes:
        node.power_off()
    cluster.heal()


@pytest.mark.parametrize(("flush_messages", "skipped_s"), [(1, 61), (2, 0)], ids=["kept", "lost"])
def test_a_power_cut_leaves_no_transaction_open(flush_messages, skipped_s):
    """With 2, the records are synced and the coordinator's state is not."""
    with Cluster(nodes=3) as cluster:
        cut_the_power_in_a_transaction(cluster, flush_messages)
        assert visible(cluster) == []

        cluster.advance_clock(skipped_s)
        wait_until(lambda: visible(cluster) == [b"behind"], "the abort")


def test_the_clock_is_advanced_for_a_coordinator_that_is_still_being_elected(monkeypatch):
    positions = LogEndQuery._positions

    async def late(query, node, leader_epochs):
        await query._activation.clock.sleep(300)
        return await positions(query, node, leader_epochs)

    monkeypatch.setattr(LogEndQuery, "_positions", late)
    no_sweep = {"transaction.abort.timed.out.transaction.cleanup.interval.ms": 3_600_000}
    with Cluster(nodes=3, broker_config=no_sweep) as cluster:
        cut_the_power_in_a_transaction(cluster, flush_messages=1)

        cluster.advance_clock(61)

        wait_until(lambda: visible(cluster) == [b"behind"], "the abort")
