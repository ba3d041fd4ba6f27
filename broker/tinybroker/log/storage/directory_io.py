"""What the logs of one directory share: open files, deferred removal and the handling of errors."""

import asyncio
import errno
import logging
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import TypeVar

from tinybroker.ports import Ports
from tinybroker.ports.disk import Disk, File
from tinybroker.ports.signal import Signal
from tinybroker.ports.tasks import Tasks
from tinybroker_protocol.errors import ErrorCode, KafkaError

logger = logging.getLogger(__name__)

T = TypeVar("T")

_SHORTAGES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EMFILE, errno.ENFILE, errno.ENOMEM)
# Such as another user's file, or a mount point. It says nothing against the disk.
_NOT_OURS_TO_REMOVE = (errno.EACCES, errno.EPERM, errno.EBUSY, errno.ENOTEMPTY)
_WARNING_INTERVAL_MS = 10_000
_MAX_WARNED_TOPICS = 1000
_WORKERS_FOR_EACH_KIND = 4
_FILES_OF_A_WORKER = 2


def is_shortage(error: OSError) -> bool:
    """Whether space or descriptors ran out. That passes, and says nothing against the disk."""
    return error.errno in _SHORTAGES


@contextmanager
def unless_short() -> Iterator[None]:
    """Around work that can be left out, or done later, when the disk is full."""
    try:
        yield
    except OSError as error:
        if not is_shortage(error):
            raise


class ColdRead(Exception):
    """A read on the loop would have to wait for the disk. `UnifiedLog.consult` can."""


class OpenFiles:
    """The `limit` files used most recently, for one thread. All reads of a log pass through it."""

    def __init__(self, disk: Disk, limit: int) -> None:
        self._disk = disk
        self._limit = limit
        self._by_folder: dict[str, dict[str, None]] = {}
        self._files: OrderedDict[str, File] = OrderedDict()
        self._withheld: set[str] = set()
        self.may_block = True
        """Cleared for the loop once the logs are open. A read can then raise `ColdRead`."""

    def read(self, path: str, position: int, size: int) -> bytes:
        file = self.get(path)
        data = file.read(position, size) if self.may_block else file.read_cached(position, size)
        if data is None:
            raise ColdRead
        return data

    def read_small(self, path: str) -> bytes | None:
        """A whole file, which is not kept open; or None if there is none."""
        try:
            file = self._open(path, create=False)
        except FileNotFoundError:
            return None
        with closing(file):
            data = (file.read if self.may_block else file.read_cached)(0, file.size())
        if data is None:
            raise ColdRead
        return bytes(data)

    @contextmanager
    def blocking(self) -> Iterator[None]:
        before, self.may_block = self.may_block, True
        try:
            yield
        finally:
            self.may_block = before

    @contextmanager
    def withholding(self, paths: Iterable[str]) -> Iterator[None]:
        """While a worker replaces these files, every read of them is cold."""
        paths = list(paths)
        for path in paths:
            self.close(path)
        self._withheld.update(paths)
        try:
            yield
        finally:
            self._withheld.difference_update(paths)

    def _open(self, path: str, *, create: bool) -> File:
        if path in self._withheld:
            raise ColdRead
        return self._disk.open(path, create=create)

    def get(self, path: str, create: bool = False) -> File:
        """The open file, which is good until the next call."""
        file = self._files.get(path)
        if file is not None:
            self._files.move_to_end(path)
            return file
        if len(self._files) >= self._limit:
            self.close(next(iter(self._files)))
        file = self._files[path] = self._open(path, create=create)
        self._by_folder.setdefault(path.rpartition("/")[0], {})[path] = None
        return file

    def close(self, path: str) -> None:
        """Must be called before `path` is renamed or removed."""
        file = self._files.pop(path, None)
        if file is not None:
            folder = path.rpartition("/")[0]
            del self._by_folder[folder][path]
            if not self._by_folder[folder]:
                del self._by_folder[folder]
            file.close()

    def close_under(self, folder: str) -> None:
        """The files of one log. The cost does not depend on how many others are open."""
        for path in list(self._by_folder.get(folder, ())):
            self.close(path)

    def close_tree(self, folder: str) -> None:
        prefix = folder + "/"
        for path in [path for path in self._files if path.startswith(prefix)]:
            self.close(path)


