"""The file of a snapshot.

    tinybroker snapshot 3\\n     the format version
    batches                     of one partition after another, in Kafka's format
    contents                    `Contents`, as JSON
    trailer                     the position of the contents, a CRC-32C of all before it, `_END`

The trailer is written last, so a file without it is half-written.
"""

import contextlib
import json
import os
import re
import stat
import struct
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple

from tinybroker.errors import ArgumentError
from tinybroker_protocol.codec import Buffer
from tinybroker_protocol.records import EXTENT, LOG_OVERHEAD, crc32c

FORMAT_VERSION = 3
MAX_CONTENTS_BYTES = 64 << 20

StrPath = str | os.PathLike[str]

_MAX_PATH_LENGTH = 16_000  # no system takes much more, and Windows raises no `OSError` for it
_TITLE = b"tinybroker snapshot "
_POSITION = struct.Struct(">Q")
_CRC = struct.Struct(">I")
_END = b"\nend\n"
_TRAILER_BYTES = _POSITION.size + _CRC.size + len(_END)
_CHUNK_BYTES = 1 << 20


class SavedPartition(NamedTuple):
    """A log's offsets, and where its batches lie in the file."""

    start_offset: int
    end_offset: int
    position: int
    size: int


class SavedTopic(NamedTuple):
    """`config` holds its own settings, and `defaults` some that it took from its broker."""

    name: str
    replication_factor: int | None  # None stands for the default of the cluster that gets it
    config: dict[str, str]
    defaults: dict[str, str]
    partitions: list[SavedPartition]


class SavedOffset(NamedTuple):
    group: str
    topic: str
    partition: int
    offset: int
    metadata: str


class SavedStart(NamedTuple):
    topic: str
    partition: int
    offset: int


class SavedShareGroup(NamedTuple):
    id: str
    config: dict[str, str]
    starts: list[SavedStart]


class SavedRecord(NamedTuple):
    """A record of a coordinator's topic, in base64."""

    key: str
    value: str


class Contents(NamedTuple):
    """All that a snapshot holds besides batches."""

    saved_ms: int
    topics: list[SavedTopic]
    offsets: list[SavedOffset]
    schemas: Sequence[SavedRecord] = ()  # since version 2
    share_groups: Sequence[SavedShareGroup] = ()  # since version 3

    def encode(self) -> bytes:
        return json.dumps(_named(self), separators=(",", ":")).encode()

    @classmethod
    def decode(cls, encoded: bytes) -> "Contents":
        contents = cls(**json.loads(encoded))
        topics = [SavedTopic(**each) for each in _objects(contents.topics)]
        shared = [SavedShareGroup(**each) for each in _objects(contents.share_groups)]
        return contents._replace(
            topics=[
                topic._replace(partitions=[SavedPartition(**p) for p in _objects(topic.partitions)])
                for topic in topics
            ],
            offsets=[SavedOffset(**each) for each in _objects(contents.offsets)],
            schemas=[SavedRecord(**each) for each in _objects(contents.schemas)],
            share_groups=[
                group._replace(starts=[SavedStart(**each) for each in _objects(group.starts)])
                for group in shared
            ],
        )


class VerifiedSnapshot(NamedTuple):
    """A file that was found whole. Its checksum tells it from one that took its place since."""

    path: str
    checksum: int
    size: int
    contents: Contents


class SnapshotWriter:
    """Appends to a new snapshot's file."""

    def __init__(self, file: BinaryIO) -> None:
        self.position = 0
        self._file = file
        self._checksum = 0
        self.write(b"%b%d\n" % (_TITLE, FORMAT_VERSION))

    def write(self, data: Buffer) -> None:
        self._file.write(data)
        self._checksum = crc32c(data, self._checksum)
        self.position += len(data)

    def finish(self, contents: Contents) -> None:
        encoded = contents.encode()
        if len(encoded) > MAX_CONTENTS_BYTES:
            raise ArgumentError(
                f"a snapshot holds {MAX_CONTENTS_BYTES >> 20} MiB of settings, schemas and "
                f"offsets, and these take {len(encoded) >> 20} MiB: name the topics to save"
            )
        self.write(encoded + _POSITION.pack(self.position))
        self.write(_CRC.pack(self._checksum) + _END)


def absolute(path: StrPath) -> str:
    text = os.fspath(path) if isinstance(path, str | os.PathLike) else None
    with contextlib.suppress(UnicodeEncodeError):
        if isinstance(text, str) and text and b"\0" not in os.fsencode(text):
            if len(text) > _MAX_PATH_LENGTH:
                raise ArgumentError(f"the snapshot's path is too long: {text[:200]!r}...")
            return os.path.abspath(text)
    raise ArgumentError(f"a snapshot is given as the path of a file, not as {path!r}")


