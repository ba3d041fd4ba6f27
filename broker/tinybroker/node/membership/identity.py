"""Whose a data directory is."""

from base64 import urlsafe_b64encode
from random import Random
from typing import NamedTuple

from tinybroker.errors import StartupError
from tinybroker.ports.disk import Disk
from tinybroker.quorum import stored
from tinybroker.quorum.greeting import ClusterName
from tinybroker.storage.files import make_dirs_durably
from tinybroker_protocol.messages.node_identity import NodeIdentity


class Identity(NamedTuple):
    """Every roster from `roster_offset` on holds this node, unless it was removed or replaced."""

    cluster_id: str
    founding_id: bytes
    node_id: int
    directory_id: bytes
    roster_offset: int

    @property
    def cluster(self) -> ClusterName:
        return ClusterName(self.cluster_id, self.founding_id)


def new_cluster_name(random: Random, cluster_id: str | None) -> ClusterName:
    """An id looks like Kafka's, and begins with a letter so that no command takes it for a flag."""
    founding_id = bytes([random.randrange(0xD0)]) + random.randbytes(15)
    return ClusterName(cluster_id or urlsafe_b64encode(founding_id)[:22].decode(), founding_id)


class IdentityFile:
    """It lives beside the metadata log, so that a node loses both or neither.

    It is written last and before any ballot: without it, the directory holds nothing of worth.
    """

    def __init__(self, disk: Disk, directory: str) -> None:
        self._disk = disk
        self._directory = directory
        self._path = f"{directory}/identity"
        self._ballot_path = f"{directory}/ballot"

    def load(self) -> Identity | None:
        found = stored.load(self._disk, self._path, NodeIdentity)
        if found is None:
            if self._disk.exists(self._ballot_path):
                raise StartupError(
                    f"{self._path!r} is missing: restore it, or empty the data directory"
                )
            return None
        return Identity(*(getattr(found, field) for field in Identity._fields))

    def save(self, identity: Identity) -> None:
        stored.save(self._disk, self._path, stored.seal(NodeIdentity(**identity._asdict())))

    def clear(self) -> None:
        """Leave an empty directory. After a crash, `load` finds the old identity or none."""
        disk = self._disk
        for path in (self._ballot_path, self._path):
            if disk.exists(path):
                disk.remove(path)
                disk.sync_dir(self._directory)
        if disk.exists(self._directory):
            disk.remove_tree(self._directory)
        make_dirs_durably(disk, self._directory)
