"""Where a container keeps its data."""

import fcntl
import os
import re
import shutil
from typing import NamedTuple

from tinybroker.config.setting import ConfigError, quote
from tinybroker.errors import StartupError

DEFAULT_DIRECTORY = "/var/lib/kafka/data"
# Where set-ups for other images mount a volume without naming it in a setting.
_BY_MOUNT = {
    "/bitnami/kafka/data": "/bitnami/kafka/data",
    "/bitnami/kafka": "/bitnami/kafka/data",
    "/bitnami": "/bitnami/kafka/data",
    "/tmp/kraft-combined-logs": "/tmp/kraft-combined-logs",
    "/tmp/kafka-logs": "/tmp/kafka-logs",
}


def default_directory() -> str:
    mounted = (path for mount, path in _BY_MOUNT.items() if os.path.ismount(mount))
    return next(mounted, DEFAULT_DIRECTORY)


def require_writable(path: str) -> None:
    existing = os.path.abspath(path)
    while not os.path.exists(existing):
        existing = os.path.dirname(existing)
    if os.access(existing, os.R_OK | os.W_OK | os.X_OK):
        return
    user, status = os.geteuid(), os.stat(existing)
    if os.statvfs(existing).f_flag & os.ST_RDONLY:
        advice = "it is mounted read-only"
    elif existing != path and not os.path.ismount(existing):
        advice = f"mount a volume there that this user owns, or use {DEFAULT_DIRECTORY}"
    else:
        advice = (
            f"run `chown -R {user}` on the volume, or run the container as its owner, "
            f"user {status.st_uid}"
        )
    raise StartupError(f"user {user} needs write access to {path!r}: {advice}")


class NodeSlot(NamedTuple):
    """A node's share of a volume that all the containers of a scaled service mount."""

    node_id: int
    directory: str
    lock: int

    def discard(self) -> None:
        shutil.rmtree(self.directory)


def claim_slot(volume: str, node_ids: str) -> NodeSlot:
    """The lowest id that no running container holds. It is held until this process ends."""
    match = re.fullmatch(r"([0-9]{1,9})-([0-9]{1,9})", node_ids)
    if match is None or int(match[1]) > int(match[2]):
        raise ConfigError(f"TINYBROKER_NODE_IDS: {quote(node_ids)} is not a range such as 4-99")
    os.makedirs(volume, exist_ok=True)
    for node_id in range(int(match[1]), int(match[2]) + 1):
        directory = os.path.join(volume, f"node-{node_id}")
        lock = os.open(f"{directory}.lock", os.O_CREAT | os.O_RDONLY, 0o644)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(lock)
        else:
            return NodeSlot(node_id, directory, lock)
    raise StartupError(f"TINYBROKER_NODE_IDS: every id of {node_ids} is held by a running node")
