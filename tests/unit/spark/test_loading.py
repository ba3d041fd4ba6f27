"""`load` on Spark. The rules for what counts as loaded are in test_load_history.py."""

import json
import time

import pytest

from tests.support.inline_spark import InlineSpark
from tests.support.spark import assert_once_and_in_order, numbered, values
from tinybroker import ArgumentError, Cluster, TinybrokerError
from tinybroker.client.schema_registry import RegistryClient
from tinybroker.client.session import ClientSession
from tinybroker.spark import Loaded, load
from tinybroker.spark.inputs import decoding
from tinybroker.spark.loading import planning, staging


def test_keys_order_and_old_timestamps_are_kept(spark, kafka_cluster, where, tmp_path, monkeypatch):
    monkeypatch.setattr(planning, "_ROWS_PER_LANE", 1000)
    monkeypatch.setattr(decoding, "BLOCK_CHARS", 5000)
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


def test_a_data_frame_is_loaded_once_and_in_order(spark, kafka_cluster, where, monkeypatch):
    monkeypatch.setattr(staging, "_FRAME_BLOCK_ROWS", 7)
    fields = ["id AS n", "named_struct('id', concat('k', id % 41)) AS user", "null AS `a b`"]
    frame = spark.range(0, 200, 1, 2).selectExpr(*fields, "timestamp_micros(1356998400000001) AS t")
    options = {"topic": "t", "key": "user.id", "timestamp": "t", "partitions": 2, **where}
    assert load(spark, frame, **options) == Loaded(200, 0, 0)
    assert load(spark, frame.coalesce(1), **options) == Loaded(0, 200, 0)
    records = kafka_cluster.records("t")
    assert_once_and_in_order(records, 200, 2)
    first = b'{"n":0,"user":{"id":"k0"},"a b":null,"t":"2013-01-01T00:00:00.000001Z"}'
    assert first in [each.value for each in records]


def test_files_and_staging_may_be_at_a_url(spark, kafka_cluster, where, tmp_path, remote):
    for day in (1, 2):
        (tmp_path / f"remote/in/day={day}").mkdir(parents=True)
        (tmp_path / f"remote/in/day={day}/part.csv").write_text("item\nA\n")
    options = {"topic": "t", "staging": f"{remote}/staging", **where}
    assert load(spark, f"{remote}/in", **options) == Loaded(2, 0, 0)
    assert values(kafka_cluster.records("t")) == [{"item": "A", "day": day} for day in (1, 2)]
    assert not list((tmp_path / "remote/staging").iterdir())


SCHEMAS = {
    "v.avsc": {
        "type": "record",
        "name": "V",
        "fields": [{"name": "zip", "type": ["null", "string"]}, {"name": "n", "type": "long"}],
    },
    "v.json": {"properties": {"zip": {"type": "string"}, "n": {"type": "integer"}}},
    "v.proto": 'syntax = "proto3"; message V { string zip = 1; int64 n = 2; }',
}


@pytest.mark.parametrize("name", SCHEMAS)
def test_values_are_written_with_a_schema(kafka_cluster, where, tmp_path, name):
    schema, path = SCHEMAS[name], tmp_path / "rows.csv"
    (tmp_path / name).write_text(schema if isinstance(schema, str) else json.dumps(schema))
    path.write_text("zip,n\n10001,1\n10002,2.5\n")
    options = {"topic": "t", "key": "zip", "value_schema": tmp_path / name, **where}
    with ClientSession(*where.values()) as session:
        registry = RegistryClient(session)
        with pytest.raises(ArgumentError, match=r"rows\.csv:3: it does not fit the schema"):
            load(InlineSpark(), path, **options)
        assert registry.subjects() == []
        assert load(InlineSpark(), path, rejects=tmp_path / "bad", **options) == Loaded(1, 0, 1)
        (record,) = kafka_cluster.records("t")
        assert registry.subjects() == ["t-value"]
        assert (record.key, registry.decode(record)) == (b"10001", {"zip": "10001", "n": 1})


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
            load(InlineSpark(), tmp_path / "rows.csv", topic="t", timestamp="t", **where)


def test_temporary_files_may_have_an_odd_path(spark, kafka_cluster, where, tmp_path):
    (odd := tmp_path / "a, b:c #%20 é ?[b]*{c} \\").mkdir()
    load(spark, numbered(tmp_path / "a.csv", 2), topic="t", staging=odd, **where)
    assert len(kafka_cluster.records("t")) == 2
