"""What the public functions return."""

from collections.abc import Callable
from typing import NamedTuple

Progress = Callable[[str], None]


class Loaded(NamedTuple):
    """Counts of rows: written now, left out as an earlier load wrote them, and rejected."""

    written: int
    skipped: int
    rejected: int


class Archived(NamedTuple):
    """Counts of rows: added now, and in the archive."""

    added: int
    total: int


class Finding(NamedTuple):
    """`rows` rows of one `kind` between the offsets `first` and `last`, both included."""

    kind: str
    partition: int
    first: int
    last: int
    rows: int


class Audit(NamedTuple):
    """`archive_only` counts the rows that retention or compaction has taken from the topic."""

    matched: int
    archive_only: int
    faults: dict[str, int]
    findings: list[Finding]

    @property
    def ok(self) -> bool:
        return not self.faults
