import pytest

from tinybroker.spark.typed.raw_records import raw_records

SCHEMA = "key binary, value binary, headers array<struct<key: string, value: binary>>"


def test_nulls_empty_strings_and_framing_headers_arrive_as_they_are(spark):
    framing = [("__value_schema_id", bytes(range(256))), ("__key_schema_id", b"")]
    rows = [
        (None, b"", None),
        (b"", None, [("other", b"x")]),
        (b"\xff\0", b"\xff" * 100_000, [("other", None), *framing]),
    ]

    found = raw_records(spark.createDataFrame(rows, SCHEMA)).collect()

    assert found == [(None, b"", []), (b"", None, []), (*rows[2][:2], framing)]


@pytest.mark.parametrize("setting", ["true", "false"])
def test_a_null_framing_header_arrives_empty_however_the_session_writes_nulls(spark, setting):
    session = spark.newSession()
    session.conf.set("spark.sql.jsonGenerator.ignoreNullFields", setting)
    records = session.createDataFrame([(None, None, [("__value_schema_id", None)])], SCHEMA)

    assert raw_records(records).collect() == [(None, None, [("__value_schema_id", b"")])]
