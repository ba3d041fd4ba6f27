"""Commits that need no lock and no atomic rename: only that a listing shows what was written.

Each run takes an epoch above all that it sees, by writing an empty file. It commits by writing a
new file, named by its epoch and a sequence number, and then listing the directory. If no later
epoch is there, the commit holds: whoever comes later will find it. Otherwise the run is fenced, and
its commit may or may not be adopted. A run's first commit repeats the newest that it found, and so
outranks whatever a fenced run still writes. This is Paxos, with the directory as the one acceptor.
"""

import json
import re
import uuid
from typing import Any

from tinybroker.errors import TinybrokerError
from tinybroker.spark.locations import Location

_NAME = re.compile(r"(\d{10}-[0-9a-f]{32})(-\d{10}\.json)?")


class FencedArchiverError(TinybrokerError):
    """A later run has taken over."""


class CommitLog:
    def __init__(self, directory: Location, owner: Location) -> None:
        self._directory = directory
        self._owner = owner
        self._sequence = 0
        self.run = ""

    def newest(self) -> Any:
        """None if there is no commit. One that a crash has cut short does not count."""
        names = self._names()
        for name in reversed([each for each in names if each.endswith(".json")]):
            try:
                return json.loads((self._directory / name).read())
            except ValueError:
                continue
            except FileNotFoundError:
                if self._names() == names:
                    raise
                return self.newest()  # a writer has replaced it
        return None

    def claim(self) -> None:
        """Fence every earlier run. `run` then sorts after theirs."""
        epoch = max((int(name[:10]) for name in self._names()), default=0) + 1
        self.run = f"{epoch:010}-{uuid.uuid4().hex}"
        (self._directory / self.run).write(b"")

    def append(self, content: object) -> None:
        self._sequence += 1
        own = f"{self.run}-{self._sequence:010}.json"
        (self._directory / own).write(json.dumps(content).encode() + b"\n")
        for name in self.check():
            if name < own:
                (self._directory / name).delete()

    def check(self) -> list[str]:
        """Raises if this run is fenced, and else returns the names that it saw."""
        names = self._names()
        if names and names[-1][: len(self.run)] > self.run:
            raise FencedArchiverError(f"another archiver has taken over {self._owner}")
        return names

    def _names(self) -> list[str]:
        return [name for name in self._directory.children() if _NAME.fullmatch(name)]
