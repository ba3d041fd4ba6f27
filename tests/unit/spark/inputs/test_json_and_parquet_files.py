"""JSON Lines and Parquet, read without Spark."""

import datetime
import decimal
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.inline_spark import InputRecord, objects
from tests.support.inline_spark import read_files as read
from tinybroker import ArgumentError
from tinybroker.spark.inputs import decoding

LINES = [
    '{"id": 1, "x": 1, "n": null, "t": "2024-01-31T10:15:00.123456Z", "name": "Zoë"}',
    '{"id": 2.50, "x": 1.5, "t": 1706696100, "big": 12345678901234567890123}',
    '{"ID": "NA", "t": "31.01.2024 11:15+01:00"}',
]
TEXT = "\n".join(LINES) + "\n"


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.encode("cp1252"),
        TEXT.rstrip().replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
        TEXT.replace("\n", " \n  \n\n").encode(),
    ],
)
def test_json_lines_pass_through_as_they_were_written(tmp_path, content):
    (tmp_path / "input").write_bytes(content)
    entries = read(tmp_path / "input", key="id", timestamp="t", null=["NA"])
    assert [each.value.decode() for each in entries] == LINES
    assert [each.key for each in entries] == [b"1", b"2.50", None]
    assert [each.timestamp_ms for each in entries] == [1706696100123, *[1706696100000] * 2]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ('{"id": 1,}', "not JSON"),
        ("// a comment", "not JSON"),
        ('{"id": 1}{"id": 2}', "Extra data"),
        ('{"id": NaN}', "no NaN"),
        ("7", "not a JSON object"),
        ('{"other": 1}', "no field 'id'"),
        ('{"id": [1]}', "not a single value"),
        pytest.param('{"id":' * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_a_bad_line_is_given_with_its_number(tmp_path, line, reason):
    (tmp_path / "input.jsonl").write_text(f'{{"id": 1}}\n\n{line}\n{{"id": 2}}\n')
    first, bad, last = read(tmp_path / "input.jsonl", key="id")
    assert (first.key, bad.line, last.key) == (b"1", 3, b"2")
    assert reason in bad.reason


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{\n  "id": 1\n}', "jq -c"),
        ('[\n{"id": 1},\n{"id": }]', "line 3: it is not JSON"),
        ('[\n{"id": 1},\n]', "line 3: it is not JSON"),
        ('[{"id": 1}', "line 1: it is not JSON: expecting ',' or ']'"),
        ("[1]\n[2]\n", "line 2: there is more after its array"),
    ],
)
def test_other_json_is_refused_with_the_cause(tmp_path, text, cause):
    (tmp_path / "input.json").write_text(text)
    with pytest.raises(ArgumentError, match=cause):
        read(tmp_path / "input.json")


@pytest.mark.parametrize("block_chars", [3, 1 << 20])
@pytest.mark.parametrize(("indent", "line"), [(None, 1), (2, 10)])
def test_an_array_gives_a_record_for_each_item(tmp_path, monkeypatch, block_chars, indent, line):
    monkeypatch.setattr(decoding, "BLOCK_CHARS", block_chars)
    items = [{"id": 1, "a": ["],", " \n "], "n": 0.5}, 12345, {"id": 2}]
    (tmp_path / "input.json").write_text(json.dumps(items, indent=indent).replace("0.5", "0.50"))
    first, bad, last = read(tmp_path / "input.json", key="id")
    assert objects([first, last]) == [items[0], items[2]]
    assert b"0.50" in first.value and b"\n" not in first.value
    assert (first.key, last.key) == (b"1", b"2")
    assert bad == (line, "it is not a JSON object", "12345")


def test_a_key_may_be_a_path_but_an_exact_name_comes_first(tmp_path):
    rows = [{"user": {"id": 1}, "user.id": 9}, {"user": {"id": 2}}, {"user": None}]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, [*rows, {"user": {}}])))
    *good, bad = read(tmp_path / "a.jsonl", key="user.id")
    assert [each.key for each in good] == [b"9", b"2", None]
    assert bad.reason == "it has no field 'user.id'"

    for name, some, keys in (("b", rows[:1], [b"9"]), ("c", rows[1:], [b"2", None])):
        pq.write_table(pa.Table.from_pylist(some), tmp_path / name)
        assert [each.key for each in read(tmp_path / name, key="user.id")] == keys


def test_parquet_keeps_nulls_decimals_and_nanoseconds(tmp_path):
    instant = pa.timestamp("ns", "UTC")
    columns = {
        "id": pa.array(["a", None]).dictionary_encode(),
        "t": pa.array([1706696100123456789, 1706696100000000000], instant),
        "d": [decimal.Decimal("0.10000000000000000001"), None],
        "f": pa.array([0.1, float("nan")], pa.float32()),
        "day": [datetime.date(2024, 1, 31), None],
        "raw": [b"\xff", None],
        "s": pa.array([{"at": [1]}, None], pa.struct({"at": pa.list_(instant)})),
        "m": pa.array([[(1, True)], None], pa.map_(pa.int8(), pa.bool_())),
    }
    pq.write_table(pa.table(columns), tmp_path / "input")
    first = (
        b'{"id":"a","t":"2024-01-31T10:15:00.123456789Z","d":0.10000000000000000001,"f":0.1,'
        b'"day":"2024-01-31","raw":"/w==","s":{"at":["1970-01-01T00:00:00.000000001Z"]},'
        b'"m":{"1":true}}'
    )
    second = (
        b'{"id":null,"t":"2024-01-31T10:15:00Z","d":null,"f":"NaN","day":null,"raw":null,'
        b'"s":null,"m":null}'
    )
    assert read(tmp_path / "input", key="id", timestamp="t") == [
        InputRecord(1, b"a", first, 1706696100123),
        InputRecord(2, None, second, 1706696100000),
    ]


def test_a_torn_parquet_file_is_one_clear_line(tmp_path):
    (tmp_path / "input").write_bytes(b"PAR1 and no more")
    with pytest.raises(ArgumentError, match="input: it cannot be read as Parquet"):
        read(tmp_path / "input")
