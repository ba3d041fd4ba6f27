"""Takes checked rows to the lanes that write them: one shuffle, and a task for each lane."""

import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tinybroker.errors import TinybrokerError
from tinybroker.spark.inputs import records
from tinybroker.spark.loading import blocks, producing
from tinybroker.spark.loading.checking import CheckedRows
from tinybroker.spark.loading.history import History, Step
from tinybroker.spark.loading.planning import Work
from tinybroker.spark.loading.producing import Job, Row
from tinybroker.spark.results import Progress

_REPORT_EVERY_S = 2.0

_Piece = tuple[tuple[int, int, int], bytes]  # by lane, step and block


class _FileRoute(NamedTuple):
    """`positions` says, by each block's first place, how many of the step's rows come before."""

    order: int
    step: Step
    positions: Mapping[int, int]


def write(
    job: Job,
    rows: CheckedRows,
    work: Sequence[Work],
    prefix: bytes,
    history: History,
    progress: Progress,
) -> None:
    """`prefix` goes before each value. A key's rows keep their order, since a key has one lane."""
    total, finished, counted = sum(each.step.rows for each in work), 0, 0

    def report() -> None:
        nonlocal finished, counted
        written = 0
        for at in range(finished, len(work)):
            if not (own := history.written(work[at].step.group)):
                break
            if at == finished and own >= work[at].step.rows:
                finished, counted = at + 1, counted + own
            else:
                written += own
        progress(f"{counted + written:,} of {total:,} rows written")

    with reporting(report):
        # Only steps that several calls left unfinished can differ in their lanes.
        for (_, lanes), run in itertools.groupby(work, lambda w: (w.step.writer, w.step.lanes)):
            steps, routes = [], dict[int, list[_FileRoute]]()
            for order, (file, step, _) in enumerate(run):
                measures = rows.by_block(file, step.places)
                starts = itertools.accumulate((each.rows for each in measures.values()), initial=0)
                positions = {
                    first: start
                    for (first, each), start in zip(measures.items(), starts, strict=False)
                    if each.rows
                }
                routes.setdefault(file, []).append(_FileRoute(order, step, positions))
                steps.append((step.writer, step.group))
            pieces = rows.blocks.flatMap(functools.partial(_pieces, routes))
            ordered = pieces.repartitionAndSortWithinPartitions(lanes, _lane)
            ordered.foreachPartition(functools.partial(_write_lanes, job, steps, prefix))


@contextlib.contextmanager
def reporting(report: Callable[[], None]) -> Iterator[None]:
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


# These run on the executors.


def _lane(key: tuple[int, int, int]) -> int:
    return key[0]


def _pieces(
    routes: Mapping[int, Sequence[_FileRoute]], checked: blocks.Checked
) -> Iterator[_Piece]:
    file, first = checked.summary[:2]
    for order, step, positions in routes.get(file, ()):
        if checked.summary.stop and first in positions:
            own = blocks.by_lane(
                checked, step.places, positions[first], step.partitions, step.lanes
            )
            yield from (((lane, order, first), packed) for lane, packed in own)


def _write_lanes(
    job: Job, steps: Sequence[tuple[str, str]], prefix: bytes, pieces: Iterable[_Piece]
) -> None:
    for lane, own in itertools.groupby(pieces, lambda piece: piece[0][0]):
        by_step = itertools.groupby(own, lambda piece: piece[0][1])
        files = ((steps[order][1], _rows(some, prefix)) for order, some in by_step)
        producing.write_lane(job, steps[0][0], lane, files)


def _rows(pieces: Iterable[_Piece], prefix: bytes) -> Iterator[Row]:
    for _, packed in pieces:
        partitions, keys, values, times = records.unpacked(packed).to_pydict().values()
        values = map(prefix.__add__, values) if prefix else values
        yield from zip(partitions, keys, values, times, itertools.repeat(None))
