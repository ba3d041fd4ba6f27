"""The public functions. Their modules load on first use, since those import PySpark."""

import os
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from tinybroker.client.session import DEFAULT_TIMEOUT, ClientSession
from tinybroker.spark.inputs.model import DEFAULT_CENTURY_START, ReadOptions
from tinybroker.spark.locations import locate
from tinybroker.spark.results import Archived, Audit, Loaded, Progress

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

PathLike = str | os.PathLike[str]

DEFAULT_INTERVAL = 5.0
DEFAULT_BATCH_ROWS = 1_000_000


def load(
    spark: "SparkSession",
    files: "PathLike | Iterable[PathLike] | DataFrame",
    *,
    topic: str,
    bootstrap_servers: str,
    key: str | None = None,
    timestamp: str | None = None,
    null: str | Iterable[str] = (),
    null_in: Mapping[str, str | Iterable[str]] | None = None,
    text: str | Iterable[str] = (),
    all_text: bool = False,
    schema: str | None = None,
    sheet: str | None = None,
    format: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    header_line: int | None = None,
    columns: Iterable[str] = (),
    decimal: str | None = None,
    date_order: str | None = None,
    century_start: int = DEFAULT_CENTURY_START,
    timezone: str = "UTC",
    epoch_unit: str | None = None,
    value_schema: PathLike | None = None,
    schema_type: str | None = None,
    reference: str | Iterable[str] = (),
    schema_registry: str | None = None,
    rejects: PathLike | None = None,
    partitions: int | None = None,
    label: str = "",
    staging: PathLike | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    security: Mapping[str, object] | None = None,
    progress: Progress | None = None,
) -> Loaded:
    """Write files, directories, archives or a DataFrame to a topic exactly once."""
    from pyspark.sql import DataFrame

    from tinybroker.spark.loading import job
    from tinybroker.spark.loading.value_schema import SchemaOptions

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
        null_in=[(name, each) for name, own in (null_in or {}).items() for each in _texts(own)],
        schema=schema,
        all_text=all_text,
        century_start=century_start,
        sheet=sheet,
    )
    if isinstance(files, str | os.PathLike):
        files = [files]
    given = files if isinstance(files, DataFrame) else [locate(f, lambda: spark) for f in files]
    typed = SchemaOptions(_name(value_schema), schema_type, _texts(reference), schema_registry)
    options = job.LoadOptions(reading, partitions, _path(rejects), label, _name(staging), typed)
    with ClientSession(bootstrap_servers, timeout=timeout, security=security) as session:
        return job.load(lambda: spark, session, given, topic, options, progress or _silent)


def archive(
    spark: "SparkSession",
    topic: str,
    directory: PathLike,
    *,
    bootstrap_servers: str,
    schema: str | None = None,
    decode: bool = False,
    schema_registry: str | None = None,
    by_date: bool = False,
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
        schema=schema,
        decode=decode,
        schema_registry=schema_registry,
        by_date=by_date,
        follow=follow,
        interval=interval,
        batch_rows=batch_rows,
        skip_expired=skip_expired,
        stop=stop or threading.Event(),
    )
    with ClientSession(bootstrap_servers, timeout=timeout, security=security) as session:
        return archiving.archive(
            lambda: spark,
            session,
            topic,
            locate(directory, lambda: spark),
            options,
            progress or _silent,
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

    with ClientSession(bootstrap_servers, timeout=timeout, security=security) as session:
        return auditing.audit(
            lambda: spark,
            session,
            topic,
            locate(directory, lambda: spark),
            allow_pending,
            progress or _silent,
        )


def sql(
    spark: "SparkSession",
    query: str,
    *,
    bootstrap_servers: str,
    schema_registry: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    security: Mapping[str, object] | None = None,
    progress: Progress | None = None,
) -> "DataFrame":
    """Run a query in which topics, as they are now, are tables."""
    from tinybroker.spark import querying

    with ClientSession(bootstrap_servers, timeout=timeout, security=security) as session:
        return querying.sql(lambda: spark, session, query, schema_registry, progress or _silent)


def _texts(given: str | Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _path(given: PathLike | None) -> Path | None:
    return None if given is None else Path(given)


def _name(given: PathLike | None) -> str | None:
    return None if given is None else os.fspath(given)


def _silent(_: str) -> None:
    pass
