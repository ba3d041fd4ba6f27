"""A topic into Parquet, exactly once, with Structured Streaming.

The archive's own commits say where each run starts. Spark's checkpoint needs an atomic rename, so
it is local, and lasts for one run.
"""

import functools
import json
import tempfile
import threading
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as f

from tinybroker.client import topics
from tinybroker.client.schema_registry import RegistryClient
from tinybroker.client.session import ClientSession
from tinybroker.errors import ArgumentError, TinybrokerError
from tinybroker.spark import kafka
from tinybroker.spark.archive_directory import ArchiveDirectory
from tinybroker.spark.archives import columns
from tinybroker.spark.archives.state import ArchiveState, Era
from tinybroker.spark.failures import one_line
from tinybroker.spark.locations import LocalLocation, Location
from tinybroker.spark.results import Archived, Progress
from tinybroker.spark.sessions import PARQUET_CONF
from tinybroker.spark.typed.catalog import find_schemas

_STOP_CHECK_S = 0.2
_UTC_DATE = "date_from_unix_date(int(floor(unix_millis(timestamp) / 86400000)))"


class ArchiveOptions(NamedTuple):
    schema: str | None
    decode: bool
    schema_registry: str | None
    by_date: bool
    follow: bool
    interval: float
    batch_rows: int
    skip_expired: bool
    stop: threading.Event


def archive(
    spark: Callable[[], SparkSession],
    session: ClientSession,
    topic: str,
    path: Location,
    options: ArchiveOptions,
    progress: Progress,
) -> Archived:
    topics.check_range("batch_rows", options.batch_rows, 1)
    described = topics.describe_topic(session, topic)
    registry = RegistryClient(session, options.schema_registry)

    def checked(state: ArchiveState) -> ArchiveState:
        directory.check_topic(state, described)
        state = state.widened(len(described.partitions))
        _check_onwards(state, list(topics.offsets(session, topic, committed=False).values()))
        if not options.skip_expired:
            _refuse_loss(session, state)
        if options.by_date and not state.by_date:
            raise ArgumentError(f"{path} was begun without --by-date, which needs a new directory")
        state = columns.as_asked(spark, state, options.schema, options.decode)
        if options.schema_registry is not None and state.era.columns is None:
            raise ArgumentError("--schema-registry has no effect without --decode")
        return state

    with kafka.reading(f"archive {topic!r}", session, [topic]):
        directory = ArchiveDirectory(path)
        with directory.writing() as found, tempfile.TemporaryDirectory() as checkpoint:
            # Checked first too, so that a run which is refused fences no other.
            state = checked(found or _new_state(session, described, options.by_date))
            source = spark().readStream.format("kafka")
            state = checked(directory.take_over(state))
            records = (
                source.options(**kafka.source_options(session, topic))
                .option("startingOffsets", _starting_offsets(session, state, options))
                .option("maxOffsetsPerTrigger", options.batch_rows)
                .option("failOnDataLoss", not options.skip_expired)
                .load()
            )
            sink = _Sink(session, registry, directory, state, Path(checkpoint), options, progress)
            _run(records, sink, options)
            return Archived(sink.state.total - state.total, sink.state.total, sink.errors)


def _new_state(
    session: ClientSession, topic: topics.TopicDescription, by_date: bool
) -> ArchiveState:
    starts = list(topics.offsets(session, topic.name, topics.EARLIEST).values())
    return ArchiveState(
        id=uuid.uuid4().hex,
        topic=topic.name,
        topic_id=topic.id.hex(),
        batches=0,
        starts=starts,
        positions=starts,
        rows=[0] * len(starts),
        expired=[],
        by_date=by_date,
        eras=[Era(0, [])],
        schemas={},
    )


def _starting_offsets(session: ClientSession, state: ArchiveState, options: ArchiveOptions) -> str:
    if state.batches == 0:
        return "earliest"
    offsets = dict(enumerate(state.positions))
    if options.skip_expired:
        offsets |= {partition: end for partition, _, end in _expired(session, state)}
    return json.dumps({state.topic: offsets})


def _expired(session: ClientSession, state: ArchiveState) -> list[list[int]]:
    """The offsets that the archive needs next, and the topic no longer has."""
    return state.unread_before(topics.offsets(session, state.topic, topics.EARLIEST))


def _refuse_loss(session: ClientSession, state: ArchiveState) -> None:
    for partition, first, end in _expired(session, state):
        raise TinybrokerError(
            f"offsets {first} to {end - 1} of partition {partition} of {state.topic!r} expired "
            "before they were archived; --skip-expired notes that for the audit, and goes on"
        )


