"""The public functions. Their modules load on first use, since those import PySpark."""

import os
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from tinybroker.client.session import DEFAULT_TIMEOUT, Session
from tinybroker.spark.inputs.model import ReadOptions
from tinybroker.spark.results import Archived, Audit, Loaded, Progress

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

PathLike = str | os.PathLike[str]

DEFAULT_INTERVAL = 5.0
DEFAULT_BATCH_ROWS = 1_000_000


def load(
    spark: "SparkSession",
    files: PathLike | Iterable[PathLike],
    *,
    topic: str,
    bootstrap_servers: str,
    key: str | None = None,
    timestamp: str | None = None,
    null: str | Iterable[str] = (),
    text: str | Iterable[str] = (),
    format: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    header_line: int | None = None,
    columns: Iterable[str] = (),
    decimal: str | None = None,
    date_order: str | None = None,
    timezone: str = "UTC",
    epoch_unit: str | None = None,
    rejects: PathLike | None = None,
    partitions: int | None = None,
    label: str = "",
    staging: PathLike | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    security: Mapping[str, object] | None = None,
    progress: Progress | None = None,
) -> Loaded:
    """Write CSV, JSON Lines and Parquet files, or archives, to a topic exactly once."""
    from tinybroker.spark import loading

    reading = ReadOptions(
        key=key,
        timestamp=timestamp,
        null=_texts(null),
        text=_texts(text),
        format=format,
        encoding=encoding,
        delimiter=delimiter,
        header_line=header_line,
        columns=_texts(columns),
        decimal=decimal,
        date_order=date_order,
        timezone=timezone,
        epoch_unit=epoch_unit,
    )
    paths = [Path(files)] if isinstance(files, str | os.PathLike) else list(map(Path, files))
    options = loading.LoadOptions(reading, partitions, _path(rejects), label, _path(staging))
    with Session(bootstrap_servers, timeout=timeout, security=security) as session:
        return loading.load(lambda: spark, session, paths, topic, options, progress or _silent)


def archive(
    spark: "SparkSession",
    topic: str,
    directory: PathLike,
    *,
    bootstrap_servers: str,
    schema: str | None = None,
    follow: bool = False,
    interval: float = DEFAULT_INTERVAL,
    batch_rows: int = DEFAULT_BATCH_ROWS,
    skip_expired: bool = False,
    stop: threading.Event | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    security: Mapping[str, object] | None = None,
    progress: Progress | None = None,
) -> Archived:
    """Add a topic's committed records to a directory of Parquet files, exactly once.

    Returns at the topic's end or, with `follow`, when `stop` is set.
    """
    from tinybroker.spark import archiving

    options = archiving.ArchiveOptions(
        schema, follow, interval, batch_rows, skip_expired, stop or threading.Event()
    )
    with Session(bootstrap_servers, timeout=timeout, security=security) as session:
        return archiving.archive(
            lambda: spark, session, topic, Path(directory), options, progress or _silent
        )


def audit(
    spark: "SparkSession",
    topic: str,
    directory: PathLike,
    *,
    bootstrap_servers: str,
    allow_pending: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
    security: Mapping[str, object] | None = None,
    progress: Progress | None = None,
) -> Audit:
    """Compare a topic with its archive by partition, offset and content."""
    from tinybroker.spark import auditing

    with Session(bootstrap_servers, timeout=timeout, security=security) as session:
        return auditing.audit(
            lambda: spark, session, topic, Path(directory), allow_pending, progress or _silent
        )


def sql(
    spark: "SparkSession",
    query: str,
    *,
    bootstrap_servers: str,
    timeout: float = DEFAULT_TIMEOUT,
    security: Mapping[str, object] | None = None,
    progress: Progress | None = None,
) -> "DataFrame":
    """Run a query in which topics, as they are now, are tables."""
    from tinybroker.spark import querying

    with Session(bootstrap_servers, timeout=timeout, security=security) as session:
        return querying.sql(lambda: spark, session, query, progress or _silent)


def _texts(given: str | Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _path(given: PathLike | None) -> Path | None:
    return None if given is None else Path(given)


def _silent(_: str) -> None:
    pass
