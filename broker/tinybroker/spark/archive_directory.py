"""An archive's directory: Parquet files, and in `_tinybroker` its commits and staged batches.

A batch is staged, then committed with the list of its files, and only then moved into view. Moving
is repeated after a crash, so no reader ever sees a row twice or one that is taken back. Nothing in
the directory names its own path, so it can be moved, also to another file system.
"""

import collections
import contextlib
import json
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow.compute as pc
import pyarrow.parquet as pq

from tinybroker.client.topics import TopicDescription
from tinybroker.errors import ArgumentError, TinybrokerError
from tinybroker.ports.os_disk import OsDisk
from tinybroker.spark.archives.commit_log import CommitLog
from tinybroker.spark.archives.state import ArchiveState
from tinybroker.spark.locations import LocalLocation, Location

_FORMAT = 2
_MARKER = b'{"format": 2}\n'
_OWN_FILE = re.compile(r"batch-(\d{10})-\d{5,}\.parquet")
_FILES_AT_ONCE = 8  # each takes several round trips to an object store


class StagedBatch(NamedTuple):
    """`moves` maps paths below the staging directory to paths below the archive's."""

    moves: dict[str, str]
    rows: collections.Counter[int]
    errors: int


class _ArchiveCommit(NamedTuple):
    """Readers go by `before` until all of `moves` are made."""

    state: ArchiveState
    before: ArchiveState
    moves: dict[str, str]
    format: int = _FORMAT


