from decimal import Decimal

import pytest

from tinybroker import TinybrokerError
from tinybroker.spark import sql
from tinybroker.spark.tables import as_cell


def test_topics_join_as_tables_whatever_their_names(spark, kafka_cluster, where):
    orders = [{"who": "00501", "a.b `c`": 1}, {"who": "00501", "a.b `c`": 2.5, "_key": "own"}]
    kafka_cluster.send("shop.orders-v1", orders, key="who")
    kafka_cluster.send("People", [b'{"id": "00501", "name": "Ann"}', b"not JSON"])
    query = """
        SELECT name, _value, max(o._key), max(value__key), sum(`a.b ``c```)
        FROM people LEFT JOIN `shop.orders-v1` o ON id = who GROUP BY 1, 2 ORDER BY 1
    """
    assert list(map(tuple, sql(spark, query, **where).collect())) == [
        (None, "not JSON", None, None, None),
        ("Ann", '{"id": "00501", "name": "Ann"}', "00501", "own", 3.5),
    ]
    assert not spark.catalog.tableExists("people")


def test_no_value_is_lost_or_rounded(spark, kafka_cluster, where):
    kafka_cluster.send("twins", [b'{"userId":1,"in":{"a":1,"A":2}}', b'{"userid":2}'])
    kafka_cluster.send("money", [b'{"amt":12345678901234567.89,"rate":0.1}'])
    said = []
    query = "SELECT userId, userid_2, in.A, in.a_2, amt, rate FROM twins, money ORDER BY 1"
    amount = Decimal("12345678901234567.89")
    assert list(map(tuple, sql(spark, query, progress=said.append, **where).collect())) == [
        (None, 2, None, None, amount, 0.1),
        (1, None, 2, 1, amount, 0.1),
    ]
    assert "in 'twins', the field 'userid' is the column 'userid_2'" in said


def test_bytes_stay_bytes_and_are_shown_as_base64(spark, kafka_cluster, where):
    headers = [("a", b"text"), ("b", b"\xff")]
    kafka_cluster.create_topic("t", partitions=1)
    kafka_cluster.log("t").append(b"\xff" * 90, key=b"\0\0\0\0\7", headers=headers)
    result = sql(spark, "SELECT _key, _value, _headers, array(_key) AS nested FROM t", **where)
    cells = [as_cell(result[each.name], each.dataType) for each in result.schema]
    assert tuple(result.select("_value", *cells).first()) == (
        b"\xff" * 90,
        "AAAAAAc=",
        "/" * 120,
        "[{a, text}, {b, /w==}]",
        '["AAAAAAc="]',
    )


@pytest.mark.kafka(topics=["empty"])
def test_an_empty_topic_is_an_empty_table(spark, where):
    assert sql(spark, "SELECT _offset, _value FROM empty", **where).collect() == []


@pytest.mark.kafka(topics=["empty"])
def test_finding_a_topic_logs_no_error(spark, where, monkeypatch):
    from pyspark.errors import AnalysisException
    from pyspark.logger import PySparkLogger

    logged = []
    monkeypatch.setattr(
        PySparkLogger.getLogger("SQLQueryContextLogger"), "callHandlers", logged.append
    )
    sql(spark, "SELECT * FROM empty", **where)
    assert logged == []
    with pytest.raises(AnalysisException):
        spark.sql("SELECT * FROM empty")
    assert len(logged) == 1


@pytest.mark.kafka(topics=["a.b", "twin", "TWIN"])
@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("SELECT * FROM absent", "topic 'absent' does not exist; there are: 'TWIN', 'a.b'"),
        ("SELECT * FROM a.b", "in backticks: `a.b`"),
        ("SELECT * FROM twin", "differ only in case"),
        ("SELEKT 1", "PARSE_SYNTAX_ERROR"),
        ("SELECT nothing", "UNRESOLVED_COLUMN"),
    ],
)
def test_a_bad_query_is_one_clear_line(spark, where, query, cause):
    with pytest.raises(TinybrokerError, match=cause) as caught:
        sql(spark, query, **where)
    assert "\n" not in str(caught.value)


def test_an_object_with_bytes_that_are_no_text_gives_no_changed_field(spark, kafka_cluster, where):
    kafka_cluster.create_topic("t", partitions=1)
    for value in (b'{"a":"ok"}', b'{"a":"caf\xe9"}'):
        kafka_cluster.log("t").append(value)
    rows = sql(spark, "SELECT a, _value FROM t ORDER BY _offset", **where).collect()
    assert list(map(tuple, rows)) == [("ok", b'{"a":"ok"}'), (None, b'{"a":"caf\xe9"}')]
