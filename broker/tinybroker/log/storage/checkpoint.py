"""The checkpoint of a data directory: how far each log is flushed, committed and compacted."""

import logging
from threading import Lock
from typing import NamedTuple

from tinybroker.log.storage.files import read_file, seal, unseal, write_atomically
from tinybroker.ports.disk import Disk

logger = logging.getLogger(__name__)

LogKey = tuple[bytes, int]
"""A topic id and a partition's number."""


class CheckpointEntry(NamedTuple):
    """What is checkpointed of a log. An older checkpoint is safe unless the log was truncated."""

    recovery_point: int = 0
    high_watermark: int = 0
    cleaned_offset: int = 0
    delete_horizon_ms: int = -1


class CheckpointFile:
    """One file with an entry for each log.

    A write is begun on the loop and done on any thread. The one begun last always wins.
    """

    def __init__(self, disk: Disk, path: str) -> None:
        self._disk = disk
        self._path = path
        self._boot_id = disk.boot_id()
        self._lock = Lock()
        self._begun = self._done = 0
        self._latest: dict[LogKey, CheckpointEntry] = {}
        self.durable: dict[LogKey, CheckpointEntry] = {}
        self.same_boot = False
        """Whether the machine has kept running since the file was written."""

    def load(self) -> bool:
        """Read the file, and say whether it was sound."""
        sealed = read_file(self._disk, self._path)
        content = unseal(sealed)
        if content is None:
            if sealed is not None:
                logger.warning("%r is damaged, so all logs beside it are scanned", self._path)
            return sealed is None
        boot_id, *lines = content.decode().splitlines()
        self.same_boot = bool(boot_id) and boot_id == self._boot_id
        for line in lines:
            topic_id, partition, *entry = line.split()
            self.durable[bytes.fromhex(topic_id), int(partition)] = CheckpointEntry(
                *map(int, entry)
            )
        return True

    def is_current(self, entries: dict[LogKey, CheckpointEntry]) -> bool:
        written = self._done == self._begun and (self.same_boot or self._done > 0)
        return written and entries == self.durable

    def is_ahead_of(self, key: LogKey, entry: CheckpointEntry) -> bool:
        """Whether the file claims, or may come to claim, more of a log than `entry` does."""
        pending = self._latest if self._begun > self._done else {}
        for entries in (self.durable, pending):
            claimed = entries.get(key, CheckpointEntry())
            if any(old > new for old, new in zip(claimed[:3], entry[:3], strict=True)):
                return True
        return False

    def begin(self, entries: dict[LogKey, CheckpointEntry]) -> int:
        earlier = self._latest if self._begun > self._done else {}  # they may yet reach the disk
        self._latest = entries | {
            key: CheckpointEntry(*map(max, entry, entries.get(key, entry)))
            for key, entry in earlier.items()
        }
        self._begun += 1
        return self._begun

    def write(self, number: int, entries: dict[LogKey, CheckpointEntry]) -> None:
        lines = [self._boot_id]
        lines += [
            f"{topic_id.hex()} {partition} {' '.join(map(str, entry))}"
            for (topic_id, partition), entry in entries.items()
        ]
        content = seal("\n".join([*lines, ""]).encode())
        with self._lock:
            if number > self._done:
                write_atomically(self._disk, self._path, content)
                self.durable, self._done = entries, number  # in this order, for the loop
