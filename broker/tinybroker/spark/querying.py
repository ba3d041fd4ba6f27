"""SQL over topics, with the fields of their values as columns."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession

from tinybroker.client import topics
from tinybroker.client.schema_registry import RegistryClient
from tinybroker.client.session import ClientSession
from tinybroker.errors import ArgumentError, TinybrokerError
from tinybroker.schemas import Schema
from tinybroker.spark import kafka, tables
from tinybroker.spark.failures import one_line
from tinybroker.spark.results import Progress
from tinybroker.spark.typed.catalog import find_schemas
from tinybroker.spark.typed.topic_table import topic_table

_NAME_PART = re.compile(r"`((?:[^`]|``)*)`")
_NAMES_SHOWN = 20


def sql(
    spark: Callable[[], SparkSession],
    session: ClientSession,
    query: str,
    schema_registry: str | None,
    progress: Progress,
) -> DataFrame:
    """Spark says which table it lacks, so the query's text is never parsed or changed here."""
    known = [topic.name for topic in topics.list_topics(session) if not topic.internal]
    registry, named = RegistryClient(session, schema_registry), schema_registry is not None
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
                with kafka.reading("run the query", session, [topic]):
                    table = _table(spark(), session, topic, registry, named, progress)
                table.createTempView(tables.quoted(topic))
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


def _table(
    spark: SparkSession,
    session: ClientSession,
    topic: str,
    registry: RegistryClient,
    named: bool,
    progress: Progress,
) -> DataFrame:
    def find(names: Iterable[str]) -> dict[str, Schema]:
        try:
            return find_schemas(registry, names)
        except TinybrokerError as error:
            if named:
                raise
            # Other brokers have no registry, and bytes may look framed by chance.
            progress(f"records of {topic!r} stay bytes: {error}")
            return {}

    records = kafka.read_range(spark, session, topic, topics.offsets(session, topic))
    return topic_table(records, find, lambda text: progress(f"in {topic!r}, {text}"))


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
