import shutil
import threading

import pyarrow.parquet as pq
import pytest

from tests.support.snapshots import delete_records
from tests.support.spark import places, write_transactions
from tinybroker import TinybrokerError
from tinybroker.client import topics
from tinybroker.client.session import ClientSession
from tinybroker.spark import Archived, Audit, Finding, Loaded, archive, audit, load, sql
from tinybroker.spark.archive_directory import ArchiveDirectory


def offsets(directory):
    return [offset for _, offset in places(directory)]


@pytest.mark.kafka(topics={"t": {"partitions": 3, "config": {"retention.ms": -1}}})
def test_a_moved_archive_goes_on_and_restores_everything(spark, kafka_cluster, where, tmp_path):
    headers = [("h", b"\xff"), ("h", None), ("é", b"")]
    kafka_cluster.log("t", partition=2).append(b"\0\xff", key=b"", headers=headers, timestamp_ms=7)
    kafka_cluster.log("t", partition=0).append(None, key=b"gone")
    first = tmp_path / "_a [1] 50%"
    assert archive(spark, "t", first, **where) == Archived(2, 2)
    assert load(spark, first, topic="copy", **where) == Loaded(2, 0, 0)

    moved = first.rename(tmp_path / "moved")
    kafka_cluster.log("t", partition=0).append(b"later")
    assert archive(spark, "t", moved, **where) == Archived(1, 3)
    by_spark = spark.read.parquet(str(moved))
    assert by_spark.columns == ["partition", "offset", "timestamp", "key", "value", "headers"]
    found = sorted(map(tuple, by_spark.select("partition", "offset").collect()))
    assert found == places(moved) == [(0, 0), (0, 1), (2, 0)]

    assert load(spark, moved, topic="copy", **where) == Loaded(1, 2, 0)
    original, copy = (
        [each._replace(topic="", offset=0) for each in kafka_cluster.records(topic)]
        for topic in ("t", "copy")
    )
    assert copy == original


@pytest.mark.kafka(topics={"t": 1})
def test_only_committed_records_count_and_gaps_are_no_fault(spark, kafka_cluster, where, tmp_path):
    outcomes = [(True, [b"a", b"b"]), (False, [b"no"]), (True, [b"c"]), (False, [b"no"])]
    write_transactions(*where.values(), "t", outcomes)
    archive(spark, "t", tmp_path, **where)
    assert pq.read_table(tmp_path)["value"].to_pylist() == [b"a", b"b", b"c"]
    assert offsets(tmp_path) == [0, 1, 5]
    assert audit(spark, "t", tmp_path, **where) == Audit(3, 0, {}, [])


def test_a_url_takes_an_archive_by_date(spark, kafka_cluster, where, remote, tmp_path):
    day_ms = 86_400_000
    sent = [{"date": "own", "at": at} for at in (day_ms - 1, day_ms, 2 * day_ms - 1)]
    kafka_cluster.send("t", sent, timestamp="at")
    options = {"by_date": True, "schema": "date string, at long", **where}
    assert archive(spark, "t", f"{remote}/a", **options) == Archived(3, 3)
    assert audit(spark, "t", f"{remote}/a", **where) == Audit(3, 0, {}, [])
    table = pq.read_table(tmp_path / "remote/a", columns=["date", "offset", "value_date"])
    assert table.to_pydict() == {
        "date": ["1970-01-01", "1970-01-02", "1970-01-02"],
        "offset": [0, 1, 2],
        "value_date": ["own"] * 3,
    }


def test_a_timestamp_in_nanoseconds_is_named(spark, kafka_cluster, where, tmp_path):
    config = {"message.timestamp.after.max.ms": 2**63 - 1}
    kafka_cluster.create_topic("t", partitions=1, config=config)
    kafka_cluster.log("t").append(b"{}")
    kafka_cluster.log("t").append(b"{}", timestamp_ms=1_700_000_000 * 10**9)
    cause = r"^[^\n]* offset 1 of partition 0 of 't' is too large [^\n]* nanoseconds[^\n]*$"
    with pytest.raises(TinybrokerError, match=cause):
        archive(spark, "t", tmp_path, **where)
    with pytest.raises(TinybrokerError, match=cause):
        sql(spark, "SELECT count(*) FROM t", **where)


