"""What the logs of one directory share: ports, open files, deferred removal and their fate."""

import errno
import logging
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from tinybroker.ports import Ports
from tinybroker.ports.signal import Signal
from tinybroker.ports.tasks import Tasks
from tinybroker.storage.open_files import OpenFiles
from tinybroker_protocol.errors import ErrorCode, KafkaError

logger = logging.getLogger(__name__)

_SHORTAGES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EMFILE, errno.ENFILE, errno.ENOMEM)
_WARNING_INTERVAL_MS = 10_000
_MAX_WARNED_TOPICS = 1000


def _is_shortage(error: OSError) -> bool:
    """Whether space or descriptors ran out. That passes, and says nothing against the disk."""
    return error.errno in _SHORTAGES


@contextmanager
def unless_short() -> Iterator[None]:
    """Around work that can be left out, or done later, when the disk is full."""
    try:
        yield
    except OSError as error:
        if not _is_shortage(error):
            raise


class Volume:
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

    def refusal(self, error: OSError, *, fatal: bool = False) -> KafkaError:
        """The answer to an I/O error. Any error but a shortage also fails the directory."""
        message = f"I/O error in the data directory {self.path!r}: {error}"
        if fatal or not _is_shortage(error):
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

    def close(self, reason: str) -> None:
        self.error = self.error or reason
        self.files.close_under(self.path)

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
            with suppress(FileNotFoundError):
                if self.disk.is_dir(path):
                    self.disk.remove_tree(path)
                else:
                    self.disk.remove(path)
