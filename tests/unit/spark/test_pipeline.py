"""The whole pipeline on all the flights, and against Apache Kafka."""

import pytest

from examples import flights as demo
from tests.support import flights
from tests.support.names import unique_name
from tests.support.spark import write_transactions
from tinybroker.spark import Archived, Audit, Loaded, archive, audit, load, sql

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]


def test_the_demo_gives_the_figures_of_the_csv(spark, trio, tmp_path):
    result, delays = demo.run(spark, trio, tmp_path)
    assert result == Audit(flights.FLIGHTS, 0, {}, [])
    assert [node.running for node in trio.nodes].count(False) == 1
    assert {carrier: (count, mean) for carrier, count, mean in delays} == {
        carrier: (count, pytest.approx(total / known, abs=0.0051))
        for carrier, (count, known, total) in flights.expected_delays().items()
    }


def test_the_pipeline_works_against_apache_kafka(spark, apache_kafka_address, tmp_path):
    topic, where = unique_name("spark"), {"bootstrap_servers": apache_kafka_address}
    path = tmp_path / "rows.csv"
    path.write_text("k,n,t\n" + "".join(f"k{n % 7},{n},2013-01-01\n" for n in range(100)))
    options = {"topic": topic, "key": "k", "timestamp": "t", "partitions": 3, **where}
    assert load(spark, path, **options) == Loaded(100, 0, 0)
    assert load(spark, path, **options) == Loaded(0, 100, 0)
    write_transactions(apache_kafka_address, topic, [(False, ['{"n": 1}'])])
    assert archive(spark, topic, tmp_path / "archive", **where) == Archived(100, 100)
    assert audit(spark, topic, tmp_path / "archive", **where) == Audit(100, 0, {}, [])
    assert sql(spark, f"SELECT sum(n) FROM `{topic}`", **where).first()[0] == 4950
