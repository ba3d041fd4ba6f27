"""The partitions' folders in a data directory: their names, their number and their removal."""

import logging
import re
from binascii import a2b_base64, b2a_base64
from contextlib import suppress
from functools import partial

from tinybroker.log.storage.directory_io import DirectoryIO
from tinybroker.log.storage.files import METADATA_FILE, read_file, seal, unseal, write_from
from tinybroker.log.storage.folder_names import choose_folder_name
from tinybroker.log.storage.unified_log import UnifiedLog
from tinybroker.ports.disk import Disk

logger = logging.getLogger(__name__)

TRASH_NAME = re.compile(r"[0-9a-f]{16}-delete")
DELETED = b"deleted\n"  # in place of the metadata, in a folder that could not be renamed

_METADATA = re.compile(rb"version: 0\ntopic_id: ([A-Za-z0-9_-]{22})\n?")
_RENAME_RETRY_MS = 5000
_TO_URL_SAFE = bytes.maketrans(b"+/", b"-_")
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")


class PartitionFolders:
    """A name stays taken for as long as anything may still touch the folder that had it."""

    def __init__(self, io: DirectoryIO, disk: Disk, path: str) -> None:
        self.names: set[str] = set()  # those that are taken, in lower case
        self.counted: set[str] = set()  # the logs' folders and the checkpoint, once they exist
        self._io = io
        self._disk = disk
        self._path = path
        self._count_path = f"{path}/entry-count"
        self._stores_count = False

    def free_path(self, topic: str, topic_id: bytes, partition: int) -> str:
        """Reserve a name for a partition's folder."""
        name = choose_folder_name(topic, topic_id, partition, self.names)
        name = name or f"{self._random_name()}-{partition}"
        self.names.add(name.lower())
        return f"{self._path}/{name}"

    def trash_path(self) -> str:
        """A new name that marks a folder as rubbish."""
        return f"{self._path}/{self._random_name()}-delete"

    def remove(self, path: str) -> None:
        self._io.files.close_under(path)
        self._uncount(path)
        if self._disk.exists(path):
            trash = self.trash_path()
            try:
                self._disk.rename(path, trash)
            except PermissionError:  # on Windows, a worker or another program has a file open
                write_from(self._disk, f"{path}/{METADATA_FILE}", 0, [DELETED])
                self._io.tasks.spawn(self.remove_once_free(path))
                return
            self._io.discard(trash)
        self.names.discard(path.rpartition("/")[2].lower())

    async def remove_once_free(self, path: str) -> None:
        """It is renamed first, since a crash must not leave its segments without the mark.

        Its name stays taken for this run, since a worker may yet use it.
        """
        trash, warned = self.trash_path(), False
        while self._io.error is None:
            try:
                await self._io.change(partial(self._disk.rename, path, trash))
            except FileNotFoundError:
                return
            except OSError as error:
                if not warned:
                    logger.warning("%r is no longer needed, but cannot go yet: %s", path, error)
                warned = True
                await self._io.clock.sleep(_RENAME_RETRY_MS)
            else:
                self._io.discard(trash)
                return

    def make_stray(self, name: str) -> str:
        """Give a folder a name under which it is neither loaded nor deleted."""
        path = f"{self._path}/{name}"
        stray = f"{self._path}/{name[:200]}.{self._random_name()}-stray"
        self._io.files.close_under(path)
        self._uncount(path)
        self._disk.rename(path, stray)
        self.names.discard(name.lower())
        return stray

    def hold_name(self, log: UnifiedLog) -> None:
        """A worker that is still changing a closed log must not find another in its place."""
        name = log.path.rpartition("/")[2].lower()

        async def release() -> None:
            self.names.discard(name)

        if not log.changes.is_empty and name not in self.names:
            self.names.add(name)
            log.changes.add(release)

    def count(self, path: str) -> None:
        """Note that a log's folder, or the checkpoint, now exists.

        A checkpoint names a new log only seconds later, and the count shows its loss until then.
        It is not synced, since a node whose machine went down is not trusted in any case.
        """
        if path not in self.counted:
            self.counted.add(path)
            self._store_count()

    def _uncount(self, path: str) -> None:
        if path in self.counted:
            self.counted.remove(path)
            self._store_count()

    def stored_count(self) -> int:
        return int(unseal(read_file(self._disk, self._count_path)) or 0)

    def begin_storing_count(self) -> None:
        """Only once all is loaded, and has been compared with the last run's count."""
        self._stores_count = True
        self._store_count()

    def _store_count(self) -> None:
        """It keeps its size, so that it needs no new space."""
        if not self._stores_count:
            return
        with suppress(OSError):  # the writes that matter will meet the same fault
            write_from(self._disk, self._count_path, 0, [seal(b"%010d\n" % len(self.counted))])

    def _random_name(self) -> str:
        return self._io.ports.random.randbytes(8).hex()


def encode_metadata(topic_id: bytes) -> bytes:
    return b"version: 0\ntopic_id: " + b2a_base64(topic_id)[:22].translate(_TO_URL_SAFE)


def decode_metadata(content: bytes | None) -> bytes | None:
    """The topic id, or None if the file is missing or torn."""
    match = _METADATA.fullmatch(content or b"")
    return a2b_base64(match[1].translate(_FROM_URL_SAFE) + b"==") if match else None
