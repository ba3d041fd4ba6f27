"""A disk in memory, which loses power, fills up and breaks on request. Internal."""

import copy
import errno
import os
import posixpath
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from random import Random

from tinybroker.ports.disk import Buffer

_VOLUME_BYTES = 1 << 40
_MAX_NAME_LENGTH = 255
_DEVICES = {"CON", "PRN", "AUX", "NUL", *(f"{n}{i}" for n in ("COM", "LPT") for i in range(10))}


def _error(code: int, path: str) -> OSError:
    return OSError(code, os.strerror(code), path)


def _normal(path: str) -> str:
    return posixpath.normpath(path.replace(os.sep, "/"))


@lru_cache(1024)
def _split(path: str) -> tuple[str, ...]:
    return tuple(name for name in _normal(path).split("/") if name not in ("", "."))


@lru_cache(1024)
def _is_reserved(names: tuple[str, ...]) -> bool:
    return any(n.endswith((".", " ")) or n.partition(".")[0].upper() in _DEVICES for n in names)


class _Content:
    """A file. Its first `synced_size` bytes are durable, unless `overwritten` holds older ones."""

    __slots__ = ("data", "modified_ms", "overwritten", "synced_size")

    def __init__(self, modified_ms: int) -> None:
        self.data = bytearray()
        self.modified_ms = modified_ms
        self.overwritten: bytes | None = None
        self.synced_size = 0

    def before_change_at(self, position: int) -> None:
        if position < self.synced_size:
            if self.overwritten is None:
                self.overwritten = bytes(self.data[: self.synced_size])
            self.synced_size = position

    def sync(self) -> None:
        self.synced_size = len(self.data)
        self.overwritten = None

    def lose_power(self, random: Random) -> None:
        data, safe = self.data, self.synced_size
        if self.overwritten is not None and random.random() < 0.5:
            data[:] = self.overwritten
        elif len(data) > safe:
            fate = random.random()
            cut = random.randint(safe, len(data))
            if fate < 0.35:
                del data[safe:]
            elif fate < 0.65:
                del data[cut:]
            elif fate < 0.85:  # the new size reached the disk, and some of the pages did not
                end = random.randint(cut, len(data))
                data[cut:end] = bytes(end - cut)
        self.sync()


class _Folder:
    """A directory. As in a journal, its unsynced changes reach the disk in order."""

    __slots__ = ("entries", "journal", "synced")

    def __init__(self) -> None:
        self.entries: dict[str, _Node] = {}
        self.synced: dict[str, _Node] = {}
        self.journal: list[dict[str, _Node | None]] = []

    def change(self, changes: "dict[str, _Node | None]") -> None:
        self.journal.append(changes)
        _apply(self.entries, changes)

    def sync(self) -> None:
        for changes in self.journal:
            _apply(self.synced, changes)
        self.journal.clear()

    def lose_power(self, random: Random) -> None:
        del self.journal[random.randint(0, len(self.journal)) :]
        self.sync()
        self.entries = dict(self.synced)
        for node in self.entries.values():
            node.lose_power(random)


_Node = _Content | _Folder


def _apply(entries: dict[str, _Node], changes: dict[str, _Node | None]) -> None:
    for name, node in changes.items():
        if node is None:
            del entries[name]
        else:
            entries[name] = node


def _walk(folder: _Folder, path: str) -> Iterator[tuple[str, _Content]]:
    for name, node in sorted(folder.entries.items()):
        if isinstance(node, _Folder):
            yield from _walk(node, f"{path}/{name}")
        else:
            yield f"{path}/{name}", node


