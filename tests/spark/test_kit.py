"""A user's streaming job under the fixtures `kafka_spark` and `kafka_cluster`."""

import pytest

from tests.support.spark import values
from tests.support.waiting import wait_until
from tinybroker import TimedOutError, TinybrokerError
from tinybroker.spark.kit import one_test

pytestmark = pytest.mark.kafka(topics=["in", "out"])


def start_job(spark, cluster, value, **options):
    servers = {"kafka.bootstrap.servers": cluster.bootstrap_servers}
    records = spark.readStream.format("kafka").options(subscribe="in", **servers, **options).load()
    rows = records.selectExpr(
        "from_json(string(value), 'n int').n AS n", "string(key)", "timestamp"
    )
    results = rows.selectExpr(f"string({value}) AS value")
    return results.writeStream.format("kafka").options(topic="out", **servers).start()


def test_a_job_sees_the_keys_and_timestamps_that_were_sent(spark, kafka_cluster, tmp_path):
    kafka_cluster.send("in", [{"n": 1, "k": "a", "t": 5000}], key="k", timestamp="t")
    value = "to_json(struct(n * 2 AS n, key, unix_millis(timestamp) AS ms))"
    with one_test(spark, tmp_path):
        query = start_job(spark, kafka_cluster, value, startingOffsets="earliest")
        records = kafka_cluster.wait_for_records("out", 1, timeout=120, query=query)
    assert values(records) == [{"n": 2, "key": "a", "ms": 5000}]
    assert not query.isActive


def test_waiting_ends_in_one_line_when_the_query_dies(spark, kafka_cluster):
    kafka_cluster.send("in", [{"n": 1}])
    value = "raise_error(concat('no such order: ', n))"
    query = start_job(spark, kafka_cluster, value, startingOffsets="earliest")
    with pytest.raises(TinybrokerError, match=r"the query died: .*no such order: 1") as caught:
        kafka_cluster.wait_for_records("out", 1, timeout=3600, query=query)
    assert "\n" not in str(caught.value)


def test_waiting_says_that_the_query_began_after_the_data(spark, kafka_cluster):
    kafka_cluster.send("in", [{"n": 1}, {"n": 2}])
    query = start_job(spark, kafka_cluster, "n")
    wait_until(lambda: query.lastProgress, "the first batch", 120)
    with pytest.raises(TimedOutError, match=r"2 offsets into 'in' .* startingOffsets=latest"):
        kafka_cluster.wait_for_records("out", 2, timeout=0.1, query=query)
