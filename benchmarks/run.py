"""What a suite is given, and what it gives back."""

import itertools
import math
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

OURS, KAFKA, KFAKE = PEERS = ("tinybroker", "Kafka", "kfake")

TOLERANCE = 0.15  # how much worse than an earlier commit a figure may be

_directories = itertools.count()


class Run(NamedTuple):
    directory: Path
    peers: Sequence[str]
    quick: bool
    against: str | None = None  # an earlier commit, which is also one of the peers
    rows: Sequence[str] = ()  # of `stalls`, by name. Without any, all.
    runs: int = 1  # how many whole runs there are, each on new processes
    number: int = 0  # which of them this is

    def scaled(self, amount: int) -> int:
        return max(1, amount // 20) if self.quick else amount

    def rounds(self, wanted: int) -> int:
        """This run's share of the rounds that a figure should have."""
        return math.ceil(self.scaled(wanted) / self.runs)

    def new_directory(self) -> Path:
        return self.directory / str(next(_directories))


class Target(NamedTuple):
    """Our figure against `amount`, or against `amount` times the figure in `column`."""

    at_least: bool
    amount: float
    column: str | None = None
    subject: str | None = None  # the column that it is for, if not the row's
    or_column: str | None = None  # it is enough to equal this one, too

    def met(self, ours: float, figures: Mapping[str, float]) -> bool | None:
        if self.column is not None and self.column not in figures:
            return None
        if self.or_column in figures and Target(self.at_least, 1, self.or_column).met(
            ours, figures
        ):
            return True
        bound = self.amount * (1 if self.column is None else figures[self.column])
        return ours >= bound if self.at_least else ours <= bound

    def __str__(self) -> str:
        factor = "" if self.amount == 1 else f"{self.amount:g} x "
        bound = f"{self.amount:,g}" if self.column is None else f"{factor}{self.column}"
        other = f" or {self.or_column}" if self.or_column else ""
        return f"{'at least' if self.at_least else 'at most'} {bound}{other}"


def at_least(amount: float, column: str | None = None) -> Target:
    return Target(True, amount, column)


def at_most(amount: float, column: str | None = None) -> Target:
    return Target(False, amount, column)


def no_worse_than(column: str, *, is_rate: bool) -> Target:
    return at_least(1 - TOLERANCE, column) if is_rate else at_most(1 + TOLERANCE, column)


class Row(NamedTuple):
    """One measure in each column. The targets are for the column `subject`.

    More is better for a rate, and less for anything else. Where a figure sums up several rounds,
    `rounds` has that of each. Where it is the median of whole runs, `ranges` has their extremes.
    """

    measure: str
    figures: Mapping[str, float]
    targets: Sequence[Target] = ()
    subject: str = OURS
    is_rate: bool = False
    rounds: Mapping[str, Sequence[float]] | None = None
    ranges: Mapping[str, tuple[float, float]] | None = None


def median_of_runs(runs: Sequence[Sequence[Row]]) -> list[Row]:
    """One table from those of several whole runs of a suite."""
    if len(runs) == 1:
        return list(runs[0])
    merged = []
    for rows in zip(*runs, strict=True):
        if len({row.measure for row in rows}) > 1:
            raise ValueError(f"the runs differ in their rows, at {rows[0].measure!r}")
        taken = {column: [row.figures[column] for row in rows] for column in rows[0].figures}
        figures = {column: statistics.median(each) for column, each in taken.items()}
        ranges = {column: (min(each), max(each)) for column, each in taken.items()}
        merged.append(rows[0]._replace(figures=figures, rounds=taken, ranges=ranges))
    return merged