@contextlib.contextmanager
def writing(path: str) -> Iterator[SnapshotWriter]:
    """What is at `path` stays until the block has ended well, and the new file is on the disk."""
    target = os.path.realpath(path)
    if os.path.exists(target) and not os.path.isfile(target):
        raise ArgumentError(f"cannot write the snapshot {path!r}: it exists, and is not a file")
    folder = os.path.dirname(target)
    partial = os.path.join(folder, f".snapshot-{os.urandom(6).hex()}.tmp")
    try:
        os.makedirs(folder, exist_ok=True)
        with open(partial, "xb") as file:
            with contextlib.suppress(FileNotFoundError):
                os.chmod(partial, stat.S_IMODE(os.stat(target).st_mode))
            yield SnapshotWriter(file)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    except OSError as error:
        if error.errno is None:  # a TimedOutError
            raise
        raise ArgumentError(f"cannot write the snapshot {path!r}: {error.strerror}") from None
    finally:
        with contextlib.suppress(OSError):
            os.remove(partial)


def verify(path: StrPath) -> VerifiedSnapshot:
    """Check every byte of a snapshot. Raises `ArgumentError`, which names the file."""
    path = absolute(path)
    with _opened(path) as file:
        _check_title(path, file.read(len(_TITLE) + 20))
        size, position, checksum = _read_trailer(path, file)
        file.seek(0)
        found = 0
        for chunk in _chunks(file, size - _TRAILER_BYTES + _POSITION.size):
            found = crc32c(chunk, found)
        if found != checksum:
            raise _damaged(path, "it fails its checksum")
        return VerifiedSnapshot(path, checksum, size, _read_contents(path, file, position, size))


class SnapshotReader:
    """An open snapshot, which `verify` has passed."""

    def __init__(self, file: BinaryIO, contents: Contents) -> None:
        self.contents = contents
        self._file = file

    def batches(self, partition: SavedPartition) -> Iterator[tuple[bytearray, list[int]]]:
        """Runs of whole batches, of about 1 MiB, each with the positions of its batches."""
        self._file.seek(partition.position)
        pending = bytearray()
        for chunk in _chunks(self._file, partition.size):
            pending += chunk
            positions, end = [], 0
            while end + EXTENT.size <= len(pending):
                following = end + LOG_OVERHEAD + EXTENT.unpack_from(pending, end)[1]
                if not end < following <= len(pending):
                    break
                positions.append(end)
                end = following
            if positions:
                run, pending = pending, pending[end:]
                del run[end:]
                yield run, positions


@contextlib.contextmanager
def reading(path: str, checksum: int) -> Iterator[SnapshotReader]:
    with _opened(path) as file:
        size, position, found = _read_trailer(path, file)
        if found != checksum:
            raise ArgumentError(f"the snapshot {path!r} was replaced while it was being restored")
        yield SnapshotReader(file, _read_contents(path, file, position, size))


@contextlib.contextmanager
def _opened(path: str) -> Iterator[BinaryIO]:
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):  # each node reads it, so a pipe will not do
            raise ArgumentError(f"cannot read the snapshot {path!r}: it is not a file")
        with open(path, "rb") as file:
            yield file
    except OSError as error:
        raise ArgumentError(f"cannot read the snapshot {path!r}: {error.strerror}") from None


def _check_title(path: str, start: bytes) -> None:
    title = re.match(_TITLE + rb"([0-9]+)(\r?)\n?", start)
    if title is None and _TITLE.startswith(start):
        raise _damaged(path, "its end is missing" if start else "it is empty")
    if title is None:
        raise ArgumentError(f"{path!r} is not a snapshot, or is damaged: it starts with {start!r}")
    if title[2]:
        raise _damaged(path, "its line endings were converted, though it is a binary file")
    if not 1 <= int(title[1]) <= FORMAT_VERSION:
        raise ArgumentError(
            f"the snapshot {path!r} has format version {int(title[1])}, and this tinybroker reads "
            f"up to version {FORMAT_VERSION}"
        )


def _read_trailer(path: str, file: BinaryIO) -> tuple[int, int, int]:
    """The file's size, the position of its contents, and its checksum."""
    size = file.seek(0, os.SEEK_END)
    file.seek(max(0, size - _TRAILER_BYTES))
    trailer = file.read()
    if len(trailer) != _TRAILER_BYTES or not trailer.endswith(_END):
        raise _damaged(path, "its end is missing")
    return size, _POSITION.unpack_from(trailer)[0], _CRC.unpack_from(trailer, _POSITION.size)[0]


def _read_contents(path: str, file: BinaryIO, position: int, size: int) -> Contents:
    length = size - _TRAILER_BYTES - position
    if not 0 <= length <= MAX_CONTENTS_BYTES:
        raise _damaged(path, "its list of contents is misplaced")
    file.seek(position)
    try:
        return Contents.decode(file.read(length))
    except (ValueError, TypeError, RecursionError) as error:
        raise _damaged(path, f"its list of contents is unreadable: {error}") from None


def _chunks(file: BinaryIO, size: int) -> Iterator[bytes]:
    for done in range(0, size, _CHUNK_BYTES):
        yield file.read(min(_CHUNK_BYTES, size - done))


def _damaged(path: str, reason: str) -> ArgumentError:
    return ArgumentError(f"the snapshot {path!r} is damaged or half-written: {reason}")


def _named(value: Any) -> object:
    """JSON would make a list of a named tuple."""
    if hasattr(value, "_asdict"):
        return {name: _named(each) for name, each in value._asdict().items()}
    return [_named(each) for each in value] if isinstance(value, list) else value


def _objects(decoded: Any) -> list[dict[str, Any]]:
    return list(decoded)
