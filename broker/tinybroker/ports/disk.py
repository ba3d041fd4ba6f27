"""Files and directories. Every failure is an `OSError`. Any thread may call.

Syncs, removals and `File.read` wait for the disk, so a running node makes them in workers only.
Close a file before it is replaced or removed, or its folder renamed: Windows may refuse otherwise.
"""

from collections.abc import Sequence
from typing import Protocol

Buffer = bytes | bytearray | memoryview


class File(Protocol):
    def read(self, position: int, size: int) -> bytes:
        """Up to `size` bytes; fewer only at the end of the file."""

    def read_cached(self, position: int, size: int) -> bytes | None:
        """As `read`, if the bytes are known to be in memory; or else None. It never waits."""

    def write(self, position: int, buffers: Sequence[Buffer]) -> None:
        """Write the buffers one after another. After an error, a part may have been written."""

    def size(self) -> int: ...

    def truncate(self, size: int) -> None: ...

    def sync(self) -> None:
        """Make the content survive a power loss. The file's name needs `Disk.sync_dir`."""

    def close(self) -> None: ...


class Lock(Protocol):
    def close(self) -> None: ...


class Disk(Protocol):
    def open(self, path: str, *, create: bool = False) -> File:
        """Open for reading and writing. An existing file keeps its content."""

    def exists(self, path: str) -> bool: ...

    def is_dir(self, path: str) -> bool: ...

    def link_target(self, path: str) -> str | None:
        """Where a symbolic link leads, whether or not anything is there. None for no link."""

    def list_dir(self, path: str) -> list[str]:
        """The names in a directory, sorted."""

    def make_dirs(self, path: str) -> None: ...

    def rename(self, source: str, target: str) -> None:
        """Atomically move a file or directory, replacing a file at `target`."""

    def remove(self, path: str) -> None: ...

    def remove_tree(self, path: str) -> None: ...

    def sync_dir(self, path: str) -> None:
        """Make the directory's new, renamed and removed entries survive a power loss."""

    def file_size(self, path: str) -> int: ...

    def modified_ms(self, path: str) -> int: ...

    def file_stamp(self, path: str) -> str:
        """Differs between a file and any copy of it on this machine, even one put in its place."""

    def space(self, path: str) -> tuple[int, int]:
        """The total and the usable bytes of the volume."""

    def lock(self, path: str) -> Lock:
        """Hold a lock file until closed or dead. `BlockingIOError` if another holds it."""

    def boot_id(self) -> str:
        """Changes whenever unsynced writes may have been lost. Empty where that is unknown."""
