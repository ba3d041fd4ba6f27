"""Compares a topic with its archive by joining the two, since offsets have gaps."""

import collections
import functools
from collections.abc import Callable, Iterator, Mapping

from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as f

from tinybroker.client import configs, topics
from tinybroker.client.session import ClientSession
from tinybroker.spark import kafka, tables
from tinybroker.spark.archive_directory import ArchiveDirectory, batch_of
from tinybroker.spark.archives.columns import archive_rows
from tinybroker.spark.archives.state import ArchiveState
from tinybroker.spark.failures import one_line
from tinybroker.spark.locations import Location
from tinybroker.spark.results import Audit, Finding, Progress

MAX_FINDINGS = 1000

_MATCHED, _ARCHIVE_ONLY = "matched", "archive only"
_ROWS_PER_TASK = 2_000_000
_PLACE = ("partition", "offset")


def audit(
    spark: Callable[[], SparkSession],
    session: ClientSession,
    topic: str,
    path: Location,
    allow_pending: bool,
    progress: Progress,
) -> Audit:
    with one_line(f"audit {topic!r}"):
        directory = ArchiveDirectory(path)
        state = directory.state()
    described = topics.describe_topic(session, topic)
    directory.check_topic(state, described)
    state = state.widened(len(described.partitions))
    compacted = "compact" in configs.effective(session, topic).get("cleanup.policy", "")
    ends = topics.offsets(session, topic)
    if allow_pending:
        ends = {p: min(end, state.positions[p]) for p, end in ends.items()}
    with kafka.reading(f"audit {topic!r}", session, [topic]):
        progress(f"comparing {topic!r} with the {state.total:,} rows of {path}")
        by_era = _digests_by_era(spark(), session, state, directory.files(state), ends)
        digests = functools.reduce(lambda a, b: a.union(b), by_era)
        if not compacted and _same_offsets(session, state, ends) and _all_match(digests, state):
            return Audit(state.total, 0, {}, [])
        # Spark merges no partitions of what is persisted, and on a cluster would run 200 tasks.
        tasks = max(spark().sparkContext.defaultParallelism, state.total // _ROWS_PER_TASK)
        joined = _joined(digests, tasks).persist()
        try:
            joined.count()
            # Asked after the read, so that what expired meanwhile does not count as surplus.
            starts = topics.offsets(session, topic, topics.EARLIEST)
            rows = joined.withColumn("kind", _kind(state, starts, compacted))
            return _report(rows, state, starts)
        finally:
            joined.unpersist()


def _digests_by_era(
    spark: SparkSession,
    session: ClientSession,
    state: ArchiveState,
    files: list[Location],
    ends: Mapping[int, int],
) -> Iterator[DataFrame]:
    """Each record's typed columns are made again as they were when it was archived."""
    for era, following in zip(state.eras, [*state.eras[1:], None], strict=True):
        until, batches = ends, {-1, *range(era.batch, state.batches)}
        if following is not None:
            next_starts = dict(enumerate(following.starts))
            until = {p: min(end, next_starts.get(p, 0)) for p, end in ends.items()}
            batches = set(range(era.batch, following.batch))
        records = kafka.read_range(spark, session, state.topic, until, dict(enumerate(era.starts)))
        wanted = archive_rows(records, state, era)
        paths = [each for each in files if batch_of(each) in batches]
        yield _digests(wanted, tables.read_parquet(spark, paths, wanted.schema))


def _digests(wanted: DataFrame, stored: DataFrame) -> DataFrame:
    content = [f.col(name) for name in tables.RECORD_COLUMNS[2:]]
    if typed := wanted.columns[len(tables.RECORD_COLUMNS) :]:
        content.append(f.to_json(f.struct(*map(tables.quoted, typed)), tables.TO_MICROSECONDS))
    # A hash passes over nulls, so a key could stand in for a value.
    digest = f.xxhash64(*content, *(each.isNull() for each in content))
    nothing = f.lit(None).cast("long")
    of_topic = wanted.select(*_PLACE, digest.alias("wanted"), nothing.alias("stored"))
    return of_topic.union(stored.select(*_PLACE, nothing, digest))


def _same_offsets(session: ClientSession, state: ArchiveState, ends: Mapping[int, int]) -> bool:
    starts = topics.offsets(session, state.topic, topics.EARLIEST)
    archived = dict(enumerate(state.starts)), dict(enumerate(state.positions))
    return not state.expired and (starts, ends) == archived


def _all_match(digests: DataFrame, state: ArchiveState) -> bool:
    """One pass, which shuffles no rows: under XOR, each row and its twin cancel out."""
    placed = f.xxhash64("offset", f.coalesce("wanted", "stored"))
    sums = digests.groupBy("partition").agg(f.count("wanted"), f.count("stored"), f.bit_xor(placed))
    sound = {(partition, rows, rows, 0) for partition, rows in enumerate(state.rows) if rows}
    return set(map(tuple, sums.collect())) == sound


def _joined(digests: DataFrame, tasks: int) -> DataFrame:
    """For each offset: the topic's digest, the archive's, and how many copies that has."""
    return (
        digests.fillna(-1, list(_PLACE))
        .repartition(tasks, *_PLACE)
        .groupBy(*_PLACE)
        .agg(
            f.max("wanted").alias("wanted"),
            f.max("stored").alias("stored"),
            f.count("stored").alias("copies"),
        )
    )


def _kind(state: ArchiveState, starts: Mapping[int, int], compacted: bool) -> Column:
    offset, copies = f.col("offset"), f.col("copies")
    begun = offset >= _by_partition(dict(enumerate(state.starts)))
    passed = offset < _by_partition(dict(enumerate(state.positions)))
    removed = begun & passed & (f.lit(compacted) | (offset < _by_partition(starts)))
    return (
        f.when(copies > 1, "duplicated")
        .when(copies == 0, f.when(passed, "missing").otherwise("pending"))
        .when(f.col("wanted") == f.col("stored"), _MATCHED)
        .when(f.col("wanted").isNotNull(), "different")
        .when(removed, _ARCHIVE_ONLY)
        .otherwise("unexpected")
    )


def _by_partition(offsets: Mapping[int, int]) -> Column:
    """Null for a partition that the topic does not have."""
    listed = ",".join(f"{offsets[partition]}L" for partition in range(len(offsets)))
    return f.expr(f"get(array({listed}), partition)")


def _report(rows: DataFrame, state: ArchiveState, starts: Mapping[int, int]) -> Audit:
    counts: collections.Counter[str] = collections.Counter()
    accounted: collections.Counter[int] = collections.Counter()
    for partition, kind, count in rows.groupBy("partition", "kind").count().collect():
        counts[kind] += count
        if kind not in ("pending", "unexpected"):
            accounted[partition] += count
    matched, archive_only = counts.pop(_MATCHED, 0), counts.pop(_ARCHIVE_ONLY, 0)
    faulty = rows.where(~f.col("kind").isin(_MATCHED, _ARCHIVE_ONLY))
    findings = _ranges(faulty) if counts else []
    for finding in (*_vanished(state, accounted), *_expired(rows, state, starts)):
        findings.append(finding)
        counts[finding.kind] += finding.rows
    findings.sort(key=lambda each: (each.partition, each.first, each.kind))
    return Audit(matched, archive_only, dict(sorted(counts.items())), findings[:MAX_FINDINGS])


def _ranges(rows: DataFrame) -> list[Finding]:
    """Runs of consecutive offsets: along one, the offset less its rank stays the same."""
    rank = f.row_number().over(Window.partitionBy("kind", "partition").orderBy("offset"))
    runs = (
        rows.withColumn("run", f.col("offset") - rank)
        .groupBy("kind", "partition", "run")
        .agg(f.min("offset").alias("first"), f.max("offset"), f.count("*"))
        .drop("run")
        .orderBy("partition", "first")
    )
    return [Finding(*run) for run in runs.limit(MAX_FINDINGS).collect()]


def _vanished(state: ArchiveState, accounted: Mapping[int, int]) -> Iterator[Finding]:
    """Rows that were archived, and are now in neither place. Only their number is known."""
    for partition, written in enumerate(state.rows):
        if (lost := written - accounted[partition]) > 0:
            first, end = state.starts[partition], state.positions[partition]
            yield Finding("missing", partition, first, end - 1, lost)


def _expired(rows: DataFrame, state: ArchiveState, starts: Mapping[int, int]) -> Iterator[Finding]:
    for partition, first, end in state.expired + state.unread_before(starts):
        # Records may have expired just after they were read.
        within = (f.col("partition") == partition) & f.col("offset").between(first, end - 1)
        saved = _ranges(rows.where(within & (f.col("copies") > 0)))
        for gap_end, next_first in [*((run.first, run.last + 1) for run in saved), (end, end)]:
            if first < gap_end:
                yield Finding("expired", partition, first, gap_end - 1, gap_end - first)
            first = next_first