class DirectoryIO:
    """The way to the disk for all logs of one data directory.

    After an I/O error other than a shortage, `error` is set for good and the directory is offline.
    """

    def __init__(
        self,
        ports: Ports,
        tasks: Tasks,
        path: str,
        files: OpenFiles,
        on_failure: Callable[[str], None],
    ) -> None:
        self.ports = ports
        self.disk = ports.disk
        self.clock = ports.clock
        self.tasks = tasks
        self.path = path
        self.files = files
        self.error: str | None = None
        self._on_failure = on_failure
        self._trash: deque[str] = deque()
        self._trash_emptied = Signal(ports.clock)
        self._warned_ms: int | None = None
        self._expired_topics: set[str] = set()
        self._readers, self._changers, self._flushers = (
            asyncio.Semaphore(_WORKERS_FOR_EACH_KIND) for _ in range(3)
        )

    # Blocking work. Each kind has its own workers, so a backlog of one holds up no other.

    async def read(self, work: Callable[[], T]) -> T:
        async with self._readers:
            return await self.ports.workers.run(work)

    async def change(self, work: Callable[[], T]) -> T:
        async with self._changers:
            return await self.ports.workers.run(work)

    async def flush(self, work: Callable[[], T]) -> T:
        async with self._flushers:
            with self.ports.timing("log_fsync"):
                return await self.ports.workers.run(work)

    def refusal(self, error: OSError, *, fatal: bool = False) -> KafkaError:
        """The answer to an I/O error. Any error but a shortage also fails the directory."""
        message = f"I/O error in the data directory {self.path!r}: {error}"
        if fatal or not is_shortage(error):
            if self.error is None:
                logger.error("%s; its logs are offline", message)
                self.close(message)
                self._on_failure(message)
        else:
            now_ms = self.clock.monotonic_ms()
            if self._warned_ms is None or now_ms - self._warned_ms >= _WARNING_INTERVAL_MS:
                self._warned_ms = now_ms
                logger.warning("%s; writes fail until that is over", message)
        return KafkaError(ErrorCode.KAFKA_STORAGE_ERROR, message)

    @contextmanager
    def reporting_errors(self, *, fatal: bool = False) -> Iterator[None]:
        """Raise the `refusal` of any I/O error in the block."""
        try:
            yield
        except OSError as error:
            raise self.refusal(error, fatal=fatal) from None

    def close(self, reason: str) -> None:
        self.error = self.error or reason
        self.files.close_tree(self.path)

    def warn_of_expired_records(self, topic: str, timestamp: int, retention_ms: int) -> None:
        if topic in self._expired_topics or len(self._expired_topics) >= _MAX_WARNED_TOPICS:
            return
        self._expired_topics.add(topic)
        logger.warning(
            "Records of topic %r arrive with a timestamp (%d) that is already older than its "
            "retention.ms (%d), so the next retention check may delete them",
            topic,
            timestamp,
            retention_ms,
        )

    def discard(self, path: str) -> None:
        """Remove a file or tree off the loop. Its name must mark it as rubbish for recovery."""
        self._trash.append(path)
        if len(self._trash) == 1:
            self.tasks.spawn(self._empty_trash())

    async def trash_emptied(self) -> None:
        await self._trash_emptied.until(lambda: not self._trash)

    async def _empty_trash(self) -> None:
        try:
            while self._trash and self.error is None:
                paths = list(self._trash)[:16]
                try:
                    await self.ports.workers.run(partial(self._remove, paths))
                except OSError as error:
                    self.refusal(error)
                for _ in paths:
                    self._trash.popleft()
        finally:
            self._trash.clear()
            self._trash_emptied.notify()

    def _remove(self, paths: list[str]) -> None:
        for path in paths:
            try:
                if (target := self.disk.link_target(path)) is not None:
                    self.disk.remove(path)
                    logger.warning("A link is deleted, and what it led to is left: %r", target)
                elif self.disk.is_dir(path):
                    self.disk.remove_tree(path)
                else:
                    self.disk.remove(path)
            except FileNotFoundError:
                pass
            except OSError as error:
                if error.errno not in _NOT_OURS_TO_REMOVE:
                    raise
                logger.warning("%r is no longer needed, but cannot be deleted: %s", path, error)


class WorkerIO(DirectoryIO):
    """A worker's way to the same directory: with files of its own, and only for those."""

    def __init__(self, io: DirectoryIO) -> None:
        self.disk, self.clock = io.disk, io.clock
        self.files = OpenFiles(io.disk, _FILES_OF_A_WORKER)
