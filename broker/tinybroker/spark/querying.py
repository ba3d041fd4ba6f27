"""SQL over topics, with the fields of their JSON values as columns."""

import logging
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as f
from pyspark.sql.types import StructType

from tinybroker.client import topics
from tinybroker.client.errors import ArgumentError
from tinybroker.client.session import Session
from tinybroker.spark import kafka, tables
from tinybroker.spark.failures import one_line
from tinybroker.spark.results import Progress

_NAME_PART = re.compile(r"`((?:[^`]|``)*)`")
_RECORD_COLUMNS = tuple(f"_{name}" for name in tables.RECORD_COLUMNS)
_NAMES_SHOWN = 20


def sql(
    spark: Callable[[], SparkSession], session: Session, query: str, progress: Progress
) -> DataFrame:
    """Spark says which table it lacks, so the query's text is never parsed or changed here."""
    known = [topic.name for topic in topics.list_topics(session) if not topic.internal]
    views: list[str] = []
    with one_line("run the query"), _lacking_tables_unlogged():
        exact = spark().conf.get("spark.sql.caseSensitive") == "true"
        try:
            while True:
                try:
                    return spark().sql(query)
                except AnalysisException as error:
                    lacking = (error.getMessageParameters() or {}).get("relationName")
                    if lacking is None or "TABLE_OR_VIEW_NOT_FOUND" not in str(error):
                        raise
                    topic = _topic_for(lacking, known, exact)
                    if topic in views:
                        raise
                progress(f"finding the columns of {topic!r}")
                _table(spark(), session, topic).createTempView(tables.quoted(topic))
                views.append(topic)
        finally:
            for view in views:  # the result keeps what it needs, and a later query reads afresh
                spark().sql(f"DROP VIEW IF EXISTS {tables.quoted(view)}")


def _topic_for(relation: str, known: Sequence[str], exact: bool) -> str:
    parts = [part.replace("``", "`") for part in _NAME_PART.findall(relation)]
    name = ".".join(parts)
    found = [each for each in known if each == name or (not exact and each.lower() == name.lower())]
    if not found:
        some = ", ".join(map(repr, known[:_NAMES_SHOWN])) or "none"
        raise ArgumentError(f"topic {name!r} does not exist; there are: {some}")
    if len(found) > 1:
        raise ArgumentError(
            f"topics {' and '.join(map(repr, found))} differ only in case; "
            "set spark.sql.caseSensitive=true"
        )
    if len(parts) > 1:
        raise ArgumentError(f"write the topic's name in backticks: {tables.quoted(name)}")
    return found[0]


def _table(spark: SparkSession, session: Session, topic: str) -> DataFrame:
    records = kafka.read_range(spark, session, topic, topics.offsets(session, topic))
    texts = records.select(f.col("value").cast("string")).dropna().rdd.map(operator.itemgetter(0))
    inferred = spark.read.options(**tables.JSON_OPTIONS).json(texts).schema
    schema = StructType([field for field in inferred if field.name != tables.MALFORMED])
    parsed, fields, _ = tables.with_json_fields(records, schema, _RECORD_COLUMNS)
    own = {name: f.col(name) for name in tables.RECORD_COLUMNS}
    own["key"], own["value"] = own["key"].cast("string"), own["value"].cast("string")
    if fields and schema == inferred:  # the columns say it all
        del own["value"]
    return parsed.select(*fields, *(column.alias(f"_{name}") for name, column in own.items()))


@contextmanager
def _lacking_tables_unlogged() -> Iterator[None]:
    """pyspark 4 logs every error as it raises it, with a stack trace, and these are expected."""
    try:
        from pyspark.logger import PySparkLogger
    except ImportError:
        yield
        return

    def is_news(record: logging.LogRecord) -> bool:
        return "TABLE_OR_VIEW_NOT_FOUND" not in str(record.msg)

    logger = PySparkLogger.getLogger("SQLQueryContextLogger")
    logger.addFilter(is_news)
    try:
        yield
    finally:
        logger.removeFilter(is_news)
