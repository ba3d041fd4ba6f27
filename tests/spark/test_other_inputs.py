"""JSON Lines and Parquet, read without Spark."""

import datetime
import decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tinybroker import ArgumentError
from tinybroker.spark.inputs.files import read_file
from tinybroker.spark.inputs.model import Entry, ReadOptions, Source

LINES = [
    '{"id": 1, "x": 1, "n": null, "t": "2024-01-31T10:15:00.123456Z", "name": "Zoë"}',
    '{"id": 2.50, "x": 1.5, "t": 1706696100, "big": 12345678901234567890123}',
    '{"ID": "NA", "t": "31.01.2024 11:15+01:00"}',
]
TEXT = "\n".join(LINES) + "\n"


def read(path, **options):
    return list(read_file(Source(path, ReadOptions(**options), lambda _: None)))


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


@pytest.mark.parametrize("text", ['[{"id": 1}]', '{\n  "id": 1\n}'])
def test_other_json_is_refused_with_a_way_out(tmp_path, text):
    (tmp_path / "input.json").write_text(text)
    with pytest.raises(ArgumentError, match="jq -c"):
        read(tmp_path / "input.json")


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
        Entry(1, b"a", first, 1706696100123),
        Entry(2, None, second, 1706696100000),
    ]


def test_a_torn_parquet_file_is_one_clear_line(tmp_path):
    (tmp_path / "input").write_bytes(b"PAR1 and no more")
    with pytest.raises(ArgumentError, match="input: it cannot be read as Parquet"):
        read(tmp_path / "input")
