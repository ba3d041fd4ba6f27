"""The commits of an archive, without a JVM, on a store with no lock that renames by copying."""

import contextlib
import io
import json
import random
import threading

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tinybroker import TinybrokerError
from tinybroker.spark.archive_directory import ArchiveDirectory
from tinybroker.spark.archives.commit_log import FencedArchiverError
from tinybroker.spark.archives.state import ArchiveState, Era
from tinybroker.spark.locations import FileStatus, Location

NEW = ArchiveState("id", "t", "00", 0, [0], [0], [0], [], False, [Era(0, [])], {})
ROWS = 6


class Killed(BaseException):
    pass


class Stored(Location):
    """`step` is called before each request, and may let another run in or kill this one."""

    def __init__(self, objects, step=lambda: None, key="a"):
        self._objects, self._step, self._key = objects, step, key

    def __truediv__(self, relative):
        return Stored(self._objects, self._step, f"{self._key}/{relative}")

    @property
    def url(self):
        return f"store://{self._key}"

    def _below(self):
        return [key for key in list(self._objects) if key.startswith(f"{self._key}/")]

    def _status(self):
        if self._key in self._objects:
            return FileStatus(False, len(self._objects[self._key]), 0)
        return FileStatus(True, 0, 0) if self._below() else None

    def stat(self):
        self._step()
        return self._status()

    def children(self):
        self._step()
        names = {key.removeprefix(f"{self._key}/").partition("/")[0] for key in self._below()}
        return {name: (self / name)._status() for name in sorted(names)}

    def open(self):
        self._step()
        if self._key not in self._objects:
            raise FileNotFoundError(self._key)
        return io.BytesIO(self._objects[self._key])

    def write(self, content):
        self._step()
        self._objects[self._key] = content[: len(content) // 2]
        self._step()
        self._objects[self._key] = content

    def move(self, target):
        self._objects[target._key] = self.read()
        self.delete()

    def sync(self):
        pass

    def delete(self):
        for key in (self._key, *self._below()):
            self._step()
            self._objects.pop(key, None)


def parquet(offset):
    pq.write_table(pa.table({"partition": [0], "offset": [offset]}), file := io.BytesIO())
    return file.getvalue()


def archive(root, per_batch):
    """What the archiver does, with a file for each row."""
    directory = ArchiveDirectory(root)
    with directory.writing():
        state = directory.take_over(NEW)
        while (start := state.positions[0]) < ROWS:
            end = min(ROWS, start + per_batch)
            for offset in range(start, end):
                (directory.staging(state.batches) / f"{offset}.parquet").write(parquet(offset))
            staged = directory.staged(state.batches, keep_empty=False)
            rows = [state.total + staged.rows[0]]
            after = state._replace(batches=state.batches + 1, positions=[end], rows=rows)
            directory.commit(after, state, staged.moves)
            directory.drop_staged()
            state = after


def in_view(objects):
    files = [content for key, content in list(objects.items()) if key.startswith("a/batch-")]
    return sorted(pq.ParquetFile(io.BytesIO(each)).read()["offset"][0].as_py() for each in files)


def assert_sound(objects):
    """No row is there twice, and a reader who goes by the state gets just the rows it promises."""
    assert len(set(found := in_view(objects))) == len(found)
    if (directory := ArchiveDirectory(Stored(objects))).exists:
        state = directory.state()
        assert len(directory.files(state)) == state.total == state.positions[0]


def assert_finishes(objects):
    archive(Stored(objects), 4)
    assert in_view(objects) == list(range(ROWS))
    assert ArchiveDirectory(Stored(objects)).state().total == ROWS
    assert not [key for key in objects if "/staging/" in key]


def at_step(number, action, *, and_later=False):
    lock, steps = threading.Lock(), iter(range(10**6))

    def step():
        with lock:
            if (now := next(steps)) == number or (and_later and now > number):
                action()

    return step


def kill():
    raise Killed


def steps_of_a_run():
    steps = []
    archive(Stored({}, lambda: steps.append(1)), 3)
    return len(steps)


def test_a_kill_at_any_request_loses_and_doubles_nothing():
    for number in range(steps_of_a_run()):
        objects = {}
        with pytest.raises(Killed):
            archive(Stored(objects, at_step(number, kill, and_later=True)), 3)
        assert_sound(objects)
        assert_finishes(objects)


def test_an_archiver_that_wakes_up_after_another_took_over_does_no_harm():
    chance, fenced, steps = random.Random(1), 0, steps_of_a_run()
    for number in range(steps):
        objects = {}

        def another(objects=objects):
            dies = at_step(chance.randrange(2 * steps), kill, and_later=True)
            with contextlib.suppress(Killed):
                archive(Stored(objects, dies), 2)

        try:
            archive(Stored(objects, at_step(number, another)), 3)
        except (FencedArchiverError, FileNotFoundError):
            fenced += 1
        assert_sound(objects)
        assert_finishes(objects)
    assert fenced > steps // 2


def test_format_1_goes_on_without_what_it_had_not_committed():
    stored = {"format": 1, "id": "id", "topic": "t", "topic_id": "00", "schema": "n long"}
    stored |= {"batches": 1, "starts": [0], "positions": [1], "rows": [1], "expired": []}
    objects = {
        "a/_tinybroker/archive.json": json.dumps(stored).encode(),
        "a/_tinybroker/staging/ffff/part-0.parquet": b"",
        "a/batch-0000000000-00000.parquet": parquet(0),
        "a/batch-0000000001-00007.parquet": parquet(1),
    }
    assert_finishes(objects)
    assert ArchiveDirectory(Stored(objects)).state().eras == [Era(0, [], "n long", False)]


def test_files_that_are_newer_than_the_state_are_kept_and_refused():
    archive(Stored(objects := {}), 3)
    objects["a/batch-0000000002-00000.parquet"] = parquet(ROWS)
    with pytest.raises(TinybrokerError, match="is newer than the checkpoint"):
        archive(Stored(objects), 3)
    assert len(in_view(objects)) == ROWS + 1
