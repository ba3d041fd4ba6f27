"""What the public functions return."""

from collections.abc import Callable
from typing import NamedTuple, Self

Progress = Callable[[str], None]


class Loaded(NamedTuple):
    """Counts of rows: written now, left out as an earlier load wrote them, and rejected."""

    written: int
    skipped: int
    rejected: int


class _ArchivedRows(NamedTuple):
    added: int
    total: int


class Archived(_ArchivedRows):
    """Counts of rows: added now, in the archive, and added now with an `error`.

    As a tuple it is the first two, which callers unpack.
    """

    errors: int = 0

    def __new__(cls, added: int, total: int, errors: int = 0) -> Self:
        self = super().__new__(cls, added, total)
        self.errors = errors
        return self

    def __repr__(self) -> str:
        return f"Archived(added={self.added}, total={self.total}, errors={self.errors})"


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
