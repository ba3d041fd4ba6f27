"""The file that holds the marks of all logs in one data directory."""

import logging
from threading import Lock

from tinybroker.ports.disk import Disk
from tinybroker.storage.files import read_file, seal, unseal, write_atomically
from tinybroker.storage.readable_log import Marks

logger = logging.getLogger(__name__)

LogKey = tuple[bytes, int]
"""A topic id and a partition index."""


class Checkpoint:
    """A write is begun on the loop and done on any thread. The one begun last always wins."""

    def __init__(self, disk: Disk, path: str) -> None:
        self._disk = disk
        self._path = path
        self._boot_id = disk.boot_id()
        self._lock = Lock()
        self._begun = self._done = 0
        self._latest: dict[LogKey, Marks] = {}
        self.durable: dict[LogKey, Marks] = {}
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
            topic_id, index, *marks = line.split()
            self.durable[bytes.fromhex(topic_id), int(index)] = Marks(*map(int, marks))
        self._latest = self.durable
        return True

    def is_current(self, entries: dict[LogKey, Marks]) -> bool:
        settled = self._done == self._begun and (self.same_boot or self._done > 0)
        return settled and entries == self.durable

    def is_ahead_of(self, key: LogKey, marks: Marks) -> bool:
        """Whether the file claims, or may come to claim, more of a log than `marks` do."""
        if self._begun > self._done + 1:
            return True
        for entries in (self.durable, self._latest):
            claimed = entries.get(key, Marks())
            if any(old > new for old, new in zip(claimed[:3], marks[:3], strict=True)):
                return True
        return False

    def begin(self, entries: dict[LogKey, Marks]) -> int:
        self._latest = entries
        self._begun += 1
        return self._begun

    def write(self, number: int, entries: dict[LogKey, Marks]) -> None:
        lines = [self._boot_id]
        lines += [
            f"{topic_id.hex()} {index} {' '.join(map(str, marks))}"
            for (topic_id, index), marks in entries.items()
        ]
        content = seal("\n".join([*lines, ""]).encode())
        with self._lock:
            if number > self._done:
                write_atomically(self._disk, self._path, content)
                self._done, self.durable = number, entries
