"""A file or directory: a local path, or a URL of one of Hadoop's file systems.

A local one needs no JVM, so a wrong name is found before Spark starts. Both kinds raise OSError.
"""

import contextlib
import io
import os
import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, Self
from urllib.parse import unquote

from tinybroker.errors import ArgumentError
from tinybroker.ports.os_disk import OsDisk
from tinybroker.spark.failures import cause

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):/(/[^/]*)?(.*)", re.DOTALL)
_READ_BYTES = 1 << 20


class FileStatus(NamedTuple):
    is_dir: bool
    size: int
    modified_ms: int


class Location(ABC):
    """`str` gives it as the user named it."""

    @property
    @abstractmethod
    def url(self) -> str:
        """As Hadoop takes it: absolute, and without percent escapes."""

    @abstractmethod
    def __truediv__(self, relative: str) -> Self: ...

    @abstractmethod
    def stat(self) -> FileStatus | None:
        """None if nothing is there."""

    @abstractmethod
    def children(self) -> dict[str, FileStatus]:
        """By name, in order. Nothing if the directory is not there."""

    @abstractmethod
    def open(self) -> BinaryIO:
        """For reading, with seeks."""

    @abstractmethod
    def write(self, content: bytes) -> None:
        """Durably, with the directories above it. A crash may leave a part of the content."""

    @abstractmethod
    def move(self, target: Self) -> None:
        """A file, durably, to a name that is free. A crash may leave it in both places."""

    @abstractmethod
    def sync(self) -> None:
        """Make durable a file that Spark has written."""

    @abstractmethod
    def delete(self) -> None:
        """With all that is in it, if it is there."""

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    def exists(self) -> bool:
        return self.stat() is not None

    def read(self) -> bytes:
        with self.open() as file:
            return file.read()

    def walk(self, skip: Callable[[str], bool] = lambda _: False) -> dict[str, FileStatus]:
        """The files below a directory, by relative path. `skip` is given each name."""
        found: dict[str, FileStatus] = {}
        for name, status in self.children().items():
            if skip(name):
                continue
            if status.is_dir:
                found |= {f"{name}/{path}": each for path, each in (self / name).walk(skip).items()}
            else:
                found[name] = status
        return found


def locate(
    given: "str | os.PathLike[str] | Location", spark: Callable[[], "SparkSession"]
) -> Location:
    """A name without a scheme is local, whatever Hadoop's default file system is."""
    if isinstance(given, Location):
        return given
    text = os.fspath(given)
    if not (url := _URL.fullmatch(text)):
        return LocalLocation(Path(text))
    scheme, authority, path = url[1].lower(), url[2], url[3]
    if scheme == "file":
        if authority not in (None, "/", "/localhost"):
            raise ArgumentError(f"{text} names a host; a local directory is file:///PATH")
        path = path if authority else f"/{path}"
        # Hadoop writes such a URL without escapes, and `Path.as_uri` with them.
        return LocalLocation(Path(path if os.path.exists(path) else unquote(path)))
    if authority is None and not isinstance(given, str):
        raise ArgumentError(f"give the URL {text} as a str, since a Path drops one of its slashes")
    return HadoopLocation(f"{scheme}:/{authority or ''}{path.rstrip('/')}", spark)


