"""Where a load's blocks wait, so that the executors can read what only the driver could.

They are a snapshot too: a task that runs again finds the same bytes, whatever became of the file.
"""

import contextlib
import functools
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pyarrow.parquet as pq

from tinybroker.errors import TinybrokerError
from tinybroker.spark.inputs import files
from tinybroker.spark.inputs.files import InputFile
from tinybroker.spark.inputs.model import Block, InputError, ReadOptions
from tinybroker.spark.locations import LocalLocation, Location
from tinybroker.spark.sessions import PARQUET_CONF

if TYPE_CHECKING:
    from pyspark import RDD
    from pyspark.sql import DataFrame, SparkSession

FRAME = "the DataFrame"

_BLOCKS_PER_TASK = 16
_FRAME_BLOCK_ROWS = 20_000
_PART = re.compile(r"part-(\d+)-.*[-.]c(\d+)\b.*\.parquet")
_UNSEEN = "a worker cannot see {}; --staging must name a directory or URL that all can"


class Staged(NamedTuple):
    """A block of the `file`th file."""

    file: int
    first: int
    name: str


class Staging:
    def __init__(self, spark: Callable[[], "SparkSession"], directory: Location) -> None:
        self._spark = spark
        self._directory = directory
        self.files: list[InputFile] = []
        self.staged: list[Staged] = []

    def add_file(
        self, location: Location, options: ReadOptions, note: Callable[[str], None]
    ) -> None:
        with files.blamed_on(str(location)), _local(location) as path:
            self.files.append(files.cut(str(location), path, options, self._keep, note))

    def add_frame(self, frame: "DataFrame") -> None:
        """The executors write it down once, since it may not give the same rows twice."""
        from pyspark.sql import functions as f

        from tinybroker.spark.tables import quoted

        if frame.isStreaming:
            raise InputError("a streaming DataFrame has no end; load its batches with foreachBatch")
        if isinstance(self._directory, LocalLocation):
            probe = self._spark().sparkContext.parallelize([self._directory.path] * 64)
            if not all(probe.map(Path.is_dir).collect()):
                raise TinybrokerError(_UNSEEN.format(self._directory))
        # Parquet has no type for a column that is only null.
        void = {
            name: f.col(quoted(name)).cast("string")
            for name, kind in frame.dtypes
            if kind == "void"
        }
        name = f"frame-{len(self.files)}"
        with _configured(frame.sparkSession):
            writer = frame.withColumns(void).write.option("maxRecordsPerFile", _FRAME_BLOCK_ROWS)
            writer.parquet((self._directory / name).url)
        parts = filter(None, map(_PART.fullmatch, (self._directory / name).children()))
        first = 1
        for part in sorted(parts, key=lambda each: (int(each[1]), int(each[2]))):
            with (self._directory / name / part[0]).open() as file:
                rows = pq.read_metadata(file).num_rows
            if rows:
                self.staged.append(Staged(len(self.files), first, f"{name}/{part[0]}"))
                first += rows
        self.files.append(InputFile(FRAME, "parquet"))

    def blocks(self, wanted: Sequence[Staged]) -> "RDD[tuple[int, Block]]":
        """Each with the number of its file, in any order."""
        spark = self._spark()
        if not wanted:
            return spark.sparkContext.parallelize([], 1)
        if isinstance(self._directory, LocalLocation):
            context = spark.sparkContext
            tasks = max(context.defaultParallelism, len(wanted) // _BLOCKS_PER_TASK)
            names = context.parallelize(wanted, max(1, min(tasks, len(wanted))))
            return names.map(functools.partial(_read, self._directory.path))
        from tinybroker.spark.tables import unglobbed

        by_name = {each.name.rpartition("/")[2]: each for each in wanted}
        reader = spark.read.format("binaryFile").option("recursiveFileLookup", "true")
        rows = reader.load(unglobbed(self._directory)).select("path", "content").rdd
        return rows.flatMap(functools.partial(_received, by_name))

    def _keep(self, block: Block) -> None:
        name = f"block-{len(self.staged)}"
        if isinstance(self._directory, LocalLocation):
            (self._directory.path / name).write_bytes(block.data)  # no need to survive a crash
        else:
            (self._directory / name).write(block.data)
        self.staged.append(Staged(len(self.files), block.first, name))


@contextlib.contextmanager
def staging_in(parent: Location | None, spark: Callable[[], "SparkSession"]) -> Iterator[Staging]:
    if parent is None or isinstance(parent, LocalLocation):
        within = None if parent is None else parent.path
        if within is not None and not within.is_dir():
            raise InputError(f"there is no directory {within} for --staging")
        with tempfile.TemporaryDirectory(prefix="tinybroker-load-", dir=within) as scratch:
            yield Staging(spark, LocalLocation(Path(scratch).resolve()))
        return
    directory = parent / f"tinybroker-load-{uuid.uuid4().hex}"
    try:
        yield Staging(spark, directory)
    finally:
        with contextlib.suppress(OSError):
            directory.delete()


@contextlib.contextmanager
def _local(location: Location) -> Iterator[Path]:
    """Sniffing opens a file several times, so one at a URL is fetched first."""
    if isinstance(location, LocalLocation):
        yield location.path
        return
    with tempfile.TemporaryDirectory(prefix="tinybroker-load-") as scratch:
        with location.open() as source, Path(scratch, "file").open("wb") as copy:
            shutil.copyfileobj(source, copy, 1 << 20)
        yield Path(scratch, "file")


@contextlib.contextmanager
def _configured(spark: "SparkSession") -> Iterator[None]:
    """Parquet's writer takes these only from the session."""
    before = {name: str(spark.conf.get(name)) for name in PARQUET_CONF}
    try:
        for name, value in PARQUET_CONF.items():
            spark.conf.set(name, value)
        yield
    finally:
        for name, value in before.items():
            spark.conf.set(name, value)


def _read(directory: Path, staged: Staged) -> tuple[int, Block]:
    try:
        return staged.file, Block(staged.first, (directory / staged.name).read_bytes())
    except (FileNotFoundError, PermissionError):
        raise TinybrokerError(_UNSEEN.format(directory)) from None


def _received(by_name: dict[str, Staged], row: tuple[str, bytes]) -> Iterator[tuple[int, Block]]:
    if staged := by_name.get(row[0].rpartition("/")[2]):
        yield staged.file, Block(staged.first, bytes(row[1]))
