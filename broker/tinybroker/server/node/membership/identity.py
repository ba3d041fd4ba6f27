"""The cluster and the node that a data directory belongs to."""

from base64 import urlsafe_b64encode
from random import Random
from typing import NamedTuple

from tinybroker.controller.raft import stored
from tinybroker.controller.raft.discovery import ClusterName
from tinybroker.errors import StartupError
from tinybroker.log.storage.files import make_dirs_durably
from tinybroker.ports.disk import Disk
from tinybroker_protocol.messages import NodeIdentity

METADATA_DIRECTORY = "__cluster_metadata-0"


class Identity(NamedTuple):
    """A node's ids. It is in every member set from `roster_offset` on, until it leaves."""

    cluster_id: str
    founding_id: bytes
    node_id: int
    directory_id: bytes
    roster_offset: int
    founded_ms: int = 0

    @property
    def cluster(self) -> ClusterName:
        return ClusterName(self.cluster_id, self.founding_id)

    @classmethod
    def load(cls, disk: Disk, path: str) -> "Identity | None":
        """None if there is no such file. Raises `StartupError`."""
        found = stored.load(disk, path, NodeIdentity)
        return None if found is None else cls(*(getattr(found, field) for field in cls._fields))

    def save(self, disk: Disk, path: str) -> None:
        """Raises `KafkaError`."""
        stored.save(disk, path, stored.seal(NodeIdentity(**self._asdict())))


def new_cluster_name(random: Random, cluster_id: str | None) -> ClusterName:
    """An id looks like Kafka's, and begins with a letter so that no command takes it for a flag."""
    founding_id = bytes([random.randrange(0xD0)]) + random.randbytes(15)
    return ClusterName(cluster_id or urlsafe_b64encode(founding_id)[:22].decode(), founding_id)


class IdentityFile:
    """The stored `Identity`. It is beside the metadata log, so that a node loses both or neither.

    It is written last, but before any vote: without it, the directory holds nothing of worth.
    """

    def __init__(self, disk: Disk, directory: str) -> None:
        self._disk = disk
        self._directory = directory
        self._path = f"{directory}/identity"
        self._election_path = f"{directory}/ballot"

    def load(self) -> Identity | None:
        found = Identity.load(self._disk, self._path)
        if found is None and self._disk.exists(self._election_path):
            raise StartupError(
                f"{self._path!r} is missing: restore it, or empty the data directory"
            )
        return found

    def save(self, identity: Identity) -> None:
        identity.save(self._disk, self._path)

    def clear(self) -> None:
        """Leave an empty directory. After a crash, `load` finds the old identity or none."""
        disk = self._disk
        for path in (self._election_path, self._path):
            if disk.exists(path):
                disk.remove(path)
                disk.sync_dir(self._directory)
        make_dirs_durably(disk, self._directory)
        if names := disk.list_dir(self._directory):  # the folder itself may be a link, or a mount
            for path in (f"{self._directory}/{name}" for name in names):
                (disk.remove_tree if disk.is_dir(path) else disk.remove)(path)
            disk.sync_dir(self._directory)
