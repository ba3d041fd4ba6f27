"""An archive that a release wrote is continued and audited by today's code."""

import json

import pyarrow.parquet as pq
import pytest

from tests.releases.remote_cluster import RemoteCluster
from tests.support.spark import ON_LOOPBACK, QUICK_JVM, places, write_transactions
from tests.support.toolchains import require
from tinybroker import Cluster
from tinybroker.spark import archive, audit

pytestmark = pytest.mark.slow


def test_an_archive_is_continued_and_audits_clean(release, request, tmp_path):
    require("java")
    data_dir, directory = str(tmp_path / "data"), tmp_path / "archive"
    with RemoteCluster(release, data_dir=data_dir) as old:
        servers = old.evaluate("cluster.bootstrap_servers")
        old.evaluate("cluster.create_topic('orders', partitions=2)")
        old.evaluate("cluster.send('orders', [{'id': n} for n in range(100)], key='id')")
        write_transactions(servers, "orders", [(False, ['{"id": -1}']), (True, ['{"id": 100}'])])
        options = ["--bootstrap", servers, "--master", "local[2]", QUICK_JVM, *ON_LOOPBACK]
        options += ["--schema", "id long, in struct<a: int>", "--batch-rows", "70", "--json"]
        old.evaluate("cluster.send('orders', [{'id': 101, 'in': {'a': 1, 'new': 2}}])")
        printed = release.command("archive", "orders", directory, *options, timeout=280)
        assert json.loads(printed)["total"] == 102

    spark = request.getfixturevalue("kafka_spark")
    with Cluster(data_dir=data_dir) as cluster:
        where = {"bootstrap_servers": cluster.bootstrap_servers}
        cluster.send("orders", [{"id": n} for n in range(102, 150)], key="id")
        archived = archive(spark, "orders", directory, **where)
        assert (archived.added, archived.total) == (48, 150)
        result = audit(spark, "orders", directory, **where)
        assert (result.ok, result.matched, result.findings) == (True, 150, [])
        assert places(directory) == [(r.partition, r.offset) for r in cluster.records("orders")]
    assert sorted(pq.read_table(directory, columns=["id"])["id"].to_pylist()) == list(range(150))
