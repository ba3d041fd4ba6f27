"""A streaming query is explored as any other client is."""

import pytest

from tests.support.exploring import COUNTS, run_pytest
from tests.support.toolchains import require

SOURCE = """
import pytest

@pytest.mark.kafka(topics=["orders", "copies"])
def test_copies(kafka_spark, kafka_cluster):
    kafka_cluster.send("orders", [b"a", b"b"])
    servers = {"kafka.bootstrap.servers": kafka_cluster.bootstrap_servers}
    source = kafka_spark.readStream.format("kafka").options(**servers)
    orders = source.load(subscribe="orders", startingOffsets="earliest").select("value")
    query = orders.writeStream.format("kafka").options(**servers).start(topic="copies")
    copies = kafka_cluster.wait_for_records("copies", 2, query=query, timeout=120)
    assert [each.value for each in copies] == [b"a", b"b"]
"""


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_moments_of_a_query_come_again_though_its_client_ids_are_random(tmp_path):
    require("java")
    (tmp_path / "test_job.py").write_text(SOURCE)
    words = ["--kafka-explore", "--kafka-explore-runs=7", "--kafka-explore-seconds=400", "-v"]
    result = run_pytest(*words, cwd=tmp_path, timeout=580)
    assert "= 1 passed" in result.stdout, result.stdout
    assert COUNTS.search(result.stdout).groups()[:2] == ("7", "0"), result.stdout
    assert "lost-response:producer:Produce:copies:1" in result.stderr
    assert "lost-response:consumer-spark-kafka-source-executor:Fetch:orders:1" in result.stderr