def test_an_archive_that_cannot_go_on_safely_is_refused(spark, kafka_cluster, where, tmp_path):
    kafka_cluster.send("t", [b"0"])
    kafka_cluster.send("other", [b"0"])
    archive(spark, "t", tmp_path / "whole", **where)

    def assert_refused(cause, *, without=None, topic="t"):
        directory = shutil.copytree(tmp_path / "whole", tmp_path / cause)
        if without:
            shutil.rmtree(directory / without)
        with pytest.raises(TinybrokerError, match=cause):
            archive(None, topic, directory, **where)  # without Spark, so within seconds
        assert offsets(directory) == [0]

    assert_refused("checkpoint is missing", without="_tinybroker/commits")
    assert_refused("has files, but no checkpoint", without="_tinybroker")
    assert_refused("holds topic", topic="other")
    with pytest.raises(TinybrokerError, match="begun without --by-date"):
        archive(None, "t", tmp_path / "whole", by_date=True, **where)
    with (
        ArchiveDirectory(tmp_path / "whole").writing(),
        pytest.raises(TinybrokerError, match="another"),
    ):
        archive(None, "t", tmp_path / "whole", **where)
    with ClientSession(*where.values()) as session:
        topics.delete_topics(session, ["t"])
    kafka_cluster.send("t", [b"new", b"and longer"])
    assert_refused("was re-created")
    with pytest.raises(TinybrokerError, match="was re-created"):
        audit(None, "t", tmp_path / "whole", **where)


def test_typed_columns_lose_nothing(spark, kafka_cluster, where, tmp_path):
    raw = [b'{"a.b": 1, "key": "k"}', b'{"a.b": "x"}', b'{"a.b": 3, "new": 1}', b"{oops"]
    kafka_cluster.send("t", raw)
    kafka_cluster.log("t").append(None)
    with pytest.raises(TinybrokerError, match="NONSENSE"):
        archive(spark, "t", tmp_path, schema="a nonsense", **where)
    assert archive(spark, "t", tmp_path, schema="`a.b` int, key string", **where).errors == 3
    assert pq.read_table(tmp_path, columns=["value", "a.b", "value_key", "error"]).to_pydict() == {
        "value": [*raw, None],
        "a.b": [1, None, 3, None, None],
        "value_key": ["k", None, None, None, None],
        "error": [
            None,
            "a field does not fit the schema",
            "not in the schema: new",
            "not a JSON object",
            None,
        ],
    }
    with pytest.raises(TinybrokerError, match="begun with the schema"):
        archive(spark, "t", tmp_path, schema="c int", **where)

    later = {
        b'{"amt": 5, "in": {"n": 1, "all": [{"x": 1.50}, null]}}': None,
        b'{"amt": 5.5}': "a field does not fit the schema",
        b'{"in": {"n": 1, "new": 2}}': "not in the schema: in.new",
        b'{"in": {"all": [{"x": 1}, {"y": 1}]}}': "not in the schema: in.all.y",
        b'{"in": {"all": [{"x": 1.255}]}}': "a field does not fit the schema",
    }
    kafka_cluster.send("t", list(later))
    wider = (
        "`a.b` int, key string, amt long, in struct<n: int, all: array<struct<x: decimal(4,2)>>>"
    )
    archived = archive(spark, "t", tmp_path, schema=wider, **where)
    assert (*archived, archived.errors) == (5, 10, 4)
    table = pq.read_table(max(tmp_path.glob("*.parquet")))
    assert table["error"].to_pylist() == list(later.values())
    assert table["amt"].to_pylist() == [5, None, None, None, None]
    assert audit(spark, "t", tmp_path, **where) == Audit(10, 0, {}, [])


def test_records_that_expired_unread_are_never_passed_over(spark, kafka_cluster, where, tmp_path):
    kafka_cluster.send("t", [b"x"] * 2)
    archive(spark, "t", tmp_path, **where)
    kafka_cluster.send("t", [b"x"] * 4)
    delete_records(kafka_cluster, "t", 5)
    with pytest.raises(TinybrokerError, match=r"offsets 2 to 4 .* expired .*--skip-expired"):
        archive(spark, "t", tmp_path, **where)
    assert archive(spark, "t", tmp_path, skip_expired=True, **where) == Archived(1, 3)
    expected = Audit(1, 2, {"expired": 3}, [Finding("expired", 0, 2, 4, 3)])
    assert audit(spark, "t", tmp_path, **where) == expected


@pytest.mark.kafka(topics={"t": 1})
def test_following_takes_up_new_records_and_partitions(spark, kafka_cluster, where, tmp_path):
    stop = threading.Event()
    seen = []

    def after_a_batch(_):
        seen.append(places(tmp_path))
        if len(seen) == 1:
            with ClientSession(*where.values()) as session:
                topics.add_partitions(session, "t", 2)
            kafka_cluster.log("t", partition=1).append(b"x")
        elif seen[-1]:
            stop.set()

    options = {"follow": True, "interval": 0.1, "stop": stop, "progress": after_a_batch}
    assert archive(spark, "t", tmp_path, **options, **where) == Archived(1, 1)
    assert (seen[0], seen[-1]) == ([], [(1, 0)])
