"""The few methods of Spark's RDDs that `load` calls, on lists, so that most tests need no JVM.

Functions and their results are pickled, as Spark would, and partitions come in reverse order,
since nothing may depend on that.
"""

import json
import pickle
from typing import NamedTuple

from tinybroker.spark.inputs import files, records
from tinybroker.spark.inputs.model import BadRow, ReadOptions
from tinybroker.spark.loading import blocks, job
from tinybroker.spark.loading.checking import CheckedRows
from tinybroker.spark.loading.staging import staging_in
from tinybroker.spark.locations import LocalLocation


class InlineSpark:
    defaultParallelism = 2

    @property
    def sparkContext(self):
        return self

    def parallelize(self, items, count):
        return _Rdd([list(items)[at::count] for at in reversed(range(count))])


class _Rdd:
    def __init__(self, partitions):
        self._partitions = partitions

    def mapPartitions(self, function):
        return _Rdd([_sent(list(_sent(function)(iter(each)))) for each in self._partitions])

    def flatMap(self, function):
        function = _sent(function)
        return _Rdd([_sent([y for x in each for y in function(x)]) for each in self._partitions])

    def map(self, function):
        return _Rdd([_sent(list(map(_sent(function), each))) for each in self._partitions])

    def foreachPartition(self, function):
        for each in self._partitions:
            _sent(function)(iter(each))

    def repartitionAndSortWithinPartitions(self, count, place):
        pairs = sorted(self.collect(), key=lambda pair: pair[0])
        return _Rdd([[p for p in pairs if place(p[0]) % count == at] for at in range(count)])

    def collect(self):
        return [item for each in self._partitions for item in each]

    toLocalIterator = collect

    def getNumPartitions(self):
        return len(self._partitions)

    def persist(self, _):
        return self

    def unpersist(self):
        pass


def _sent(value):
    return pickle.loads(pickle.dumps(value))


class InputRecord(NamedTuple):
    line: int
    key: bytes | None
    value: bytes
    timestamp_ms: int | None


def read_files(*paths, notes=None, **options):
    """The records and bad rows that `load` finds, in order. It adds what it says to `notes`."""
    reading, say = ReadOptions(**options), ([] if notes is None else notes).append
    files.check_options(reading)
    with staging_in(None, InlineSpark) as staging:
        given = list(map(LocalLocation, paths))
        job.stage(InlineSpark, given, staging, job.LoadOptions(reading), say)
        files.check_columns(staging.files, reading)
        checked = CheckedRows(staging, blocks.Rules(staging.files, reading, 1 << 20, None), say)
    found = []
    for block in sorted(checked.blocks.collect(), key=lambda each: each.summary[:2]):
        if block.summary.failure:
            checked.settle_bad_rows(None)
        bad = iter(blocks.bad_rows(block))
        for row in records.unpacked(block.packed).to_pylist():
            found.append(
                next(bad) if row["reason"] else InputRecord(*map(row.get, InputRecord._fields))
            )
    return found


def objects(entries):
    assert not [each for each in entries if isinstance(each, BadRow)]
    return [json.loads(each.value) for each in entries]
