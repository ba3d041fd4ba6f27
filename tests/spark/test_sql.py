import pytest

from tinybroker import TinybrokerError
from tinybroker.spark import sql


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
