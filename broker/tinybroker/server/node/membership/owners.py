"""Whose each data directory is."""

import logging
from collections.abc import Sequence
from contextlib import suppress

from tinybroker.errors import StartupError
from tinybroker.log.storage.directory import holds_logs, was_used_elsewhere
from tinybroker.log.storage.files import remove_file
from tinybroker.ports.disk import Disk
from tinybroker.server.node.membership.identity import METADATA_DIRECTORY, Identity
from tinybroker_protocol.errors import KafkaError

logger = logging.getLogger(__name__)

_OWNER_FILE = "owner"


class DirectoryOwners:
    """The file in each of `log.dirs` that names its cluster and node.

    A directory without a sound one is adopted, unless it was used beside other directories.
    """

    def __init__(self, disk: Disk, root: str) -> None:
        self.remnant: tuple[str, Identity] | None = None
        """A directory that shows who a node was, after it has lost its metadata."""
        self._disk = disk
        self._root = root
        self._named: dict[str, Identity | None] = {}

    def check(self, paths: Sequence[str], identity: Identity | None) -> None:
        """Refuse directories of different owners, and change nothing. Raises `StartupError`."""
        first = None if identity is None else (self._root, identity)
        for path in paths:
            owner = self._named[path] = self._read(f"{path}/{_OWNER_FILE}")
            if identity is None and owner is not None:
                with suppress(OSError):  # the store will find that it has failed
                    owner = owner if holds_logs(self._disk, path) else None
            for each in (owner, self._read(f"{path}/{METADATA_DIRECTORY}/identity")):
                if each is not None:
                    first = first or (path, each)
                    _check_same(first, (path, each))
            if identity is not None:
                self._check_unnamed(path, paths)
        self.remnant = first if identity is None else None

    def name(self, identity: Identity) -> None:
        for path, owner in self._named.items():
            if owner != identity:
                self._named[path] = identity
                try:
                    identity.save(self._disk, f"{path}/{_OWNER_FILE}")
                except KafkaError as error:  # the next start tries again
                    logger.warning("%r does not name its node: %s", path, error.message)

    def clear(self) -> None:
        """Do this before the node takes an identity in another cluster. Raises `OSError`."""
        for path, owner in self._named.items():
            if owner is not None:
                remove_file(self._disk, f"{path}/{_OWNER_FILE}")
                self._disk.sync_dir(path)
                self._named[path] = None

    def _check_unnamed(self, path: str, paths: Sequence[str]) -> None:
        """Earlier releases named no owner. Adopting another node's logs would delete them."""
        disk, others = self._disk, [other for other in paths if other != path]
        with suppress(OSError):  # the store will find that it has failed
            is_named = disk.exists(f"{path}/{_OWNER_FILE}") or disk.exists(
                f"{path}/{METADATA_DIRECTORY}"
            )
            if not is_named and was_used_elsewhere(disk, path, others):
                raise StartupError(
                    f"{path!r} was last used beside other directories than {others}, so it seems"
                    " to be another node's. If it is this node's, remove its 'other-directories'"
                )

    def _read(self, path: str) -> Identity | None:
        try:
            return Identity.load(self._disk, path)
        except StartupError as error:
            logger.warning("%s", error)
            return None


def _check_same(*directories: tuple[str, Identity]) -> None:
    if len({(owner.cluster, owner.node_id) for _, owner in directories}) > 1:
        ours, theirs = (
            f"{path!r} belongs to node {owner.node_id} of cluster {owner.cluster_id!r}"
            for path, owner in directories
        )
        raise StartupError(f"{ours}, but {theirs}: the directories are not of one node")