def _check_onwards(state: ArchiveState, ends: list[int]) -> None:
    for partition, position in enumerate(state.positions):
        if partition >= len(ends) or ends[partition] < position:
            raise TinybrokerError(
                f"partition {partition} of {state.topic!r} has lost records that are "
                f"archived, before offset {position}; archive it into a new directory"
            )


class _Sink:
    """Takes each batch from Spark, on a thread of Spark's."""

    def __init__(
        self,
        session: ClientSession,
        registry: RegistryClient,
        directory: ArchiveDirectory,
        state: ArchiveState,
        checkpoint: Path,
        options: ArchiveOptions,
        progress: Progress,
    ) -> None:
        self.state = state
        self.errors = 0
        self.checkpoint = checkpoint
        self.idle = threading.Lock()
        self.closed = False
        self._failure: TinybrokerError | None = None
        self._session = session
        self._find = functools.partial(find_schemas, registry)
        self._directory = directory
        self._skip_expired = options.skip_expired
        self._progress = progress

    def write(self, records: DataFrame, number: int) -> None:
        with self.idle:
            if self.closed:
                raise TinybrokerError("the archiver is stopping")
            try:
                with one_line(f"archive {self.state.topic!r}"):
                    self._write(records, self._ends(number))
            except TinybrokerError as error:
                self._failure = error
                raise

    def explain(self) -> None:
        """Raise the cause of the query's failure, if we know it better than Spark."""
        self._directory.check_not_fenced()
        self._check_topic()
        if not self._skip_expired:
            _refuse_loss(self._session, self.state)
        if self._failure is not None:
            raise self._failure

    def _check_topic(self) -> None:
        described = topics.describe_topic(self._session, self.state.topic)
        self._directory.check_topic(self.state, described)

    def _ends(self, number: int) -> list[int]:
        """Spark notes where a batch ends before it runs it."""
        last_line = (self.checkpoint / "offsets" / str(number)).read_bytes().splitlines()[-1]
        ends = json.loads(last_line)[self.state.topic]
        return [ends[str(partition)] for partition in range(len(ends))]

    def _write(self, records: DataFrame, ends: list[int]) -> None:
        directory, batch = self._directory, self.state.batches
        state = self.state.widened(len(ends))
        self._check_topic()
        _check_onwards(state, ends)
        if batch and ends == state.positions:
            return
        try:
            state = self._stage(records, state)
            # Even an empty archive tells readers its columns, if they are known.
            staged = directory.staged(batch, keep_empty=batch == 0 and state.era.columns is None)
            self._check_topic()
            # Spark starts its first batch wherever the topic then does, whatever it is told.
            gone = _expired(self._session, state) if self._skip_expired or batch == 0 else []
        except Exception:
            directory.drop_staged()
            raise
        expired = [[p, first, min(end, ends[p])] for p, first, end in gone if first < ends[p]]
        after = state._replace(
            batches=batch + 1,
            positions=ends,
            rows=[count + staged.rows[p] for p, count in enumerate(state.rows)],
            expired=state.expired + expired,
        )
        directory.commit(after, self.state, staged.moves)
        directory.drop_staged()
        self.state = after
        self.errors += staged.errors
        self._progress(f"{after.total:,} rows of {state.topic!r} are archived")

    def _stage(self, records: DataFrame, state: ArchiveState) -> ArchiveState:
        """Returns the state with the columns that the batch has brought."""
        for name, value in PARQUET_CONF.items():
            records.sparkSession.conf.set(name, value)  # the query's own copy of the session
        if state.era.columns is not None:
            records = records.persist()  # so that the rows written are the rows surveyed
        try:
            if state.era.columns is not None:
                state = columns.with_schemas_of(records, state, self._find)
            rows = columns.archive_rows(records, state, state.era)
            if state.by_date:
                rows = rows.withColumn(columns.DATE, f.expr(_UTC_DATE)).repartition(columns.DATE)
                rows = rows.sortWithinPartitions(columns.DATE, "partition", "offset")
            folders = [columns.DATE] if state.by_date else None
            rows.write.parquet(self._directory.staging(state.batches).url, partitionBy=folders)
            return state
        finally:
            records.unpersist()


def _run(records: DataFrame, sink: _Sink, options: ArchiveOptions) -> None:
    writer = records.writeStream.foreachBatch(sink.write)
    writer = writer.option("checkpointLocation", LocalLocation(sink.checkpoint).url)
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
        with sink.idle:  # no batch may commit once the directory is unlocked
            sink.closed = True
        query.stop()