class ArchiveDirectory:
    def __init__(self, path: Path | Location) -> None:
        self.path = LocalLocation(path) if isinstance(path, Path) else path
        self._own = self.path / "_tinybroker"
        self._marker = self._own / "archive.json"  # in format 1, the state itself
        self._staging = self._own / "staging"
        self._log = CommitLog(self._own / "commits", self.path)

    @property
    def exists(self) -> bool:
        return self._marker.exists()

    def state(self) -> ArchiveState:
        """That of the files in view."""
        if not self.exists:
            raise ArgumentError(
                f"{self.path} is not an archive: it has no _tinybroker/archive.json"
            )
        commit = self._newest()
        moving = any((self._staging / path).exists() for path in commit.moves)
        return commit.before if moving else commit.state

    def check_topic(self, state: ArchiveState, topic: TopicDescription) -> None:
        if state.topic != topic.name:
            raise ArgumentError(f"{self.path} holds topic {state.topic!r}, not {topic.name!r}")
        if state.topic_id != topic.id.hex():
            raise TinybrokerError(
                f"topic {topic.name!r} was re-created, or is on another cluster, since "
                f"{self.path} was begun; archive it into a new directory"
            )

    def files(self, state: ArchiveState) -> list[Location]:
        """What any reader of the directory sees, but for batches that `state` does not have."""
        return [each for each in self._visible() if batch_of(each) < state.batches]

    @contextlib.contextmanager
    def writing(self) -> Iterator[ArchiveState | None]:
        """Gives the committed state, if any. Where files have locks, it keeps others out."""
        if (status := self.path.stat()) and not status.is_dir:
            raise ArgumentError(f"{self.path} is a file, and not a directory")
        if not all(map(_hidden, self.path.children())) and not self.exists:
            raise ArgumentError(
                f"{self.path} has files, but no checkpoint (_tinybroker/archive.json); "
                "restore that, or archive into an empty directory"
            )
        with contextlib.ExitStack() as stack:
            if isinstance(self._own, LocalLocation):
                self._own.path.mkdir(parents=True, exist_ok=True)
                try:
                    stack.callback(OsDisk().lock(str(self._own.path / "lock")).close)
                except BlockingIOError:
                    raise TinybrokerError(f"another archiver is writing to {self.path}") from None
            yield self._newest().state if self.exists else None

    def take_over(self, new: ArchiveState) -> ArchiveState:
        """Fence earlier runs, finish or drop what they left, and return the state to go on from."""
        self._log.claim()
        begun = self.exists
        commit = self._newest() if begun else _ArchiveCommit(new, new, {})
        later = [each for each in self._visible() if batch_of(each) >= commit.state.batches]
        self._log.check()
        for each in later:
            # Format 1 moved a batch into view before it committed it.
            if commit.format != 1 or batch_of(each) > commit.state.batches:
                raise TinybrokerError(
                    f"{each} is newer than the checkpoint in {self._own}; restore the right one, "
                    "or archive into a new directory"
                )
        for each in later:
            each.delete()
        self.commit(commit.state, commit.before, commit.moves)
        if not begun or self._marker.read() != _MARKER:
            (self._own / "checkpoint").delete()  # of format 1
            self._marker.write(_MARKER)
        for run in self._staging.children():
            if run < self._log.run or "-" not in run:  # format 1 had no epochs
                (self._staging / run).delete()
        return commit.state

    def staging(self, batch: int) -> Location:
        """Never one that a task of an earlier run may still write to."""
        return self._staging / f"{self._log.run}/{batch}"

    def staged(self, batch: int, *, keep_empty: bool) -> StagedBatch:
        """Name and count the files that Spark has written."""
        staging = self.staging(batch)
        paths = [path for path in staging.walk(_hidden) if path.endswith(".parquet")]
        with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
            counts = list(pool.map(lambda path: _count_rows(staging / path), paths))
        moves: dict[str, str] = {}
        total: collections.Counter[int] = collections.Counter()
        for number, (path, (rows, _)) in enumerate(zip(paths, counts, strict=True)):
            if rows or (keep_empty and number == 0):
                folder, slash, _ = path.rpartition("/")
                name = f"batch-{batch:010}-{number:05}.parquet"
                moves[f"{self._log.run}/{batch}/{path}"] = folder + slash + name
                total += rows
                (staging / path).sync()
        if isinstance(staging, LocalLocation) and moves:  # a commit will lead through these
            for folder_above in (staging.path, *staging.path.parents[:3]):
                OsDisk().sync_dir(str(folder_above))
        return StagedBatch(moves, total, sum(errors for _, errors in counts))

    def commit(self, state: ArchiveState, before: ArchiveState, moves: dict[str, str]) -> None:
        states = {"state": state.as_json(), "before": before.as_json()}
        self._log.append({"format": _FORMAT, **states, "moves": moves})
        with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
            list(pool.map(self._move_into_view, moves, moves.values()))

    def check_not_fenced(self) -> None:
        self._log.check()

    def drop_staged(self) -> None:
        """Only while no commit of this run has moves still to make."""
        (self._staging / self._log.run).delete()

    def _move_into_view(self, path: str, name: str) -> None:
        staged, target = self._staging / path, self.path / name
        if (wanted := staged.stat()) is None:
            return
        if (found := target.stat()) and found.size == wanted.size:  # copied, and not yet deleted
            staged.delete()
            return
        if found:
            target.delete()
        staged.move(target)

    def _visible(self) -> list[Location]:
        return [self.path / path for path in self.path.walk(_hidden)]

    def _newest(self) -> _ArchiveCommit:
        try:
            stored: Any = self._log.newest() or json.loads(self._marker.read())
            if (version := stored.pop("format")) == 1:
                state = ArchiveState.from_format_1(stored)
                return _ArchiveCommit(state, state, {}, version)
            if version != _FORMAT:
                raise TinybrokerError(f"{self.path} was written by a newer tinybroker")
            if not stored:
                raise TinybrokerError(
                    f"the checkpoint is missing or damaged in {self._own / 'commits'}, so records "
                    "would be lost or doubled; restore it, or archive into a new directory"
                )
            state, before = (ArchiveState.from_json(stored[name]) for name in ("state", "before"))
            return _ArchiveCommit(state, before, stored["moves"])
        except TinybrokerError:
            raise
        except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
            raise TinybrokerError(f"the state in {self._own} cannot be read: {error}") from None


def batch_of(file: Location) -> int:
    """-1 for a file that is not the archiver's."""
    match = _OWN_FILE.fullmatch(file.name)
    return int(match[1]) if match else -1


def _hidden(name: str) -> bool:
    return name.startswith(("_", "."))


def _count_rows(file: Location) -> tuple[collections.Counter[int], int]:
    """By partition, and those with an error."""
    counts: collections.Counter[int] = collections.Counter()
    errors = 0
    with file.open() as raw, pq.ParquetFile(raw, pre_buffer=False) as parquet:
        names = [name for name in ("partition", "error") if name in parquet.schema_arrow.names]
        for batch in parquet.iter_batches(columns=names, use_threads=False):
            for each in pc.value_counts(batch["partition"]).to_pylist():
                counts[each["values"]] += each["counts"]
            if "error" in names:
                errors += len(batch) - batch["error"].null_count
    return counts, errors
