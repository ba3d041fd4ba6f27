"""Helpers for the tests of the Spark pipeline."""

import contextlib
import json
import sys

import duckdb
import pyarrow.parquet as pq
from confluent_kafka import Producer

from tests.support.processes import run
from tests.support.wire import Connection
from tinybroker_protocol.messages.delete_records_request import (
    DeleteRecordsPartition,
    DeleteRecordsRequest,
    DeleteRecordsTopic,
)

QUICK_JVM = "--conf=spark.driver.extraJavaOptions=-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
ON_LOOPBACK = ["--conf=spark.driver.host=127.0.0.1", "--conf=spark.ui.enabled=false"]


def command_line(address, *arguments, master="local[2]"):
    options = [
        "--bootstrap",
        address,
        "--timeout",
        "60",
        "--master",
        master,
        QUICK_JVM,
        *ON_LOOPBACK,
    ]
    return [sys.executable, "-m", "tinybroker", *arguments, *options]


def tinybroker(address, *arguments, master="local[2]", **options):
    return run(command_line(address, *arguments, master=master), timeout=600, **options)


def values(records):
    return [json.loads(record.value) for record in records]


def places(directory):
    """An archive's partitions and offsets, on which pyarrow and DuckDB must agree."""
    table = pq.read_table(directory, columns=["partition", "offset"])
    found = sorted(zip(*table.to_pydict().values(), strict=True))
    files = [str(path) for path in directory.rglob("*.parquet")]
    query = 'SELECT "partition", "offset" FROM read_parquet(?) ORDER BY 1, 2'
    assert duckdb.connect().execute(query, [files]).fetchall() == found
    return found


def write_transactions(address, topic, outcomes):
    """Each outcome is whether to commit, and the values for partition 0."""
    producer = Producer({"bootstrap.servers": address, "transactional.id": f"{topic}-writer"})
    producer.list_topics(topic, 60)
    producer.init_transactions(60)
    for commit, texts in outcomes:
        producer.begin_transaction()
        for text in texts:
            producer.produce(topic, text, partition=0)
        producer.flush(60)
        (producer.commit_transaction if commit else producer.abort_transaction)(60)


def expire(cluster, topic, before):
    partition = DeleteRecordsPartition(partition_index=0, offset=before)
    asked = DeleteRecordsTopic(name=topic, partitions=[partition])
    with Connection(cluster.leader(topic).address) as connection:
        response = connection.call(DeleteRecordsRequest(topics=[asked], timeout_ms=30_000))
    assert response.topics[0].partitions[0].low_watermark == before


@contextlib.contextmanager
def stopping(query):
    try:
        yield query
    finally:
        query.stop()
