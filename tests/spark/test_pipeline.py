"""The whole pipeline on all the flights, and on other Sparks and another Kafka."""

import contextlib
import json
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from examples import flights as demo
from tests.support import flights
from tests.support.names import unique_name
from tests.support.processes import Process, run
from tests.support.spark import command_line, places, tinybroker, write_transactions
from tests.support.spark_cluster import pyspark_release, standalone
from tinybroker import Cluster
from tinybroker.client import groups
from tinybroker.client.session import Session
from tinybroker.spark import Archived, Audit, Loaded, archive, audit, load, sql

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]


@pytest.fixture
def trio():
    with Cluster(nodes=3, processes=True) as cluster:
        yield cluster


@pytest.fixture(params=["local", "standalone"])
def master(java, request, tmp_path):
    if request.param == "local":
        yield "local[2]"
        return
    with standalone(tmp_path, workers=2) as url:
        yield url
    for worker in tmp_path.glob("worker-?"):
        assert any("Finished task" in log.read_text() for log in worker.glob("*/*/stderr"))


def test_the_demo_gives_the_figures_of_the_csv(spark, trio, tmp_path):
    result, delays = demo.run(spark, trio, tmp_path)
    assert result == Audit(flights.FLIGHTS, 0, {}, [])
    assert [node.running for node in trio.nodes].count(False) == 1
    assert {carrier: (count, mean) for carrier, count, mean in delays} == {
        carrier: (count, pytest.approx(total / known, abs=0.0051))
        for carrier, (count, known, total) in flights.expected_delays().items()
    }


def test_killed_commands_lose_and_double_nothing(master, trio, tmp_path):
    address, directory = trio.bootstrap_servers, tmp_path / "archive"

    def kill_midway(arguments, midway):
        """With the command, the leader of a partition dies."""
        line = command_line(address, *arguments, master=master)
        with Process(line, tmp_path / "killed.log", env={"TMPDIR": str(tmp_path)}) as process:
            process.wait_for(midway, "the first commit", 600)
            leader = trio.leader("flights")
            leader.kill()
        return leader

    def finish(*arguments, **options):
        return tinybroker(address, *arguments, "--json", master=master, **options)

    def loading_has_begun():
        with Session(address) as session:
            return any(groups.committed(session, each.id) for each in groups.list_groups(session))

    loading = ["load", demo.flights_file(), "--topic=flights", "--partitions=6"]
    loading += ["--key=tailnum", "--timestamp=time_hour", "--null=NA"]
    dead = kill_midway(loading, loading_has_begun)
    loaded = Loaded(**json.loads(finish(*loading).stdout))
    assert loaded.written and loaded.skipped and loaded.written + loaded.skipped == flights.FLIGHTS
    dead.restart()
    trio.wait_until_healthy(timeout=300)

    def a_later_batch_is_being_written():
        with contextlib.suppress(FileNotFoundError):
            return any(directory.glob("*.parquet")) and any(directory.glob("_*/**/part-*"))

    archiving = ["archive", "flights", directory, "--batch-rows=120000"]
    kill_midway(archiving, a_later_batch_is_being_written)
    archived = Archived(**json.loads(finish(*archiving).stdout))
    assert archived.added and archived.total == flights.FLIGHTS
    directory = directory.rename(tmp_path / "moved")
    found = places(directory)
    assert len(found) == len(set(found)) == flights.FLIGHTS

    path = max(directory.glob("*.parquet"))
    table = pq.read_table(path)
    deleted, doubled, altered = table.slice(0, 3).to_pylist()
    changed = pa.Table.from_pylist([doubled, doubled, {**altered, "value": b"{}"}], table.schema)
    pq.write_table(pa.concat_tables([changed, table.slice(3)]), path)
    result = finish("audit", "flights", directory, check=False)
    assert result.returncode == 1, result.stderr
    report = json.loads(result.stdout)
    assert report["matched"] == flights.FLIGHTS - 3
    assert [tuple(each.values()) for each in report["findings"]] == [
        (kind, row["partition"], row["offset"], row["offset"], 1)
        for kind, row in {"missing": deleted, "duplicated": doubled, "different": altered}.items()
    ]

    query = "SELECT carrier, count(*), count(arr_delay), sum(arr_delay) FROM flights GROUP BY 1"
    rows = (json.loads(line).values() for line in finish("sql", query).stdout.splitlines())
    assert {carrier: tuple(figures) for carrier, *figures in rows} == flights.expected_delays()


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


def test_the_source_the_sink_and_the_pipeline_work_on_pyspark_3_5(java, request):
    env = pyspark_release("3.5.7")
    version = run([sys.executable, "-c", "import pyspark; print(pyspark.__version__)"], env=env)
    assert version.stdout.strip() == "3.5.7"
    chosen = ["a_job_sees", "read_committed_passes", "a_moved_archive", "damage_is", "topics_join"]
    command = [
        sys.executable,
        "-m",
        "pytest",
        "tests/spark",
        "-m",
        "not slow",
        "-k",
        " or ".join(chosen),
    ]
    result = run(command, env=env, cwd=request.config.rootpath, timeout=1500)
    assert f"{len(chosen)} passed" in result.stdout
