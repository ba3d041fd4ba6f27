"""What a release loaded is not loaded again by today's code."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.spark import ON_LOOPBACK, QUICK_JVM, numbered
from tests.support.toolchains import require
from tinybroker.spark import Loaded, load

pytestmark = pytest.mark.slow


def test_the_progress_of_a_load_still_counts(release, request, kafka_cluster, tmp_path):
    require("java")
    paths = [numbered(tmp_path / "a.csv", 100), tmp_path / "b.csv", tmp_path / "c.parquet"]
    paths[1].write_bytes(
        'k;t;price;day\r\nZoë;2013-01-02;1.234,5;"31 Jan 2024"\r\n'.encode("cp1252")
    )
    pq.write_table(pa.table({"k": [1, None], "t": ["2013-01-03"] * 2, "x": [0.1, 2]}), paths[2])
    # In one call `t` would be text, since the files disagree, and the records would be others.
    calls = [paths[:1], paths[1:]]
    servers = kafka_cluster.bootstrap_servers
    options = ["--bootstrap", servers, "--master", "local[2]", QUICK_JVM, *ON_LOOPBACK, "--json"]
    options += ["--topic=t", "--key=k", "--timestamp=t", "--partitions=2"]
    assert json.loads(release.command("load", *paths, *options, timeout=280))["written"] == 103

    spark = request.getfixturevalue("kafka_spark")
    same = {"topic": "t", "key": "k", "timestamp": "t", "bootstrap_servers": servers}
    assert [load(spark, each, **same) for each in calls] == [Loaded(0, 100, 0), Loaded(0, 3, 0)]
    assert load(spark, numbered(paths[0], 101), **same) == Loaded(1, 100, 0)
    assert len(kafka_cluster.records("t")) == 104
