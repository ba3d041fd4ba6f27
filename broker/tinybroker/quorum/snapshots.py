"""The files that stand in for a prefix of the metadata log (KIP-630)."""

from contextlib import closing, suppress
from typing import NamedTuple

from tinybroker.ports.disk import Disk
from tinybroker.quorum import stored
from tinybroker.quorum.roster import Roster
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.quorum_snapshot import QuorumSnapshot

_PREFIX = "snapshot-"


class Snapshot(NamedTuple):
    end_offset: int
    last_epoch: int
    roster: Roster
    values: list[bytes]

    def encode(self) -> bytes:
        message = QuorumSnapshot(
            end_offset=self.end_offset,
            last_epoch=self.last_epoch,
            roster=self.roster.encode(),
            values=self.values,
        )
        return stored.seal(message)

    @classmethod
    def of(cls, message: QuorumSnapshot) -> "Snapshot":
        roster = Roster.decode(message.roster)
        return cls(message.end_offset, message.last_epoch, roster, message.values)


class SnapshotFiles:
    """A file is named for its end offset, and is whole once it has that name."""

    def __init__(self, disk: Disk, directory: str) -> None:
        self._disk = disk
        self._directory = directory

    def newest(self) -> Snapshot | None:
        offsets = self._offsets()
        if not offsets:
            return None
        message = stored.load(self._disk, self._path(max(offsets)), QuorumSnapshot)
        return None if message is None else Snapshot.of(message)

    def write(self, snapshot: Snapshot) -> None:
        stored.save(self._disk, self._path(snapshot.end_offset), snapshot.encode())

    def read(self, end_offset: int, position: int, max_bytes: int) -> tuple[bytes, int]:
        """A part of a file, and the size of the whole."""
        path = self._path(end_offset)
        try:
            with closing(self._disk.open(path)) as file:
                return file.read(position, max_bytes), file.size()
        except OSError as error:
            message = f"cannot read {path!r}: {error.strerror}"
            raise KafkaError(ErrorCode.KAFKA_STORAGE_ERROR, message) from None

    def delete_before(self, end_offset: int) -> None:
        with suppress(OSError):  # the next snapshot tries again
            for offset in self._offsets():
                if offset < end_offset:
                    self._disk.remove(self._path(offset))

    def _offsets(self) -> list[int]:
        names = (name for name in self._disk.list_dir(self._directory) if name.startswith(_PREFIX))
        suffixes = (name.removeprefix(_PREFIX) for name in names)
        return [int(suffix) for suffix in suffixes if suffix.isdecimal()]

    def _path(self, end_offset: int) -> str:
        return f"{self._directory}/{_PREFIX}{end_offset:020}"
