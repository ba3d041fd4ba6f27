"""A topic into Parquet, exactly once, with Structured Streaming."""

import threading
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from tinybroker.client import topics
from tinybroker.client.errors import ArgumentError
from tinybroker.client.session import Session
from tinybroker.errors import TinybrokerError
from tinybroker.spark import kafka, tables
from tinybroker.spark.archive_directory import ArchiveDirectory, State
from tinybroker.spark.failures import one_line
from tinybroker.spark.results import Archived, Progress

_STOP_CHECK_S = 0.2
# Spark's defaults are a 96-bit timestamp that other readers take for local time, and, before
# Spark 4, a refusal of old dates.
_PARQUET_CONF = {
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    "spark.sql.parquet.datetimeRebaseModeInWrite": "CORRECTED",
}


class ArchiveOptions(NamedTuple):
    schema: str | None
    follow: bool
    interval: float
    batch_rows: int
    skip_expired: bool
    stop: threading.Event


def archive(
    spark: Callable[[], SparkSession],
    session: Session,
    topic: str,
    path: Path,
    options: ArchiveOptions,
    progress: Progress,
) -> Archived:
    topics.check_range("batch_rows", options.batch_rows, 1)
    described = topics.describe_topic(session, topic)
    directory = ArchiveDirectory(path)
    with one_line(f"archive {topic!r}"), directory.writing():
        if directory.exists:
            state = directory.state()
            directory.check_topic(state, described)
        else:
            state = _new_state(session, described, options.schema)
        if not options.skip_expired:
            _refuse_loss(session, state.widened(len(described.partitions)))
        schema = _schema(spark(), state, options.schema)
        records = (
            spark()
            .readStream.format("kafka")
            .options(**kafka.source_options(session, topic))
            .option("startingOffsets", "earliest")
            .option("maxOffsetsPerTrigger", options.batch_rows)
            .option("failOnDataLoss", not options.skip_expired)
            .load()
        )
        rows = tables.archive_rows(records, schema)
        directory.commit(state)  # only now, so that a bad schema is not kept
        sink = _Sink(session, directory, state, options.skip_expired, progress)
        _run(rows, sink, directory, options)
        return Archived(sink.state.total - state.total, sink.state.total)


def _new_state(session: Session, topic: topics.Topic, schema: str | None) -> State:
    starts = list(topics.offsets(session, topic.name, topics.EARLIEST).values())
    rows = [0] * len(starts)
    return State(uuid.uuid4().hex, topic.name, topic.id.hex(), schema, 0, starts, starts, rows, [])


def _schema(spark: SparkSession, state: State, asked: str | None) -> StructType | None:
    schema = None if state.schema is None else tables.parse_schema(spark, state.schema)
    if asked not in (None, state.schema) and tables.parse_schema(spark, asked or "") != schema:
        begun = "without a schema" if schema is None else f"with the schema {state.schema!r}"
        raise ArgumentError(f"the archive was begun {begun}; another needs a new directory")
    return schema


def _expired(session: Session, state: State) -> list[list[int]]:
    """The offsets that the archive needs next, and the topic no longer has."""
    starts = topics.offsets(session, state.topic, topics.EARLIEST)
    return [[p, at, starts[p]] for p, at in enumerate(state.positions) if at < starts[p]]


def _refuse_loss(session: Session, state: State) -> None:
    for partition, first, end in _expired(session, state):
        raise TinybrokerError(
            f"offsets {first} to {end - 1} of partition {partition} of {state.topic!r} expired "
            "before they were archived; --skip-expired notes that for the audit, and goes on"
        )


class _Sink:
    """Takes each batch from Spark, on a thread of Spark's."""

    def __init__(
        self,
        session: Session,
        directory: ArchiveDirectory,
        state: State,
        skip_expired: bool,
        progress: Progress,
    ) -> None:
        self.state = state
        self.failure: TinybrokerError | None = None
        self.idle = threading.Lock()
        self.closed = False
        self._session = session
        self._directory = directory
        self._skip_expired = skip_expired
        self._progress = progress

    def write(self, rows: DataFrame, batch: int) -> None:
        with self.idle:
            if self.closed:
                raise TinybrokerError("the archiver is stopping")
            try:
                if batch >= self.state.batches:  # else it was ours, and Spark had not noted it
                    self._write(rows, batch)
            except TinybrokerError as error:
                self.failure = error
                raise

    def check_topic(self) -> None:
        described = topics.describe_topic(self._session, self.state.topic)
        self._directory.check_topic(self.state, described)

    def explain(self) -> None:
        """Raise the cause of the query's failure, if we know it better than Spark."""
        if self.failure is not None:
            raise self.failure
        self.check_topic()
        if not self._skip_expired:
            _refuse_loss(self._session, self.state)

    def _write(self, rows: DataFrame, batch: int) -> None:
        directory = self._directory
        ends = directory.batch_ends(batch, self.state.topic)
        state = self.state.widened(len(ends))
        self._check_onwards(state, ends)
        for name, value in _PARQUET_CONF.items():
            rows.sparkSession.conf.set(name, value)  # the query's own copy of the session
        staged = directory.new_staging()
        rows.write.parquet(f"file://{staged}")
        self.check_topic()
        # Spark starts its first batch wherever the topic then does, whatever it is told of loss.
        gone = _expired(self._session, state) if self._skip_expired or batch == 0 else []
        expired = [[p, first, min(end, ends[p])] for p, first, end in gone if first < ends[p]]
        counts = directory.publish(staged, batch)
        self.state = state._replace(
            batches=batch + 1,
            positions=ends,
            rows=[count + counts[p] for p, count in enumerate(state.rows)],
            expired=state.expired + expired,
        )
        directory.commit(self.state)
        self._progress(f"{self.state.total:,} rows of {state.topic!r} are archived")

    def _check_onwards(self, state: State, ends: list[int]) -> None:
        self.check_topic()
        for partition, position in enumerate(state.positions):
            if partition >= len(ends) or ends[partition] < position:
                raise TinybrokerError(
                    f"partition {partition} of {state.topic!r} has lost records that are "
                    f"archived, before offset {position}; archive it into a new directory"
                )


def _run(
    rows: DataFrame, sink: _Sink, directory: ArchiveDirectory, options: ArchiveOptions
) -> None:
    writer = rows.writeStream.foreachBatch(sink.write)
    writer = writer.option("checkpointLocation", f"file://{directory.checkpoint}")
    if options.follow:
        writer = writer.trigger(processingTime=f"{round(options.interval * 1000)} milliseconds")
    else:
        writer = writer.trigger(availableNow=True)
    query = writer.start()
    try:
        while not options.stop.is_set() and not query.awaitTermination(_STOP_CHECK_S):  # type: ignore[arg-type]
            pass
    except Exception:
        sink.explain()
        raise
    finally:
        with sink.idle:  # no batch may publish once the directory is unlocked
            sink.closed = True
        query.stop()
