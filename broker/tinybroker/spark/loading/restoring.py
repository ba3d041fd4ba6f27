"""An archive back into a topic. Each of its partitions is a lane, and can only have got longer."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from tinybroker.spark.archive_directory import ArchiveDirectory
from tinybroker.spark.inputs.model import InputError, ReadOptions
from tinybroker.spark.loading import producing
from tinybroker.spark.loading.history import History
from tinybroker.spark.loading.producing import Job, Row
from tinybroker.spark.loading.target import Extent
from tinybroker.spark.loading.writing import reporting
from tinybroker.spark.locations import Location
from tinybroker.spark.results import Progress

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_HEADER_OVERHEAD_BYTES = 10


class CheckedArchive:
    def __init__(
        self, spark: Callable[[], "SparkSession"], location: Location, reading: ReadOptions
    ) -> None:
        from pyspark.sql import functions as f

        from tinybroker.spark import tables

        if reading.key is not None or reading.timestamp is not None:
            raise InputError(f"{location}: an archive has keys and timestamps of its own")
        directory = ArchiveDirectory(location)
        state = directory.state()
        rows = tables.read_parquet(spark(), directory.files(state), tables.RECORD_SCHEMA)
        rows = rows.withColumn("timestamp_ms", f.unix_millis("timestamp"))
        size = f.expr(
            "nvl(length(key), 0) + nvl(length(value), 0) + nvl(aggregate(headers, 0, (n, h) ->"
            f" n + octet_length(h.key) + nvl(length(h.value), 0) + {_HEADER_OVERHEAD_BYTES}), 0)"
        )
        count, keyed, largest, oldest_ms, newest_ms = rows.agg(
            f.count("*"), f.count("key"), f.max(size), f.min("timestamp_ms"), f.max("timestamp_ms")
        ).collect()[0]
        if count != state.total:
            raise InputError(
                f"{location}: it has {count:,} rows, but {state.total:,} were archived"
            )
        if count and oldest_ms <= 0:
            raise InputError(f"{location}: a producer cannot restore the timestamp {oldest_ms}")
        self._name, self._id, self._rows = str(location), state.id, rows
        self.extent = Extent(count, count - keyed, largest or 0, oldest_ms, newest_ms)
        self.partitions = len(state.positions)

    def write(self, job: Job, history: History, progress: Progress) -> int:
        """Returns how many rows were not there yet."""
        total, group = self.extent.rows, history.plain_group(self._id)
        if (before := history.written(group)) >= total:
            progress(f"{self._name} {'was loaded before' if total else 'has no rows'}")
            return 0
        rows = (
            self._rows.repartitionByRange(self.partitions, "partition")
            .sortWithinPartitions("partition", "offset")
            .select("partition", "key", "value", "timestamp_ms", "headers")
        )

        def report() -> None:
            progress(f"{self._name}: {history.written(group):,} of {total:,} rows written")

        with reporting(report):
            rows.foreachPartition(functools.partial(_write_partitions, job, group))
        return total - before


def _write_partitions(job: Job, group: str, rows: Iterable[Any]) -> None:
    for partition, own in itertools.groupby(rows, operator.itemgetter(0)):
        producing.write_lane(job, group, partition, [(group, map(_plain, own))])


def _plain(row: Any) -> Row:
    """A row's bytes are a bytearray before Spark 4.1, and its headers are rows."""
    partition, key, value, timestamp_ms, headers = row
    pairs = [(name, _bytes(data)) for name, data in headers] if headers else None
    return partition, _bytes(key), _bytes(value), timestamp_ms, pairs


def _bytes(data: bytes | None) -> bytes | None:
    return None if data is None else bytes(data)
