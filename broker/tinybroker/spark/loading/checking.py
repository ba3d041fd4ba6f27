"""Has the executors type, encode and check every row of a call, and keeps their results there."""

import collections
import functools
import hashlib
import itertools
import json
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple, TextIO

import cramjam

from tinybroker.spark.inputs import columns, csv_file
from tinybroker.spark.inputs.census import Census
from tinybroker.spark.inputs.csv_file import Counted, CsvTable
from tinybroker.spark.inputs.model import BadRow, Block, InputError, ReadOptions
from tinybroker.spark.loading import blocks
from tinybroker.spark.loading.blocks import Checked, Measure, Rules, Summary
from tinybroker.spark.loading.places import Fingerprint, Places
from tinybroker.spark.loading.staging import Staging
from tinybroker.spark.loading.target import Extent
from tinybroker.spark.results import Progress

Asked = tuple[int, Places]  # a file's number, and some of its places


class CheckedFile(NamedTuple):
    """`records` is a fingerprint of the good rows' records, and `text` of every row as written."""

    name: str
    good: Places
    records: str
    text: str
    extent: Extent
    rejected: int


class CheckedRows:
    """The rows of all files. They stay on the executors' disks until `close`."""

    def __init__(self, staging: Staging, rules: Rules, progress: Progress) -> None:
        from pyspark import StorageLevel

        typed = _typed(staging, rules.options, progress)
        named = [file._replace(table=typed.get(at)) for at, file in enumerate(rules.files)]
        check = functools.partial(blocks.check, rules._replace(files=named))
        self.blocks = staging.blocks(staging.staged).map(check).persist(StorageLevel.DISK_ONLY)
        self._summaries = sorted(
            self.blocks.map(operator.attrgetter("summary")).collect(), key=_order
        )
        if len(self._summaries) != len(staging.staged):
            raise InputError("some of the staged blocks are gone; load again")
        by_file: dict[int, list[Summary]] = collections.defaultdict(list)
        for summary in self._summaries:
            by_file[summary.file].append(summary)
        self.files = [_whole(file.name, by_file[at]) for at, file in enumerate(named)]
        self._measures: dict[Asked, dict[int, Measure]] = {
            (at, file.good): {each.first: each.good for each in by_file[at]}
            for at, file in enumerate(self.files)
        }
        self._digests: dict[int, str] = {}
        for note in dict.fromkeys(each.note for each in self._summaries if each.note):
            progress(note)

    def close(self) -> None:
        self.blocks.unpersist()

    def settle_bad_rows(self, rejects: TextIO | None) -> None:
        """Write them down in order or, with nowhere to, raise the first."""
        for each in self._summaries:
            if each.failure is not None:
                raise InputError(each.failure)
            if rejects is None and (bad := each.first_bad) is not None:
                place = f"{self.files[each.file].name}:{bad.line}"
                raise InputError(f"{place}: {bad.reason} (--rejects FILE collects bad rows)")
        if rejects is not None and any(file.rejected for file in self.files):
            found = self.blocks.flatMap(_bad_rows).repartitionAndSortWithinPartitions(1, _first)
            for (file, _), rows in found.toLocalIterator():
                for row in rows:
                    print(
                        json.dumps({"file": self.files[file].name, **row._asdict()}), file=rejects
                    )

    def prefetch(self, asked: Iterable[Asked]) -> None:
        """Measure all of these in one job."""
        wanted: dict[int, list[Places]] = {}
        for file, places in asked:
            if (file, places) not in self._measures:
                self._measures[file, places] = {}
                if places.bounds:
                    wanted.setdefault(file, []).append(places)
        if wanted:
            found = self.blocks.flatMap(functools.partial(_measures, wanted)).collect()
            for file, first, index, measure in sorted(found):
                self._measures[file, wanted[file][index]][first] = measure

    def by_block(self, file: int, places: Places) -> Mapping[int, Measure]:
        """By each block's first place, in order."""
        self.prefetch([(file, places)])
        return self._measures[file, places]

    def measure(self, file: int, places: Places) -> Measure:
        return functools.reduce(Measure.then, self.by_block(file, places).values(), Measure())

    def digests(self, files: Iterable[int]) -> Mapping[int, str]:
        """The SHA-256 of each file's records, which takes a task for each file."""
        if wanted := frozenset(files) - self._digests.keys():
            pieces = self.blocks.flatMap(functools.partial(_canonical, wanted))
            tasks = min(len(wanted), self.blocks.getNumPartitions())
            ordered = pieces.repartitionAndSortWithinPartitions(tasks, _first)
            self._digests |= dict(ordered.mapPartitions(_digests).collect())
        return self._digests


