"""Files and archives into a topic. Everything is checked before anything is written."""

import contextlib
import functools
import hashlib
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as f

from tinybroker.client import topics
from tinybroker.client.errors import ArgumentError
from tinybroker.client.session import Session
from tinybroker.errors import TinybrokerError
from tinybroker.spark import kafka, staging, tables, target
from tinybroker.spark.archive_directory import ArchiveDirectory
from tinybroker.spark.failures import one_line
from tinybroker.spark.inputs.files import check_options
from tinybroker.spark.inputs.model import InputError, ReadOptions, Source
from tinybroker.spark.producing import Job, Ledger, write_lanes
from tinybroker.spark.results import Loaded, Progress
from tinybroker.spark.staging import Extent

# A rerun must find the lanes of the first run, so a release that changes these needs a new prefix.
_GROUP_PREFIX = "tinybroker-load-"
_ROWS_PER_LANE = 100_000
_MAX_LANES = 64

_REPORT_EVERY_S = 2.0
_HEADER_OVERHEAD_BYTES = 10


class LoadOptions(NamedTuple):
    reading: ReadOptions
    partitions: int | None
    rejects: Path | None
    label: str
    staging: Path | None


class _Part(NamedTuple):
    """`rows` gives the columns position, spread, key, value, timestamp_ms and headers."""

    path: Path
    identity: str
    extent: Extent
    rows: Callable[[], DataFrame]
    rejected: int = 0
    partitions: int | None = None  # of an archive, whose records keep theirs


def load(
    spark: Callable[[], SparkSession],
    session: Session,
    paths: Sequence[Path],
    topic: str,
    options: LoadOptions,
    progress: Progress,
) -> Loaded:
    check_options(options.reading)
    if not paths:
        raise ArgumentError("there is nothing to load")
    limit = target.max_message_bytes(target.settings_of(session, topic))
    with (
        one_line(f"load into {topic!r}"),
        tempfile.TemporaryDirectory(prefix="tinybroker-load-", dir=options.staging) as scratch,
    ):
        with _rejects_file(options.rejects, paths) as rejects:
            parts = [
                _archive_part(spark, path, options.reading)
                if ArchiveDirectory(path).exists
                else _file_part(
                    spark,
                    Source(path, options.reading, functools.partial(_note, progress, path)),
                    Path(scratch, f"{number}.parquet").resolve(),
                    limit - target.BATCH_OVERHEAD_BYTES,
                    rejects,
                )
                for number, path in enumerate(paths)
            ]
        job, topic_id = _prepare(session, topic, parts, options.partitions)
        written = 0
        for part in parts:
            identity = repr((topic, topic_id.hex(), part.identity, options.label)).encode()
            group = _GROUP_PREFIX + hashlib.sha256(identity).hexdigest()[:32]
            written += _write(job._replace(group=group), part, progress)
    rows = sum(part.extent.rows for part in parts)
    return Loaded(written, rows - written, sum(part.rejected for part in parts))


def _note(progress: Progress, path: Path, text: str) -> None:
    progress(f"{path} {text}")


@contextlib.contextmanager
def _rejects_file(path: Path | None, inputs: Sequence[Path]) -> Iterator[TextIO | None]:
    if path is None:
        yield None
        return
    if path.exists() and any(each.exists() and path.samefile(each) for each in inputs):
        raise ArgumentError(f"{path} is being loaded, so it cannot also take the rejects")
    with path.open("w", encoding="utf-8") as file:
        yield file


def _file_part(
    spark: Callable[[], SparkSession],
    source: Source,
    path: Path,
    max_bytes: int,
    rejects: TextIO | None,
) -> _Part:
    source.note("is being checked")
    staged = staging.stage(source, path, max_bytes, rejects)

    def rows() -> DataFrame:
        found = tables.read_parquet(spark(), [path], staging.SCHEMA)
        return found.withColumn("headers", f.lit(None).cast("string"))

    return _Part(source.path, staged.digest, staged.extent, rows, staged.rejected)