class LocalLocation(Location):
    def __init__(self, path: Path) -> None:
        self.path = path

    def __str__(self) -> str:
        return str(self.path)

    def __truediv__(self, relative: str) -> Self:
        return type(self)(self.path / relative)

    @property
    def url(self) -> str:
        return f"file:///{self.path.absolute().as_posix().removeprefix('/')}"

    def stat(self) -> FileStatus | None:
        try:
            found = self.path.stat()
        except (FileNotFoundError, NotADirectoryError):
            return None
        return FileStatus(self.path.is_dir(), found.st_size, found.st_mtime_ns // 1_000_000)

    def children(self) -> dict[str, FileStatus]:
        try:
            names = sorted(os.listdir(self.path))
        except FileNotFoundError:
            return {}
        return {name: status for name in names if (status := (self / name).stat())}

    def open(self) -> BinaryIO:
        return self.path.open("rb")

    def write(self, content: bytes) -> None:
        _make_directory(self.path.parent)
        self.path.write_bytes(content)
        self.sync()

    def move(self, target: Self) -> None:
        _make_directory(target.path.parent)
        self.path.replace(target.path)
        OsDisk().sync_dir(str(target.path.parent))

    def sync(self) -> None:
        with self.path.open("r+b") as file:
            os.fsync(file.fileno())
        OsDisk().sync_dir(str(self.path.parent))

    def delete(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            if self.path.is_dir():
                shutil.rmtree(self.path)
            else:
                self.path.unlink()


def _make_directory(path: Path) -> None:
    if not path.is_dir():
        _make_directory(path.parent)
        path.mkdir(exist_ok=True)
        OsDisk().sync_dir(str(path.parent))


class HadoopLocation(Location):
    """Reached through the driver's JVM, with the session's settings for Hadoop."""

    def __init__(self, url: str, spark: Callable[[], "SparkSession"], system: Any = None) -> None:
        self._url = url
        self._spark = spark
        self._known_system = system

    def __str__(self) -> str:
        return self._url

    def __truediv__(self, relative: str) -> Self:
        return type(self)(f"{self._url}/{relative}", self._spark, self._system)

    @property
    def url(self) -> str:
        return self._url + "/" * (self._url.count("/") == 2)  # Hadoop wants a path after a bucket

    @cached_property
    def _path(self) -> Any:
        jvm: Any = self._spark()._jvm
        return getattr(jvm, "org.apache.hadoop.fs.Path")(self.url)

    @property
    def _system(self) -> Any:
        if self._known_system is None:
            conf = self._spark()._jsparkSession.sessionState().newHadoopConf()
            with _as_os_error(self):
                self._known_system = self._path.getFileSystem(conf)
        return self._known_system

    def stat(self) -> FileStatus | None:
        with contextlib.suppress(FileNotFoundError), _as_os_error(self):
            return _status(self._system.getFileStatus(self._path))
        return None

    def children(self) -> dict[str, FileStatus]:
        with contextlib.suppress(FileNotFoundError), _as_os_error(self):
            listed = self._system.listStatus(self._path)
            return dict(sorted((each.getPath().getName(), _status(each)) for each in listed))
        return {}

    def open(self) -> BinaryIO:
        with _as_os_error(self):
            size = self._system.getFileStatus(self._path).getLen()
            return io.BufferedReader(_HadoopStream(self, self._system.open(self._path), size))

    def write(self, content: bytes) -> None:
        with _as_os_error(self), contextlib.closing(self._system.create(self._path)) as stream:
            stream.write(content)

    def move(self, target: Self) -> None:
        with _as_os_error(self):
            self._system.mkdirs(target._path.getParent())
            if not self._system.rename(self._path, target._path):
                raise OSError(f"{self} could not be renamed to {target}")

    def sync(self) -> None:
        """Closing a file has done that."""

    def delete(self) -> None:
        with contextlib.suppress(FileNotFoundError), _as_os_error(self):
            self._system.delete(self._path, True)


def _status(status: Any) -> FileStatus:
    return FileStatus(status.isDirectory(), status.getLen(), status.getModificationTime())


class _HadoopStream(io.RawIOBase):
    def __init__(self, location: Location, stream: Any, size: int) -> None:
        self._location, self._stream, self._size = location, stream, size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if (count := min(len(buffer), _READ_BYTES, self._size - self._position)) <= 0:
            return 0
        with _as_os_error(self._location):
            self._stream.seek(self._position)
            content = self._stream.readNBytes(count)
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)

    def close(self) -> None:
        if not self.closed:
            super().close()
            with _as_os_error(self._location):
                self._stream.close()


@contextlib.contextmanager
def _as_os_error(location: Location) -> Iterator[None]:
    from py4j.protocol import Py4JJavaError
    from pyspark.errors import PySparkException

    try:
        yield
    except (Py4JJavaError, PySparkException) as error:
        thrown = getattr(error, "java_exception", None)
        absent = thrown is not None and thrown.getClass().getName().endswith(
            "FileNotFoundException"
        )
        reason = cause(error)
        named = reason if str(location) in reason else f"{location}: {reason}"
        raise (FileNotFoundError if absent else OSError)(named) from error
