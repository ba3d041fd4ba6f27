"""A user's streaming job under the fixtures `kafka_spark` and `kafka_cluster`."""

import sys

import pytest

from tests.support.processes import run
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


OWN_SPARK_FIRST = """
import pytest
from pyspark.sql import SparkSession

def own_session():
    builder = SparkSession.builder.master("local[1]").config("spark.sql.shuffle.partitions", 7)
    builder.config("spark.driver.extraJavaOptions", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
    builder.config("spark.driver.host", "127.0.0.1").config("spark.ui.enabled", False)
    return builder.getOrCreate()

@pytest.fixture(scope="session", autouse=True)
def outlives_ours():
    yield
    assert SparkSession.getActiveSession().sql("SELECT 1").first()[0] == 1

def copy(spark, cluster):
    cluster.send("in", [b"a"])
    options = cluster.client_config("spark")
    source = spark.readStream.format("kafka").options(**options)
    rows = source.load(subscribe="in", startingOffsets="earliest").select("value")
    query = rows.writeStream.format("kafka").options(**options).start(topic="out")
    assert cluster.wait_for_records("out", 1, query=query, timeout=120)[0].value == b"a"

def test_own():
    own_session()

def test_ours_beside_it(kafka_spark, kafka_cluster):
    copy(kafka_spark, kafka_cluster)
    assert kafka_spark.conf.get("spark.sql.shuffle.partitions") == "2"
    assert SparkSession.getActiveSession().conf.get("spark.sql.shuffle.partitions") == "7"

def test_own_stops_spark():
    own_session().stop()

def test_ours_after_it(kafka_spark, kafka_cluster):
    copy(kafka_spark, kafka_cluster)

def test_own_stops_ours_and_starts_again():
    own_session().stop()
    own_session()

def test_ours_is_last(kafka_spark):
    assert kafka_spark.sql("SELECT 1").first()[0] == 1
"""


@pytest.mark.slow
def test_a_projects_own_spark_may_come_first_and_is_not_stopped(java, tmp_path):
    (tmp_path / "test_user.py").write_text(OWN_SPARK_FIRST)
    (odd := tmp_path / "a, b=c #%20 [d]*{e} é").mkdir()
    command = [sys.executable, "-m", "pytest", "--tb=short"]
    assert " 6 passed" in run(command, cwd=tmp_path, env={"TMPDIR": str(odd)}, timeout=280).stdout
