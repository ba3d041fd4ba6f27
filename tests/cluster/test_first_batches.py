"""A producer's first batch, refused for a passing reason, with its second close behind."""

import pytest

from tests.support.batches import batch
from tests.support.server import Server
from tests.support.topics import create_topic
from tests.support.waiting import wait_until
from tests.support.wire import Connection
from tinybroker import Cluster
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.produce_request import (
    PartitionProduceData,
    ProduceRequest,
    TopicProduceData,
)

BY_NAME = 12


def produce(connection, sequence, *, producer_id=7, padding=0):
    records = batch(b"%d" % sequence + bytes(padding), producer=(producer_id, 0, sequence))
    topic = TopicProduceData(name="t", partition_data=[PartitionProduceData(records=records)])
    request = ProduceRequest(acks=-1, timeout_ms=30_000, topic_data=[topic])
    return connection.call(request, BY_NAME).responses[0].partition_responses[0].error_code


def before_the_topic_is_known(cluster, connection):
    code = produce(connection, 0)
    cluster.create_topic("t")
    return code


def on_a_full_disk(cluster, connection):
    cluster.create_topic("t")
    cluster.nodes[0].fill_disk()
    code = produce(connection, 0)
    cluster.nodes[0].free_disk()
    return code


def by_an_injected_error(cluster, connection):
    cluster.create_topic("t")
    cluster.fail("Produce", error="NOT_LEADER_OR_FOLLOWER")
    return produce(connection, 0)


@pytest.mark.parametrize(
    "refuse_first", [before_the_topic_is_known, on_a_full_disk, by_an_injected_error]
)
def test_the_second_batch_does_not_overtake_the_first(refuse_first):
    with Cluster() as cluster, Connection(cluster.bootstrap_servers) as connection:
        code = refuse_first(cluster, connection)
        assert code != ErrorCode.NONE
        assert produce(connection, 1) == code
        assert produce(connection, 9, producer_id=8) == ErrorCode.NONE
        assert produce(connection, 0) == produce(connection, 1) == ErrorCode.NONE
        assert [record.value for record in cluster.log("t").read(0)] == [b"9", b"0", b"1"]


def test_the_second_batch_is_taken_once_the_first_has_come_by_another_way():
    with Cluster() as cluster, Connection(cluster.bootstrap_servers) as connection:
        before_the_topic_is_known(cluster, connection)
        with Connection(cluster.bootstrap_servers) as another:
            assert produce(another, 0) == ErrorCode.NONE
        assert produce(connection, 1) == ErrorCode.NONE


def test_a_batch_behind_a_refused_later_one_is_not_told_of_a_gap():
    """That would make librdkafka take a new epoch, under which its retries are duplicates."""
    with Cluster() as cluster, Connection(cluster.bootstrap_servers) as connection:
        cluster.create_topic("t")
        assert produce(connection, 0) == ErrorCode.NONE
        cluster.fail("Produce", error="NOT_LEADER_OR_FOLLOWER")
        assert [produce(connection, n) for n in (1, 2, 3)] == [ErrorCode.NOT_LEADER_OR_FOLLOWER] * 3
        assert [produce(connection, n) for n in (0, 1, 2, 3)] == [ErrorCode.NONE] * 4
        assert produce(connection, 5) == ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER
        assert [record.value for record in cluster.log("t").read(0)] == [b"0", b"1", b"2", b"3"]


def test_the_short_way_for_like_requests_keeps_the_order_too(tmp_path):
    # A `Cluster` intercepts requests, so none takes the short way there.
    small_files = ["sh", "-c", 'ulimit -f 256 && exec "$@"', "sh"]
    with (
        Server(tmp_path, prefix=small_files) as server,
        Connection(server.bootstrap_servers) as connection,
    ):
        create_topic(connection, "t")
        assert not any(produce(connection, n, producer_id=6) for n in range(3))
        assert produce(connection, 0, padding=600_000) == ErrorCode.KAFKA_STORAGE_ERROR
        assert not any(produce(connection, n, producer_id=6) for n in range(3, 6))
        assert produce(connection, 1) == ErrorCode.KAFKA_STORAGE_ERROR


def test_a_leader_that_was_deposed_unawares_reports_no_gap():
    """kafka-python goes back to it on its stale metadata, and would give up on the batch."""
    with Cluster(nodes=3) as cluster:
        cluster.create_topic("t", replication_factor=3)
        old = cluster.leader("t", 0)
        with Connection(old.address) as to_old:
            assert produce(to_old, 0) == ErrorCode.NONE
            assert produce(to_old, 2) == ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER
            cluster.isolate(old)
            wait_until(lambda: cluster.leader("t", 0) != old, "a new leader")
            with Connection(cluster.leader("t", 0).address) as to_new:
                wait_until(lambda: produce(to_new, 1) == ErrorCode.NONE, "it to take a write")
                wait_until(
                    lambda: produce(to_old, 2) == ErrorCode.NOT_LEADER_OR_FOLLOWER,
                    "the old leader to doubt itself",
                    5,
                )
                assert produce(to_new, 2) == ErrorCode.NONE
