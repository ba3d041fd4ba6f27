"""An archive on disk: Parquet files, and beside them the state and Spark's checkpoint.

Replacing the state file commits a batch. Files of later batches are left-overs of a crash, and go.
Nothing in the directory names its own path, so it can be moved.
"""

import collections
import contextlib
import fcntl
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pyarrow.compute as pc
import pyarrow.parquet as pq

from tinybroker.client.errors import ArgumentError
from tinybroker.client.topics import Topic
from tinybroker.errors import TinybrokerError

_FORMAT = 1
_OWN_FILE = re.compile(r"batch-(\d{10})-\d{5}\.parquet")


class State(NamedTuple):
    """The lists have an item for each partition.

    `starts` is where the archive begins, `positions` where it goes on, and `rows` how many it has.
    `expired` holds a partition and the offsets from and before which records were not to be had.
    """

    id: str
    topic: str
    topic_id: str
    schema: str | None
    batches: int
    starts: list[int]
    positions: list[int]
    rows: list[int]
    expired: list[list[int]]

    @property
    def total(self) -> int:
        return sum(self.rows)

    def widened(self, partitions: int) -> "State":
        added = [0] * (partitions - len(self.positions))
        return self._replace(
            starts=self.starts + added, positions=self.positions + added, rows=self.rows + added
        )


class ArchiveDirectory:
    def __init__(self, path: Path) -> None:
        if re.match(r"\w{2,}:/", str(path)):
            raise ArgumentError(f"{path} is a URL; an archive needs a local or mounted directory")
        self.path = path
        self._own = path.absolute() / "_tinybroker"
        self.checkpoint = self._own / "checkpoint"
        self._state_path = self._own / "archive.json"
        self._staging = self._own / "staging"

    @property
    def exists(self) -> bool:
        return self._state_path.exists()

    def state(self) -> State:
        if not self.exists:
            raise ArgumentError(
                f"{self.path} is not an archive: it has no _tinybroker/archive.json"
            )
        try:
            fields = json.loads(self._state_path.read_bytes())
            if fields.pop("format") != _FORMAT:
                raise TinybrokerError(f"{self.path} was written by a newer tinybroker")
            return State(**fields)
        except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
            raise TinybrokerError(f"{self._state_path} cannot be read: {error}") from None

    def check_topic(self, state: State, topic: Topic) -> None:
        if state.topic != topic.name:
            raise ArgumentError(f"{self.path} holds topic {state.topic!r}, not {topic.name!r}")
        if state.topic_id != topic.id.hex():
            raise TinybrokerError(
                f"topic {topic.name!r} was re-created, or is on another cluster, since "
                f"{self.path} was begun; archive it into a new directory"
            )

    def files(self, state: State) -> list[Path]:
        """What any reader of the directory sees, but for batches that `state` does not have."""
        return [each for each in self._visible() if _batch_of(each) < state.batches]

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Keep other archivers out, and leave only committed files behind."""
        if not self.exists and self.path.exists() and self._visible():
            raise ArgumentError(
                f"{self.path} has files, but no checkpoint (_tinybroker/archive.json); "
                "restore that, or archive into an empty directory"
            )
        self._own.mkdir(parents=True, exist_ok=True)
        with (self._own / "lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise TinybrokerError(f"another archiver is writing to {self.path}") from None
            if self.exists:
                self._check_checkpoint(self.state())
            self._sweep()
            try:
                yield
            finally:
                self._sweep()

    def new_staging(self) -> Path:
        """Never one that a task of a killed run may still write to."""
        return self._staging / uuid.uuid4().hex

    def batch_ends(self, batch: int, topic: str) -> list[int]:
        """Spark notes where a batch ends before it runs it."""
        last_line = (self.checkpoint / "offsets" / str(batch)).read_text().splitlines()[-1]
        ends = json.loads(last_line)[topic]
        return [ends[str(partition)] for partition in range(len(ends))]

    def publish(self, staged: Path, batch: int) -> collections.Counter[int]:
        """Move a batch's files into view, and count their rows by partition."""
        counts: collections.Counter[int] = collections.Counter()
        for number, path in enumerate(sorted(staged.glob("part-*.parquet"))):
            own = _count_rows(path)
            if own or batch == number == 0:  # even an empty archive tells readers its columns
                _sync(path)
                path.replace(self.path / f"batch-{batch:010}-{number:05}.parquet")
                counts += own
        _sync(self.path)
        shutil.rmtree(staged)
        return counts

    def commit(self, state: State) -> None:
        draft = self._state_path.with_suffix(".new")
        draft.write_text(json.dumps({"format": _FORMAT, **state._asdict()}) + "\n")
        _sync(draft)
        draft.replace(self._state_path)
        _sync(self._own)

    def _visible(self) -> list[Path]:
        return sorted(each for each in self.path.iterdir() if not each.name.startswith(("_", ".")))

    def _sweep(self) -> None:
        shutil.rmtree(self._staging, ignore_errors=True)
        batches = self.state().batches if self.exists else 0
        for each in self._visible():
            if _batch_of(each) >= batches:
                each.unlink()

    def _check_checkpoint(self, state: State) -> None:
        """Spark must run the next batch, or the last one again."""
        planned, finished = (_last_batch(self.checkpoint / log) for log in ("offsets", "commits"))
        last = state.batches - 1
        if planned < last or (planned >= 0 and not (self.checkpoint / "metadata").exists()):
            problem = "is missing or incomplete"
        elif finished > last or planned > state.batches:
            problem = "is ahead of the archive"
        else:
            return
        raise TinybrokerError(
            f"the checkpoint {self.checkpoint} {problem}, so records would be lost or doubled; "
            "restore it, or archive into a new directory"
        )


def _last_batch(log: Path) -> int:
    return max((int(each.name) for each in log.glob("*") if each.name.isdecimal()), default=-1)


def _batch_of(path: Path) -> int:
    match = _OWN_FILE.fullmatch(path.name)
    return int(match[1]) if match else -1


def _count_rows(path: Path) -> collections.Counter[int]:
    counts: collections.Counter[int] = collections.Counter()
    with path.open("rb") as raw, pq.ParquetFile(raw) as file:
        for batch in file.iter_batches(columns=["partition"]):
            for each in pc.value_counts(batch.column(0)).to_pylist():
                counts[each["values"]] += each["counts"]
    return counts


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