def _archive_part(spark: Callable[[], SparkSession], path: Path, reading: ReadOptions) -> _Part:
    if reading.key is not None or reading.timestamp is not None:
        raise InputError(f"{path}: an archive has keys and timestamps of its own")
    directory = ArchiveDirectory(path)
    state = directory.state()
    rows = tables.read_parquet(spark(), directory.files(state), tables.RECORD_SCHEMA).select(
        f.col("offset").alias("position"),
        f.col("partition").alias("spread"),
        "key",
        "value",
        f.unix_millis("timestamp").alias("timestamp_ms"),
        "headers",
    )
    size = f.expr(
        "nvl(length(key), 0) + nvl(length(value), 0) + nvl(aggregate(headers, 0, (n, h) ->"
        f" n + octet_length(h.key) + nvl(length(h.value), 0) + {_HEADER_OVERHEAD_BYTES}), 0)"
    )
    count, keyed, largest, oldest_ms, newest_ms = rows.agg(
        f.count("*"), f.count("key"), f.max(size), f.min("timestamp_ms"), f.max("timestamp_ms")
    ).collect()[0]
    if count != state.total:
        raise InputError(f"{path}: it has {count:,} rows, but {state.total:,} were archived")
    if count and oldest_ms <= 0:
        raise InputError(f"{path}: a producer cannot restore the timestamp {oldest_ms}")
    extent = Extent(count, count - keyed, largest or 0, oldest_ms, newest_ms)
    return _Part(path, state.id, extent, lambda: rows, partitions=len(state.positions))


def _prepare(
    session: Session, topic: str, parts: Sequence[_Part], wanted: int | None
) -> tuple[Job, bytes]:
    extent = functools.reduce(Extent.merged, (part.extent for part in parts))
    needed = max(part.partitions or 0 for part in parts)
    if wanted is not None and wanted < needed:
        raise ArgumentError(f"the archive has {needed} partitions, and does not fit in {wanted}")
    settings = target.prepare(session, topic, extent, wanted or needed or None)
    described = topics.describe_topic(session, topic)
    count = len(described.partitions)
    if count < needed or wanted not in (None, count):
        raise ArgumentError(f"topic {topic!r} has {count} partitions, not {wanted or needed}")
    limit = target.max_message_bytes(settings)
    return Job(kafka.client_config(session), topic, "", count, limit, session.timeout), described.id


def _write(job: Job, part: _Part, progress: Progress) -> int:
    total = part.extent.rows
    # An archive may have grown since its last load. Each partition has then only got longer.
    lanes = part.partitions or min(job.partitions, _MAX_LANES, 1 + total // _ROWS_PER_LANE)
    with contextlib.closing(Ledger(job, settled=False)) as ledger:
        before, partitions = ledger.tally(range(lanes))
        if part.partitions is not None:
            job = job._replace(partitions=0)
        elif partitions is not None:
            job, lanes = job._replace(partitions=partitions), min(lanes, partitions)
        if before >= total:
            progress(f"{part.path} {'was loaded before' if total else 'has no rows'}")
            return 0
        rows = (
            part.rows()
            .withColumn("partition", f.col("spread") % (part.partitions or job.partitions))
            .withColumn("lane", f.col("partition") % lanes)
            .repartitionByRange(lanes, "lane")
            .sortWithinPartitions("lane", "position")
            .select("lane", "partition", "key", "value", "timestamp_ms", "headers")
        )

        def report() -> None:
            progress(f"{part.path}: {ledger.tally(range(lanes)).rows:,} of {total:,} rows written")

        with _reporting(report):
            rows.foreachPartition(functools.partial(write_lanes, job))
    return total - before


@contextlib.contextmanager
def _reporting(report: Callable[[], None]) -> Iterator[None]:
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(_REPORT_EVERY_S):
            with contextlib.suppress(TinybrokerError):  # the tasks report a lasting failure
                report()

    thread = threading.Thread(target=repeat, name="tinybroker-load-progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
