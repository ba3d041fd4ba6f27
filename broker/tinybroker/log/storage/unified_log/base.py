"""What all parts of a `UnifiedLog` share: its state, its active segment, and its failures."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any, Concatenate, NamedTuple, ParamSpec, Protocol, Self, TypeVar

from tinybroker.config.topic import TopicConfig
from tinybroker.log.storage import files
from tinybroker.log.storage.checkpoint import CheckpointEntry
from tinybroker.log.storage.directory_io import DirectoryIO, unless_short
from tinybroker.log.storage.flusher import Flusher
from tinybroker.log.storage.leader_epoch_cache import LeaderEpochCache
from tinybroker.log.storage.off_loop import ChangeQueue
from tinybroker.log.storage.producer_state import ProducerStateManager
from tinybroker.log.storage.scanning import Damage
from tinybroker.log.storage.segment import LogSegment
from tinybroker.log.storage.segments import LogSegments, Unrecoverable
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.records import (
    BatchHeader,
)

logger = logging.getLogger(__package__)

P = ParamSpec("P")
T = TypeVar("T")
LogT = TypeVar("LogT", bound="BaseLog")
ChildT = TypeVar("ChildT", contravariant=True)

WORTH_SYNCING_BYTES = 1024 * 1024
# Scanning so little at start costs less than writing and reading the files that would avoid it.
_NOT_WORTH_SAVING_BYTES = 4096


class ParentDirectory(Protocol[ChildT]):
    """The data directory that holds a log's folder and its checkpoint."""

    def create_folder(self, log: ChildT) -> None:
        """Make the directory, unless it is there. No checkpoint may be ahead of it afterwards."""

    def checkpoint_is_ahead(self, log: ChildT) -> bool:
        """Whether a durable checkpoint may claim more than `log.checkpoint_entry`."""

    async def lower_checkpoint(self, log: ChildT) -> None:
        """Make sure that none does. Raises `OSError`."""

    def lower_checkpoint_now(self, log: ChildT) -> None:
        """The same for recovery, which may block."""

    def flushed(self, log: ChildT) -> None: ...

    def went_offline(self, log: ChildT) -> None: ...


class HeldBack(NamedTuple):
    """What the cleaner waits for, once it has kept an expired tombstone for another replica."""

    copied_offset: int
    next_horizon_ms: int  # of those that have not expired, or -1


def guarded(
    method: Callable[Concatenate[LogT, P], T],
) -> Callable[Concatenate[LogT, P], T]:
    """Refuse calls on a log that is offline or being cut, and report trouble with the disk."""

    @wraps(method)
    def call(log: LogT, /, *arguments: P.args, **options: P.kwargs) -> T:
        if log.error is not None or log.cuts_pending:
            log.check_usable()
            raise KafkaError(ErrorCode.NOT_LEADER_OR_FOLLOWER, "The log is being truncated")
        try:
            return method(log, *arguments, **options)
        except (OSError, Damage, Unrecoverable) as error:
            raise log.refusal(error) from None

    return call


