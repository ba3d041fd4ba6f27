"""Helpers for the tests of the Spark pipeline."""

import contextlib
import json
import sys

import duckdb
import pyarrow.parquet as pq
from confluent_kafka import Producer

from tests.support.processes import run
from tinybroker_protocol.records.partitioner import partition_for_key

JANUARY_2013_MS = 1_356_998_400_000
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


def numbered(path, count):
    rows = (f"{n},k{n % 41},{JANUARY_2013_MS + n}\n" for n in range(count))
    path.write_text("n,k,t\n" + "".join(rows))
    return path


def assert_once_and_in_order(records, count, partitions):
    by_key = {}
    for record, row in zip(records, values(records), strict=True):
        assert record.partition == partition_for_key(record.key, partitions)
        by_key.setdefault(record.key, []).append(row["n"])
    assert by_key == {f"k{k}".encode(): list(range(k, count, 41)) for k in range(41)}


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


@contextlib.contextmanager
def stopping(query):
    try:
        yield query
    finally:
        query.stop()
