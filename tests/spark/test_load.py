import json
import time

import pytest

from tests.support.spark import values
from tinybroker import ArgumentError, Cluster, TinybrokerError
from tinybroker.client import topics
from tinybroker.client.session import Session
from tinybroker.spark import Loaded, kafka, load, loading, producing
from tinybroker_protocol.records.partitioner import partition_for_key

JANUARY_2013_MS = 1_356_998_400_000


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


def test_keys_order_and_old_timestamps_are_kept(spark, kafka_cluster, where, tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "_ROWS_PER_LANE", 500)
    path = numbered(tmp_path / "_x[1].csv", 2000)
    options = {"topic": "t", "key": "k", "timestamp": "t", "partitions": 5, **where}
    assert load(spark, path, **options) == Loaded(2000, 0, 0)

    kafka_cluster.advance_clock(30 * 86_400)
    records = kafka_cluster.records("t")
    assert_once_and_in_order(records, 2000, 5)
    assert [each.timestamp_ms for each in records] == [row["t"] for row in values(records)]

    kafka_cluster.create_topic("java", partitions=5)
    keys = spark.range(41).selectExpr("concat('k', id) AS key", "'' AS value")
    keys.write.format("kafka").option("kafka.bootstrap.servers", *where.values()).save(topic="java")
    placed_by_java = {each.key: each.partition for each in kafka_cluster.records("java")}
    assert {each.key: each.partition for each in records} == placed_by_java


def test_a_file_is_loaded_once_unless_it_is_labelled(spark, kafka_cluster, where, tmp_path):
    first, second = tmp_path / "a.csv", tmp_path / "b.jsonl"
    first.write_text("k,v\nNA,1\nx,NA\n")
    second.write_text('{"k": "x", "v": 3}\n')
    options = {"topic": "t", "key": "k", "null": "NA", **where}
    assert load(spark, first, **options) == Loaded(2, 0, 0)
    assert load(spark, [first, second], **options) == Loaded(1, 2, 0)
    assert load(spark, second, label="again", **options) == Loaded(1, 0, 0)
    assert [(each.key, each.value) for each in kafka_cluster.records("t")] == [
        (None, b'{"k":null,"v":1}'),
        (b"x", b'{"k":"x","v":null}'),
        *[(b"x", b'{"k": "x", "v": 3}')] * 2,
    ]


@pytest.mark.kafka(topics={"t": 1})
def test_a_retried_task_adds_no_duplicate(kafka_cluster, monkeypatch):
    monkeypatch.setattr(producing, "_TRANSACTION_ROWS", 100)
    with Session(kafka_cluster.bootstrap_servers) as session:
        job = producing.Job(kafka.client_config(session), "t", "progress", 1, 1 << 20, 60)
    rows = [(0, 0, None, b"%d" % n, None, None) for n in range(500)]

    def interrupted():
        yield from rows[:250]
        raise MemoryError

    with pytest.raises(MemoryError):
        producing.write_lanes(job, interrupted())
    assert len(kafka_cluster.records("t")) == 200
    for _ in range(2):
        producing.write_lanes(job, rows)
    assert [each.value for each in kafka_cluster.records("t")] == [row[3] for row in rows]


@pytest.mark.kafka(topics={"t": 2})
def test_a_partial_load_goes_on_over_the_partitions_that_it_began_with(
    spark, kafka_cluster, where, tmp_path, monkeypatch
):
    monkeypatch.setattr(loading, "_ROWS_PER_LANE", 100)
    path = numbered(tmp_path / "rows.csv", 400)

    def only_the_first_lane(job, rows):
        from tinybroker.spark.producing import write_lanes

        write_lanes(job, (row for row in rows if row[0] == 0))

    with monkeypatch.context() as patch:
        patch.setattr(loading, "write_lanes", only_the_first_lane)
        load(spark, path, topic="t", key="k", **where)
    written = len(kafka_cluster.records("t"))
    assert 0 < written < 400
    with Session(*where.values()) as session:
        topics.add_partitions(session, "t", 3)
    assert load(spark, path, topic="t", key="k", **where) == Loaded(400 - written, written, 0)
    assert_once_and_in_order(kafka_cluster.records("t"), 400, 2)


def test_a_refused_write_is_one_line(spark, kafka_cluster, where, tmp_path):
    kafka_cluster.fail("Produce", error="TOPIC_AUTHORIZATION_FAILED", times=None)
    with pytest.raises(TinybrokerError, match="AUTHORIZATION_FAILED") as caught:
        load(spark, numbered(tmp_path / "rows.csv", 3), topic="t", **where)
    assert "\n" not in str(caught.value)


def test_a_bad_row_stops_the_load_or_is_collected(spark, kafka_cluster, where, tmp_path):
    good, bad = numbered(tmp_path / "good.csv", 1), tmp_path / "bad.csv"
    bad.write_text(f"a,b\nx,1\ny\nz,2\n{'x' * 2_000_000},3\n")
    with pytest.raises(ArgumentError, match=r"bad\.csv:3: it has 1 fields .*--rejects"):
        load(spark, [good, bad], topic="t", **where)
    assert not kafka_cluster.requests("CreateTopics") + kafka_cluster.requests("Produce")
    with pytest.raises(ArgumentError, match="cannot also take the rejects"):
        load(spark, bad, topic="t", rejects=bad, **where)

    rejects = tmp_path / "rejects.jsonl"
    assert load(spark, bad, topic="t", rejects=rejects, **where) == Loaded(2, 0, 2)
    assert values(kafka_cluster.records("t")) == [{"a": "x", "b": 1}, {"a": "z", "b": 2}]
    ragged, large = map(json.loads, rejects.read_text().splitlines())
    assert (ragged["file"], ragged["line"], ragged["text"]) == (str(bad), 3, "y")
    assert large["line"] == 5 and "max.message.bytes" in large["reason"]


@pytest.mark.parametrize(
    ("config", "age_s", "remedy"),
    [
        ({}, 30 * 86_400, "retention.ms=-1"),
        ({}, -86_400, "message.timestamp.after.max.ms="),
        ({"message.timestamp.type": "LogAppendTime"}, 0, "message.timestamp.type=CreateTime"),
        ({"cleanup.policy": "compact"}, 0, "cleanup.policy=delete"),
    ],
)
def test_a_topic_that_would_not_keep_the_records_is_refused(tmp_path, config, age_s, remedy):
    (tmp_path / "rows.csv").write_text(f"t\n{int(time.time()) - age_s}\n")
    with Cluster() as cluster:
        cluster.create_topic("t", config=config)
        where = {"bootstrap_servers": cluster.bootstrap_servers}
        with pytest.raises(ArgumentError, match=f"topics alter t --config {remedy}"):
            load(None, tmp_path / "rows.csv", topic="t", timestamp="t", **where)
