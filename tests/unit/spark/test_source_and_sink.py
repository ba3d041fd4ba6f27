"""Spark's own Kafka source and sink, with no code of ours in between."""

import queue
import threading

import pytest

from tests.support import flights
from tests.support.server import Server
from tests.support.spark import stopping, write_transactions
from tinybroker import Cluster, connect

pytestmark = pytest.mark.timeout(900)


def source(reader, address, topic, **options):
    options |= {"kafka.bootstrap.servers": address, "startingOffsets": "earliest"}
    return reader.format("kafka").options(subscribe=topic, failOnDataLoss=True, **options).load()


def start_delays(spark, address, checkpoint, batches, after_a_batch):
    records = source(
        spark.readStream, address, "flights", maxOffsetsPerTrigger=flights.FLIGHTS // batches + 10
    )

    def sink(rows, _):
        after_a_batch({carrier: tuple(figures) for carrier, *figures in rows.collect()})

    writer = flights.delays_by_carrier(records).writeStream.outputMode("complete")
    return writer.foreachBatch(sink).start(checkpointLocation=str(checkpoint))


def counted(figures):
    return sum(each[0] for each in figures.values())


def test_a_query_resumes_from_its_checkpoint_on_a_restarted_broker(spark, tmp_path):
    results = queue.Queue()

    def until_half_way(figures):
        results.put(figures)
        if counted(figures) > flights.FLIGHTS / 2:
            raise InterruptedError("half way")

    with Server(tmp_path / "server") as server:
        address = server.bootstrap_servers
        with connect(address) as client:
            client.create_topic("flights", partitions=4)
        flights.write_with_sink(spark, flights.extract_csv(tmp_path), address, "flights")
        query = start_delays(spark, address, tmp_path / "checkpoint", 3, until_half_way)
        with pytest.raises(Exception, match="half way"):
            query.awaitTermination()
        assert counted(results.queue[-1]) < flights.FLIGHTS

        server.restart()
        with stopping(
            start_delays(spark, address, tmp_path / "checkpoint", 3, results.put)
        ) as query:
            query.processAllAvailable()
    assert len(results.queue) == 4  # only the batch that was cut short ran twice
    assert results.queue[-1] == flights.expected_delays()


@pytest.mark.slow
def test_a_query_loses_nothing_while_each_node_in_turn_is_killed(spark, tmp_path):
    results = queue.Queue()
    may_go_on = threading.Semaphore(0)

    def in_step(figures):
        results.put(figures)
        may_go_on.acquire(timeout=300)

    with Cluster(nodes=3, processes=True) as cluster:
        address = cluster.bootstrap_servers
        cluster.create_topic("flights", partitions=6, replication_factor=3)
        flights.write_with_sink(spark, flights.extract_csv(tmp_path), address, "flights")
        with stopping(start_delays(spark, address, tmp_path / "checkpoint", 7, in_step)) as query:

            def next_batch(meanwhile):
                may_go_on.release()
                meanwhile()
                return results.get(timeout=300)

            results.get(timeout=300)
            for node in cluster.nodes:
                assert counted(next_batch(node.kill)) < flights.FLIGHTS
                figures = next_batch(node.restart)
                cluster.wait_until_healthy(timeout=120)
            may_go_on.release()
            assert query.exception() is None
    assert figures == flights.expected_delays()


def read_both_ways(spark, address, **options):
    """The offsets and values that a batch reads, which a stream in small steps must read too."""
    columns = ("offset", "string(value)")
    whole = source(spark.read, address, "t", **options).selectExpr(*columns).collect()
    streamed = []
    steps = source(spark.readStream, address, "t", maxOffsetsPerTrigger=3, **options)
    writer = steps.selectExpr(*columns).writeStream.trigger(availableNow=True)
    writer.foreachBatch(lambda rows, _: streamed.extend(rows.collect())).start().awaitTermination()
    assert streamed == whole
    return list(map(tuple, whole))


@pytest.mark.kafka(topics={"t": 1})
def test_read_committed_passes_aborted_records_and_trailing_markers(spark, kafka_cluster):
    outcomes = [
        (False, ["no"]),
        (True, ["a", "b"]),
        (False, ["no"] * 3),
        (True, ["c"]),
        (False, ["no"]),
    ]
    write_transactions(kafka_cluster.bootstrap_servers, "t", outcomes)
    committed = {"kafka.isolation.level": "read_committed"}
    rows = read_both_ways(spark, kafka_cluster.bootstrap_servers, **committed)
    assert rows == [(2, "a"), (3, "b"), (9, "c")]


@pytest.mark.kafka(topics={"t": {"config": {"cleanup.policy": "compact"}}})
def test_a_compacted_topic_gives_the_last_value_of_each_key(spark, kafka_cluster):
    for offset, key in enumerate("abaaacac"):
        kafka_cluster.log("t").append(f"{key}{offset}".encode(), key=key.encode())
    kafka_cluster.compact("t")
    committed = {"kafka.isolation.level": "read_committed"}
    rows = read_both_ways(spark, kafka_cluster.bootstrap_servers, **committed)
    assert rows == [(1, "b1"), (6, "a6"), (7, "c7")]
