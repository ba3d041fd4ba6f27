"""What the pytest plugin needs for Spark."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote, urlparse

from tinybroker.client import topics
from tinybroker.client.session import ClientSession, UnknownTopicError
from tinybroker.spark.failures import cause
from tinybroker.spark.jars import Package, load_packages
from tinybroker.spark.sessions import check_installation, join_session, start_session

if TYPE_CHECKING:
    from pyspark.sql import SparkSession
    from pyspark.sql.streaming.query import StreamingQuery

_PACKAGES = (Package.KAFKA, Package.AVRO)
_FOR_SMALL_DATA = {
    "spark.sql.shuffle.partitions": "2",
    "spark.default.parallelism": "2",
    "spark.locality.wait": "0",
    "spark.log.level": "ERROR",
    "spark.sql.streaming.checkpoint.fileChecksum.enabled": "false",
    "spark.sql.streaming.stopTimeout": "30s",
    # The optimising compiler costs a short run more than it gives back.
    "spark.driver.extraJavaOptions": (
        "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m -XX:+UseSerialGC"
    ),
}


class Trouble(NamedTuple):
    """`fatal` if the query will write nothing more. `text` is one line."""

    fatal: bool
    text: str


class SharedSpark:
    """The session that all tests of a run share. It stops only a Spark that it has started.

    A process has one JVM and one SparkContext, which a project's own tests may start and stop.
    """

    def __init__(self) -> None:
        self._spark: SparkSession | None = None
        self._started_here = False

    def session(self) -> "SparkSession":
        check_installation()
        from pyspark import SparkContext

        if self._spark is None or self._spark.sparkContext._jsc is None:  # or it was stopped
            had_jvm = SparkContext._jvm is not None
            self._started_here = SparkContext._active_spark_context is None
            spark = small_session() if self._started_here else join_session(_small_data_conf())
            if had_jvm:
                load_packages(spark, _PACKAGES)
            self._spark = spark
        return self._spark

    def close(self) -> None:
        if self._started_here and self._spark and self._spark.sparkContext._jsc is not None:
            self._spark.stop()


def small_session() -> "SparkSession":
    check_installation()
    return start_session("local[2]", _small_data_conf(), _PACKAGES)


def _small_data_conf() -> dict[str, str]:
    from pyspark import __version__

    # Spark's default manager starts a process for each file of a checkpoint that it renames.
    moved = tuple(map(int, __version__.split(".")[:2])) >= (4, 1)
    package = f"org.apache.spark.sql.execution.streaming{'.checkpointing' if moved else ''}"
    manager = f"{package}.FileSystemBasedCheckpointFileManager"
    return {**_FOR_SMALL_DATA, "spark.sql.streaming.checkpointFileManagerClass": manager}


@contextlib.contextmanager
def one_test(spark: "SparkSession", directory: Path) -> Iterator["SparkSession"]:
    """Queries get checkpoints of their own in `directory`, and do not outlive the block."""
    spark.conf.set("spark.sql.streaming.checkpointLocation", str(directory))
    try:
        yield spark
    finally:
        for query in spark.streams.active:
            query.stop()
        spark.streams.resetTerminated()


def query_trouble(query: "StreamingQuery", session: ClientSession) -> Trouble | None:
    active = query.isActive  # asked first: a query has its exception by the time it is not
    if (failure := query.exception()) is not None:
        return Trouble(True, f"the query died: {cause(failure)}")
    skipped = _skipped(query, session)
    if not active:
        return Trouble(True, "; ".join(["the query has ended", *skipped]))
    return Trouble(False, "; ".join(skipped)) if skipped else None


def _skipped(query: "StreamingQuery", session: ClientSession) -> list[str]:
    """Only the checkpoint says where a Kafka source began: progress reports leave that out."""
    root = str(query._jsq.streamingQuery().resolvedCheckpointRoot())
    sentences = []
    for first in sorted(Path(unquote(urlparse(root).path)).glob("sources/*/0")):
        for topic, began in _kafka_offsets(first).items():
            with contextlib.suppress(UnknownTopicError):
                starts = topics.offsets(session, topic, topics.EARLIEST)
                count = sum(max(0, began.get(str(p), 0) - at) for p, at in starts.items())
                if count:
                    sentences.append(
                        f"the query began {count} offsets into {topic!r} and skipped what was "
                        "sent before, as startingOffsets=latest (the default) does; "
                        'set .option("startingOffsets", "earliest")'
                    )
    return sentences


def _kafka_offsets(path: Path) -> dict[str, dict[str, int]]:
    """Nothing for the file of another kind of source."""
    with contextlib.suppress(OSError, ValueError):
        found = json.loads(path.read_bytes().rpartition(b"\n")[2])
        if isinstance(found, dict) and all(isinstance(each, dict) for each in found.values()):
            return found
    return {}
