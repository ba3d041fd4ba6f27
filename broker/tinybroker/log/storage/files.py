"""Small files, read and written whole. These calls block, and any thread may make them."""

import os
from collections.abc import Sequence
from contextlib import closing, suppress

from tinybroker.ports.disk import Buffer, Disk
from tinybroker.ports.native import files
from tinybroker_protocol.records import crc32c

normal_path = files.normal_path

# What a partition's folder holds beside its segments and producer snapshots.
EPOCHS_FILE = "leader-epoch-checkpoint"
START_FILE = "log-start-offset"
PURGED_FILE = "purged-offset"
METADATA_FILE = "partition.metadata"
INCOMING_FILE = "incoming"
"""Marks the copy that a move has made, for as long as the original may exist."""


def read_file(disk: Disk, path: str) -> bytes | None:
    """The content, or None if there is no such file."""
    try:
        file = disk.open(path)
    except FileNotFoundError:
        return None
    with closing(file):
        return file.read(0, file.size())


def write_from(disk: Disk, path: str, position: int, buffers: Sequence[Buffer]) -> None:
    """Replace everything from `position` on, without a sync."""
    with closing(disk.open(path, create=True)) as file:
        file.write(position, buffers)
        end = position + sum(map(len, buffers))
        if file.size() > end:
            file.truncate(end)


def write_atomically(disk: Disk, path: str, content: bytes, *, durable: bool = True) -> None:
    """Replace a file, so that a crash leaves the old content or the new.

    Without `durable`, that holds when the process dies but not when the power goes.
    """
    temporary = path + ".tmp"
    try:
        write_from(disk, temporary, 0, [content])
        if durable:
            sync_file(disk, temporary)
    except OSError:
        with suppress(OSError):
            if durable:
                disk.remove(temporary)
            else:  # the caller may be the loop, which removes nothing
                write_from(disk, temporary, 0, [b""])
        raise
    disk.rename(temporary, path)
    if durable:
        disk.sync_dir(parent_of(path))


def sync_file(disk: Disk, path: str) -> None:
    with closing(disk.open(path)) as file:
        file.sync()


def remove_file(disk: Disk, path: str) -> None:
    """Remove a file, if it is there."""
    with suppress(FileNotFoundError):
        disk.remove(path)


def make_dirs_durably(disk: Disk, path: str) -> None:
    """Create a directory and its parents so that they survive a power loss."""
    missing = []
    while not disk.is_dir(path) and parent_of(path) != path:
        missing.append(path)
        path = parent_of(path)
    for folder in reversed(missing):
        disk.make_dirs(folder)
        disk.sync_dir(parent_of(folder))


def parent_of(path: str) -> str:
    return os.path.dirname(normal_path(path)) or "."


def seal(content: bytes) -> bytes:
    """The content, with a last line that holds its checksum."""
    return b"%b%08x\n" % (content, crc32c(content))


def unseal(sealed: bytes | None) -> bytes | None:
    """What was given to `seal`, or None if it is missing or has changed since."""
    if sealed is None or seal(sealed[:-9]) != sealed:
        return None
    return sealed[:-9]
