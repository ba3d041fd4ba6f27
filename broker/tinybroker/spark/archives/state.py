"""What an archive knows about itself."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Era(NamedTuple):
    """A run of batches whose typed columns were made alike. An audit makes them again by it.

    It begins with `batch`, at the offsets `starts`. The columns are those of the DDL `schema`, or
    are `columns`, decoded with the first `schemas` of the archive's schemas.
    """

    batch: int
    starts: list[int]
    schema: str | None = None
    thorough: bool = True
    columns: list[Any] | None = None
    schemas: int = 0


class ArchiveState(NamedTuple):
    """`starts`, `positions` and `rows` have an item for each partition.

    `starts` is where the archive begins, `positions` where it goes on, and `rows` how many it has.
    `expired` holds a partition and the offsets from and before which records were not to be had.
    `schemas` has each of the registry's that was used, so that an audit needs no registry.
    """

    id: str
    topic: str
    topic_id: str
    batches: int
    starts: list[int]
    positions: list[int]
    rows: list[int]
    expired: list[list[int]]
    by_date: bool
    eras: list[Era]
    schemas: dict[str, list[Any]]

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "ArchiveState":
        return cls(**stored)._replace(eras=[Era(**each) for each in stored["eras"]])

    @classmethod
    def from_format_1(cls, stored: dict[str, Any]) -> "ArchiveState":
        era = Era(0, [], stored.pop("schema"), thorough=False)
        return cls(**stored, by_date=False, eras=[era], schemas={})

    def as_json(self) -> dict[str, Any]:
        return self._asdict() | {"eras": [each._asdict() for each in self.eras]}

    @property
    def total(self) -> int:
        return sum(self.rows)

    @property
    def era(self) -> Era:
        return self.eras[-1]

    def unread_before(self, starts: Mapping[int, int]) -> list[list[int]]:
        """What it lacks of a topic that now begins at `starts`, in the form of `expired`."""
        return [[p, at, starts[p]] for p, at in enumerate(self.positions) if at < starts[p]]

    def widened(self, partitions: int) -> "ArchiveState":
        added = [0] * (partitions - len(self.positions))
        return self._replace(
            starts=self.starts + added, positions=self.positions + added, rows=self.rows + added
        )

    def with_era(self, era: Era) -> "ArchiveState":
        """From the next batch on, the columns are made as in `era`."""
        if era[2:] == self.era[2:]:
            return self
        if self.era.batch == self.batches:  # it has no files
            eras, starts = self.eras[:-1], self.era.starts
        else:
            eras, starts = self.eras, self.positions
        return self._replace(eras=[*eras, era._replace(batch=self.batches, starts=starts)])
