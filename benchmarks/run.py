"""What a suite is given, and what it gives back."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

OURS, KAFKA, KFAKE = PEERS = ("tinybroker", "Kafka", "kfake")

_directories = itertools.count()


class Run(NamedTuple):
    directory: Path
    peers: Sequence[str]
    quick: bool

    def scaled(self, amount: int) -> int:
        return max(1, amount // 20) if self.quick else amount

    def new_directory(self) -> Path:
        return self.directory / str(next(_directories))


class Target(NamedTuple):
    """Our figure against `amount`, or against `amount` times the figure in `column`."""

    at_least: bool
    amount: float
    column: str | None = None

    def met(self, ours: float, figures: Mapping[str, float]) -> bool | None:
        if self.column is not None and self.column not in figures:
            return None
        bound = self.amount * (1 if self.column is None else figures[self.column])
        return ours >= bound if self.at_least else ours <= bound

    def __str__(self) -> str:
        factor = "" if self.amount == 1 else f"{self.amount:g} x "
        bound = f"{self.amount:,g}" if self.column is None else f"{factor}{self.column}"
        return f"{'at least' if self.at_least else 'at most'} {bound}"


def at_least(amount: float, column: str | None = None) -> Target:
    return Target(True, amount, column)


def at_most(amount: float, column: str | None = None) -> Target:
    return Target(False, amount, column)


class Row(NamedTuple):
    """One measure in each column. The targets are for the column `subject`."""

    measure: str
    figures: Mapping[str, float]
    targets: Sequence[Target] = ()
    subject: str = OURS
