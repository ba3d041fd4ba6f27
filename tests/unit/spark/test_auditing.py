import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.snapshots import delete_records
from tinybroker.spark import Audit, Finding, archive, audit


def rewrite(directory, change):
    (path,) = directory.glob("*.parquet")
    table = pq.read_table(path)
    pq.write_table(pa.Table.from_pylist(change(table.to_pylist()), table.schema), path)


def test_every_kind_of_damage_is_given_with_its_range(spark, kafka_cluster, where, tmp_path):
    kafka_cluster.send("t", [{"n": n} for n in range(20)])
    archive(spark, "t", tmp_path, **where)

    def damage(rows):
        rows[9]["value"] = b'{"n": -1}'
        rows[10]["key"], rows[10]["value"] = rows[10]["value"], None
        rows[11]["headers"] = [{"key": "h", "value": None}]
        rows[12]["timestamp"] = rows[12]["timestamp"].replace(year=2001)
        return [*rows[:2], *rows[5:], rows[7], {**rows[0], "offset": 99}]

    rewrite(tmp_path, damage)
    kafka_cluster.send("t", [b"newer"] * 2)
    result = audit(spark, "t", tmp_path, **where)
    assert not result.ok and result.matched == 12
    assert result.findings == [
        Finding("missing", 0, 2, 4, 3),
        Finding("duplicated", 0, 7, 7, 1),
        Finding("different", 0, 9, 12, 4),
        Finding("pending", 0, 20, 21, 2),
        Finding("unexpected", 0, 99, 99, 1),
    ]


def swapped(rows):
    return [{**rows[0], "offset": 1}, {**rows[1], "offset": 0}, rows[2]]


@pytest.mark.parametrize(
    ("damage", "faults"),
    [
        (swapped, {"different": 2}),
        (lambda rows: [rows[0]] * 3, {"duplicated": 1, "missing": 2}),
        (lambda rows: [*rows, rows[0], rows[0]], {"duplicated": 1}),
    ],
    ids=["swapped", "copies for others", "two more copies"],
)
def test_damage_that_could_cancel_out_is_found(
    spark, kafka_cluster, where, tmp_path, damage, faults
):
    kafka_cluster.send("t", [b"a", b"b", b"c"])
    archive(spark, "t", tmp_path, **where)
    rewrite(tmp_path, damage)
    assert audit(spark, "t", tmp_path, **where).faults == faults


def test_a_sound_archive_of_a_whole_topic_needs_no_join(
    spark, kafka_cluster, where, tmp_path, monkeypatch
):
    kafka_cluster.create_topic("t", partitions=3)
    kafka_cluster.send("t", [{"k": "one"}] * 3, key="k")
    archive(spark, "t", tmp_path, **where)
    monkeypatch.delattr("tinybroker.spark.auditing._joined")
    assert audit(spark, "t", tmp_path, **where) == Audit(3, 0, {}, [])


def test_a_row_lost_from_both_sides_is_missing(spark, kafka_cluster, where, tmp_path):
    kafka_cluster.send("t", [b"x"] * 3)
    archive(spark, "t", tmp_path, **where)
    kafka_cluster.send("t", [b"x"] * 2)
    delete_records(kafka_cluster, "t", 4)
    rewrite(tmp_path, lambda rows: rows[1:])
    result = audit(spark, "t", tmp_path, allow_pending=True, **where)
    assert result.findings == [Finding("missing", 0, 0, 2, 1), Finding("expired", 0, 3, 3, 1)]


@pytest.mark.kafka(topics={"t": {"config": {"cleanup.policy": "compact"}}})
def test_compaction_before_or_after_archiving_is_no_fault(spark, kafka_cluster, where, tmp_path):
    kafka_cluster.send("t", [{"k": k} for k in "aab"], key="k")
    kafka_cluster.compact("t")
    archive(spark, "t", tmp_path, **where)
    kafka_cluster.send("t", [{"k": "b"}], key="k")
    kafka_cluster.compact("t")
    assert audit(spark, "t", tmp_path, allow_pending=True, **where) == Audit(1, 1, {}, [])