class MemoryFile:
    __slots__ = ("_content", "_disk", "_path")

    def __init__(self, disk: "MemoryDisk", path: str, content: _Content) -> None:
        self._disk = disk
        self._path = path
        self._content = content

    def read(self, position: int, size: int) -> bytes:
        self._disk.before_waiting()
        return bytes(self._use().data[position : position + size])

    def read_cached(self, position: int, size: int) -> bytes | None:
        data = self._use().data
        return None if self._disk.is_cold() else bytes(data[position : position + size])

    def write(self, position: int, buffers: Sequence[Buffer]) -> None:
        content = self._change(position)
        data, new = content.data, b"".join(buffers)
        excess = position + len(new) - len(data) - self._disk._room()
        if no_room := excess > 0:  # a real write, too, stops part of the way
            new = new[: len(new) // 2 if self._disk.full else max(0, len(new) - excess)]
        if position > len(data):
            data.extend(bytes(position - len(data)))
        data[position : position + len(new)] = new
        if no_room:
            raise _error(errno.ENOSPC, self._path)

    def size(self) -> int:
        return len(self._use().data)

    def truncate(self, size: int) -> None:
        data = self._change(size).data
        del data[size:]
        data.extend(bytes(size - len(data)))

    def sync(self) -> None:
        content = self._use()
        self._disk.before_waiting()
        self._disk._announce_change()
        content.sync()

    def close(self) -> None:
        self._disk._open.pop(self, None)
        if self._disk._locks.get(self._content) is self:
            del self._disk._locks[self._content]

    def _use(self) -> _Content:
        if self not in self._disk._open:
            raise _error(errno.EBADF, self._path)
        if self._disk._failed:
            self._disk._check(self._path)
        return self._content

    def _change(self, position: int) -> _Content:
        content = self._use()
        self._disk._announce_change()
        content.before_change_at(position)
        content.modified_ms = self._disk._now_ms()
        return content


class MemoryDisk:
    """One machine's disk, for use from one thread.

    While `full` is set, no file can grow, as if another program took all room that comes free.
    With a `capacity`, files grow until they hold that many bytes together, and no folder can be
    made after that. `before_change` is called before each write, sync and change to a directory,
    so that a test can stop the program at any step by raising from it.

    With `windows`, an open file cannot be renamed, replaced or removed, nor can a folder that has
    one; and no name may be a device's or end in a dot. With `ignores_case`, a name keeps its
    spelling, and any other finds it too.
    """

    def __init__(
        self,
        now_ms: Callable[[], int] = lambda: 0,
        *,
        windows: bool = False,
        ignores_case: bool = False,
    ) -> None:
        self.windows = windows
        self.ignores_case = ignores_case
        self.on_in_use: Callable[[str], None] = lambda path: None
        """Told of each call that fails because a file is open, which its caller may not mind."""
        self.full = False
        self.is_cold: Callable[[], bool] = lambda: False
        """Asked at each read that must not wait: whether the page cache lacks the bytes."""
        self.before_waiting: Callable[[], None] = lambda: None
        """Called before each other read, each sync and each removal."""
        self.capacity: int | None = None
        self.before_change: Callable[[], None] | None = None
        self._now_ms = now_ms
        self._root = _Folder()
        self._boots = 0
        self._failed: dict[str, None] = {}
        self._open: dict[MemoryFile, None] = {}
        self._locks: dict[_Content, MemoryFile] = {}

    @property
    def open_files(self) -> int:
        return len(self._open)

    @property
    def used_bytes(self) -> int:
        """A file that has been removed counts for as long as it is open."""
        named = {content for _, content in _walk(self._root, "")}
        return sum(len(each.data) for each in named | {file._content for file in self._open})

    def files(self) -> list[str]:
        return [path for path, _ in _walk(self._root, "")]

    def content(self, path: str) -> bytes:
        return bytes(self._file(path).data)

    def overwrite(self, path: str, data: bytes) -> None:
        """Change a file durably, behind the program's back."""
        content = self._file(path)
        content.data[:] = data
        content.sync()

    def copy(self) -> "MemoryDisk":
        """The files as they are now, on the disk of another machine."""
        twin = MemoryDisk(self._now_ms, windows=self.windows, ignores_case=self.ignores_case)
        twin._root, twin._boots = copy.deepcopy(self._root), self._boots + 1000
        return twin

    def kill(self) -> None:
        """The process dies: its files close and its locks open. What it wrote stays."""
        self._open.clear()
        self._locks.clear()

    def power_loss(self, random: Random) -> None:
        """The machine dies: whatever was not synced may vanish or tear."""
        self.kill()
        self._boots += 1
        self._root.lose_power(random)

    def wipe(self) -> None:
        self.kill()
        self._root = _Folder()

    def fail(self, path: str) -> None:
        """From now on, every use of `path` or of anything below it is an I/O error."""
        self._failed[_normal(path) + "/"] = None

    def repair(self, path: str) -> None:
        self._failed.pop(_normal(path) + "/", None)

    def open(self, path: str, *, create: bool = False) -> MemoryFile:
        folder, name = self._parent(path)
        if create and name not in folder.entries:
            self._announce_change()
            folder.change({name: _Content(self._now_ms())})
        file = MemoryFile(self, path, self._file(path))
        self._open[file] = None
        return file

    def exists(self, path: str) -> bool:
        return self._find(path) is not None

    def is_dir(self, path: str) -> bool:
        return isinstance(self._find(path), _Folder)

    def link_target(self, path: str) -> str | None:
        return None

    def list_dir(self, path: str) -> list[str]:
        return sorted(self._folder(path).entries)

    def make_dirs(self, path: str) -> None:
        folder = self._root
        for name in self._names(path):
            if name not in folder.entries:
                if self.capacity is not None and not self._room():
                    raise _error(errno.ENOSPC, path)
                self._announce_change()
                folder.change({name: _Folder()})
            node = folder.entries[name]
            if not isinstance(node, _Folder):
                raise _error(errno.EEXIST, path)
            folder = node

    def rename(self, source: str, target: str) -> None:
        node = self._node(self._names(source), source)
        (old_folder, old_name), (new_folder, new_name) = self._parent(source), self._parent(target)
        replaced = new_folder.entries.get(new_name)
        if isinstance(replaced, _Folder) and replaced.entries:
            raise _error(errno.ENOTEMPTY, target)
        self._check_closed(node, source)
        if isinstance(replaced, _Folder) and self.windows:
            raise _error(errno.EACCES, target)
        if replaced is not None:
            self._check_closed(replaced, target)
        self._announce_change()
        if old_folder is new_folder:
            old_folder.change({old_name: None, new_name: node})
        else:
            old_folder.change({old_name: None})
            new_folder.change({new_name: node})

    def remove(self, path: str) -> None:
        self._file(path)
        self._unlink(path)

    def remove_tree(self, path: str) -> None:
        self._folder(path)
        self._unlink(path)

    def sync_dir(self, path: str) -> None:
        folder = self._folder(path)
        self.before_waiting()
        self._announce_change()
        folder.sync()

    def file_size(self, path: str) -> int:
        return len(self._file(path).data)

    def modified_ms(self, path: str) -> int:
        return self._file(path).modified_ms

    def file_stamp(self, path: str) -> str:
        """A `copy` has another boot id, and so needs no other stamps."""
        return str(self._file(path).modified_ms)

    def space(self, path: str) -> tuple[int, int]:
        self._folder(path)
        return self.capacity or _VOLUME_BYTES, self._room()

    def lock(self, path: str) -> MemoryFile:
        file = self.open(path, create=True)
        if self._locks.setdefault(self._file(path), file) is not file:
            file.close()
            raise _error(errno.EAGAIN, path)
        return file

    def boot_id(self) -> str:
        return f"boot-{self._boots}"

    def _room(self) -> int:
        if self.full:
            return 0
        return _VOLUME_BYTES if self.capacity is None else max(0, self.capacity - self.used_bytes)

    def _announce_change(self) -> None:
        if self.before_change is not None:
            self.before_change()

    def _check(self, path: str) -> None:
        if (_normal(path) + "/").startswith(tuple(self._failed)):
            raise _error(errno.EIO, path)

    def _names(self, path: str) -> Sequence[str]:
        if self._failed:
            self._check(path)
        names = _split(path)
        if len(path) > _MAX_NAME_LENGTH and max(map(len, names)) > _MAX_NAME_LENGTH:
            raise _error(errno.ENAMETOOLONG, path)
        if self.windows and _is_reserved(names):
            raise _error(errno.EINVAL, path)
        return self._as_stored(names) if self.ignores_case else names

    def _as_stored(self, names: Sequence[str]) -> list[str]:
        node: _Node | None = self._root
        stored = []
        for name in names:
            entries = node.entries if isinstance(node, _Folder) else {}
            if name not in entries:
                name = next((each for each in entries if each.lower() == name.lower()), name)
            stored.append(name)
            node = entries.get(name)
        return stored

    def _check_closed(self, node: _Node, path: str) -> None:
        if self.windows:
            inside = [each for _, each in _walk(node, "")] if isinstance(node, _Folder) else [node]
            if any(file._content in inside for file in self._open):
                self.on_in_use(path)
                raise _error(errno.EACCES, path)

    def _node(self, names: Sequence[str], path: str) -> _Node:
        node: _Node = self._root
        for name in names:
            if not isinstance(node, _Folder):
                raise _error(errno.ENOTDIR, path)
            if name not in node.entries:
                raise _error(errno.ENOENT, path)
            node = node.entries[name]
        return node

    def _find(self, path: str) -> _Node | None:
        try:
            return self._node(self._names(path), path)
        except OSError:
            return None

    def _file(self, path: str) -> _Content:
        node = self._node(self._names(path), path)
        if not isinstance(node, _Content):
            raise _error(errno.EISDIR, path)
        return node

    def _folder(self, path: str) -> _Folder:
        node = self._node(self._names(path), path)
        if not isinstance(node, _Folder):
            raise _error(errno.ENOTDIR, path)
        return node

    def _parent(self, path: str) -> tuple[_Folder, str]:
        *names, name = self._names(path)
        node = self._node(names, path)
        if not isinstance(node, _Folder):
            raise _error(errno.ENOTDIR, path)
        return node, name

    def _unlink(self, path: str) -> None:
        folder, name = self._parent(path)
        self._check_closed(folder.entries[name], path)
        self.before_waiting()
        self._announce_change()
        folder.change({name: None})