class BaseLog:
    """A log's offsets and segments, and the writing of its small files."""

    def __init__(
        self,
        io: DirectoryIO,
        parent: ParentDirectory[Self],
        path: str,
        config: TopicConfig,
        *,
        topic: str = "",
        topic_id: bytes = b"",
        partition: int = 0,
    ) -> None:
        """An empty log. Its directory and files are made by the first write."""
        self.io = io
        self.path = path
        self.error: str | None = None
        """Why the log is offline, deleted or closed."""
        self.log_start_offset = self.log_end_offset = self.flushed_offset = 0
        self.high_watermark = 0
        """Set by replication. Retention and compaction never pass it."""
        self.cleaned_offset = 0
        """Everything below has been compacted."""
        self.delete_horizon_ms = -1
        """When the next of the tombstones and markers that compaction has kept may go."""
        self.copied_offset = 0
        """Set by replication: every replica has the log up to here. No later tombstone may go."""
        self.purged_offset = 0
        """Tombstones and markers may be missing below here."""
        self.held_back: HeldBack | None = None
        self.segments = LogSegments(io, path)
        self.epoch_cache = LeaderEpochCache()
        self.producer_state = ProducerStateManager()
        self._reported_damage = ""
        self.config = config
        self.topic = topic
        self.topic_id = topic_id
        self.partition = partition
        self.truncations = 0
        """A count, by which work off the loop learns that the files changed under it."""
        self.last_divergence: tuple[int, int, int, int] | None = None
        """Of a follower's last cut: from and to which offset, the committed records, the time."""
        self.on_acknowledgeable: Callable[[], None] | None = None
        self.is_replicated = False
        """Whether it has other replicas. Then only a leader decides what retention deletes."""
        self.on_expired: Callable[[int], None] | None = None
        """Set by a leader, which takes the start that retention asks for to its followers."""
        self.on_start_moved: Callable[[], None] | None = None
        self.cuts_pending = 0
        """While there are any, the log takes no appends and no reads."""
        self.changes = ChangeQueue(io.tasks)
        self._cut_offset: int | None = None  # no checkpoint may claim more
        self._coming_start: tuple[int, asyncio.Future[None]] | None = None
        self._replacements = 0  # a count, by which a reader learns that its files have gone
        self.is_swapping = False
        self._cold_reads: asyncio.Lock | None = None
        self._active = self.segments.all[0]
        self._parent: ParentDirectory[Any] = parent
        self._flusher = Flusher(self)
        self._wall_ms = io.clock.wall_ms
        self._has_folder = self._has_active_file = False

    @property
    def checkpoint_entry(self) -> CheckpointEntry:
        entry = CheckpointEntry(
            self.flushed_offset, self.high_watermark, self.cleaned_offset, self.delete_horizon_ms
        )
        if (cut := self._cut_offset) is None:
            return entry
        return CheckpointEntry(min(entry[0], cut), min(entry[1], cut), min(entry[2], cut), entry[3])

    @property
    def size(self) -> int:
        return sum(segment.size for segment in self.segments.all)

    @property
    def last_stable_offset(self) -> int:
        offset = self.producer_state.stable_offset(self.high_watermark)
        return offset if offset > self.log_start_offset else self.log_start_offset

    @property
    def last_batch_epoch(self) -> int:
        return self.epoch_cache.epoch_at(self.log_end_offset - 1)

    def end_offset_for_epoch(self, epoch: int) -> tuple[int, int]:
        return self.epoch_cache.end_of(epoch, self.log_start_offset, self.log_end_offset)

    # Files

    @guarded
    def roll(self) -> None:
        self._roll()

    @guarded
    def save(self) -> None:
        """Write the indexes and the producer state, so that the next start need not scan."""
        segment = self._active
        if segment.size - segment.saved_size >= _NOT_WORTH_SAVING_BYTES:
            self._save()

    async def flush(self) -> None:
        """Make all that has been appended survive a power loss."""
        await self._flusher.flush()

    async def correct_checkpoint(self) -> None:
        """Do in a worker what the first use of the folder would otherwise do on the loop."""
        if not self._has_folder:
            with self._reporting():
                await self._parent.lower_checkpoint(self)

    @guarded
    def create_active_file(self) -> None:
        if not self._has_active_file:
            self._create_active_file()

    def mark_flushed(self, offset: int) -> None:
        self.flushed_offset = offset
        self._parent.flushed(self)

    @guarded
    def mark_purged(self, offset: int) -> None:
        """Store `purged_offset`, in place. The next flush makes it durable."""
        self.create_active_file()
        self._write_purged(offset)

    def _save(self, *, indexes: bool = True) -> None:
        """The summary goes last: it vouches for the rest. All of them can be rebuilt."""
        segment, snapshots = self._active, self.segments.snapshots
        with unless_short():
            if not self.epoch_cache.saved:
                path = f"{self.path}/{files.EPOCHS_FILE}"
                files.write_atomically(self.io.disk, path, self.epoch_cache.encode(), durable=False)
                self.epoch_cache.saved = True
            snapshots.write(segment.next_offset, self.producer_state)
            if indexes:
                segment.save()
            superseded = segment.base_offset + 1, segment.next_offset - 1
            if snapshots.only(*superseded).offsets:
                self.change(partial(self._remove_snapshots, *superseded))
        if segment.size >= WORTH_SYNCING_BYTES:
            paths = [*segment.derived_paths, f"{self.path}/{files.EPOCHS_FILE}"]
            self._flusher.small_files.update(dict.fromkeys(paths))
            self._flusher.has_new_names = True

    def _roll(self, *, keeps_segment: bool = True) -> LogSegment:
        if self._active.size:
            self._save(indexes=keeps_segment)
            segment = LogSegment(self.io, self.path, self.log_end_offset)
            self.io.files.close(self._active.path)
            self.io.files.get(segment.path, create=True)
            self.segments.all.append(segment)
            self._activate(segment)
            # Once the older segments are deleted, only this snapshot knows their producers.
            self._flusher.small_files[self.segments.snapshots.path(segment.base_offset)] = None
            self._flusher.has_new_names = True
            self._flusher.start()
        return self._active

    def _activate(self, segment: LogSegment) -> None:
        self._active = segment
        jitter_ms = min(self.config.segment_jitter_ms, self.config.segment_ms)
        segment.jitter_ms = self.io.ports.random.randrange(jitter_ms) if jitter_ms else 0

    def _create_active_file(self) -> None:
        if not self._has_folder:
            self._parent.create_folder(self)
            self._flusher.folder_is_new = self._has_folder = True
        self.io.files.get(self._active.path, create=True)
        self._flusher.has_new_names = self._has_active_file = True

    async def _create_files(self) -> None:
        if not self._has_folder:
            await self._parent.lower_checkpoint(self)
            self.check_usable()
        self._create_active_file()

    async def _write_start(self, offset: int) -> None:
        if not self._has_active_file:
            await self._create_files()
        path, content = f"{self.path}/{files.START_FILE}", files.seal(b"%d\n" % offset)
        await self._in_worker(partial(files.write_atomically, self.io.disk, path, content))

    def _write_purged(self, offset: int) -> None:
        path = f"{self.path}/{files.PURGED_FILE}"
        files.write_from(self.io.disk, path, 0, [files.seal(b"%020d\n" % offset)])
        self.purged_offset = offset
        self._flusher.small_files[path] = None
        self._flusher.has_new_names = True

    async def _remove_snapshots(self, low: int, high: int) -> None:
        """They stay listed until they are gone, so that a cut cannot miss one."""
        some = self.segments.snapshots.only(low, high)
        if offsets := list(some.offsets):
            await self._in_worker(partial(some.remove, 0))
            self.segments.snapshots.forget(offsets)

    def _is_straddled_by(self, first: BatchHeader) -> bool:
        return first.base_offset < self.log_end_offset < first.next_offset and not self.size

    # Work off the loop, and failures

    def change(self, work: Callable[[], Awaitable[None]]) -> "asyncio.Future[None]":
        """Do work that changes the files, after all such work so far, unless the log is closed."""

        async def run() -> None:
            with self._reporting():
                await work()

        return self.changes.add(run)

    def close(self, reason: str) -> None:
        """Refuse every further call. Nothing is written."""
        self.error = self.error or reason

    def check_usable(self) -> None:
        if self.error is not None:
            raise KafkaError(ErrorCode.KAFKA_STORAGE_ERROR, self.error)

    def refusal(self, error: OSError | Damage | Unrecoverable) -> KafkaError:
        """Report trouble with this log's files, and return the answer for the caller."""
        if isinstance(error, OSError):
            return self.io.refusal(error)
        message = str(error)
        if isinstance(error, Unrecoverable):
            self.close(message)
            self._parent.went_offline(self)
            return KafkaError(ErrorCode.KAFKA_STORAGE_ERROR, message)
        if message != self._reported_damage:
            self._reported_damage = message
            logger.error("%s", message)
        return KafkaError(ErrorCode.CORRUPT_MESSAGE, message)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        """As `guarded`, around work that awaits. A log closed meanwhile has lost its files."""
        self.check_usable()
        try:
            yield
        except (OSError, Damage, Unrecoverable) as error:
            self.check_usable()
            raise self.refusal(error) from None

    async def _in_worker(self, work: Callable[[], T], *, fatal: bool = False) -> T:
        """With `fatal`, the files no longer match the log after an error, even a shortage."""
        try:
            result = await self.io.change(work)
        except OSError as error:
            self.check_usable()
            if fatal:
                raise self.io.refusal(error, fatal=True) from None
            raise
        self.check_usable()
        return result