def _typed(staging: Staging, options: ReadOptions, progress: Progress) -> dict[int, CsvTable]:
    """The columns of each CSV file, by its number."""
    tables = {at: file.table for at, file in enumerate(staging.files) if file.table is not None}
    counted = {
        at: Counted([Census() for _ in each.layout.names], None) for at, each in tables.items()
    }
    if staged := [each for each in staging.staged if each.file in tables]:
        found = staging.blocks(staged).map(functools.partial(_count, tables, options)).collect()
        for file, _, own in sorted(found, key=operator.itemgetter(0, 1)):
            counted[file] = counted[file].then(own)
    given = [columns.CountedFile(tables[at].layout, counted[at].censuses) for at in tables]
    for at, decided in zip(tables, columns.decide(given, options, progress), strict=True):
        tables[at] = tables[at]._replace(columns=decided)

    last = {at: each.last for at, each in counted.items() if each.last and each.last.says_total}
    if last:
        staged = [each for each in staging.staged if each.file in last]
        sums = staging.blocks(staged).map(functools.partial(_sums, tables)).collect()
        for at, row in last.items():
            own_sums = zip(*(each for file, each in sums if file == at), strict=True)
            if csv_file.sums_up(row, tables[at], [sum(each, Decimal()) for each in own_sums]):
                tables[at] = tables[at]._replace(totals_line=row.line)
    return tables


def _whole(name: str, summaries: Sequence[Summary]) -> CheckedFile:
    def joined(part: Callable[[Summary], Fingerprint]) -> str:
        return str(functools.reduce(Fingerprint.then, map(part, summaries), Fingerprint()))

    holes = [hole for each in summaries for hole in each.holes]
    stop = max((each.stop for each in summaries), default=0)
    return CheckedFile(
        name,
        Places.of([(0, stop)]).without(Places.of(holes)),
        joined(lambda each: each.records),
        joined(lambda each: each.text),
        functools.reduce(Extent.merged, (each.extent for each in summaries), Extent()),
        len(holes),
    )


def _order(summary: Summary) -> tuple[int, int]:
    return summary.file, summary.first


def _first(key: tuple[int, int]) -> int:
    return key[0]


# These run on the executors.


def _count(
    tables: Mapping[int, CsvTable], options: ReadOptions, numbered: tuple[int, Block]
) -> tuple[int, int, Counted]:
    file, block = numbered
    return file, block.first, csv_file.count(block, tables[file].layout, options)


def _sums(tables: Mapping[int, CsvTable], numbered: tuple[int, Block]) -> tuple[int, list[Decimal]]:
    file, block = numbered
    return file, csv_file.sums(block, tables[file])


def _bad_rows(checked: Checked) -> Iterator[tuple[tuple[int, int], list[BadRow]]]:
    if checked.summary.holes:
        yield _order(checked.summary), blocks.bad_rows(checked)


def _measures(
    wanted: Mapping[int, Sequence[Places]], checked: Checked
) -> Iterator[tuple[int, int, int, Measure]]:
    for index, places in enumerate(wanted.get(checked.summary.file, ())):
        if checked.summary.stop:
            yield *_order(checked.summary), index, blocks.measure(checked, places)


def _canonical(wanted: frozenset[int], checked: Checked) -> Iterator[tuple[tuple[int, int], bytes]]:
    if checked.summary.file in wanted and checked.summary.stop:
        yield _order(checked.summary), bytes(cramjam.zstd.compress(blocks.canonical(checked), 1))


def _digests(pieces: Iterable[tuple[tuple[int, int], bytes]]) -> Iterator[tuple[int, str]]:
    for file, own in itertools.groupby(pieces, lambda piece: piece[0][0]):
        digest = hashlib.sha256()
        for _, packed in own:
            digest.update(bytes(cramjam.zstd.decompress(packed)))
        yield file, digest.hexdigest()
