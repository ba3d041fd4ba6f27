"""All the partition logs of one node, over its data directories."""

from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from tinybroker.config.broker import BrokerConfig
from tinybroker.config.topic import TopicConfig
from tinybroker.errors import StartupError
from tinybroker.log.storage.checkpoint import LogKey
from tinybroker.log.storage.directory import LogDirectory
from tinybroker.log.storage.directory_io import OpenFiles, is_shortage
from tinybroker.log.storage.files import normal_path
from tinybroker.log.storage.leader_epoch_cache import NO_EPOCH
from tinybroker.log.storage.maintenance import LogMaintenance
from tinybroker.log.storage.unified_log import UnifiedLog
from tinybroker.ports import Ports
from tinybroker.ports.signal import Signal
from tinybroker.ports.tasks import Tasks
from tinybroker_protocol.errors import ErrorCode, KafkaError

_PARALLEL_FLUSHES = 4


class DirectoryReport(NamedTuple):
    path: str
    error: str | None
    total_bytes: int
    usable_bytes: int
    logs: list[UnifiedLog]


class LogManager:
    """Opens, creates and deletes logs. They go by topic id, so a re-created topic starts empty."""

    def __init__(
        self,
        ports: Ports,
        tasks: Tasks,
        config: Callable[[], BrokerConfig],
        *,
        max_open_files: int = 32,
    ) -> None:
        self.previous_broker_epoch = -1
        """The broker epoch of the last run, if it stopped cleanly and all its data is here."""
        self.intact = False
        """No directory is new or has failed, and no log is shorter than its checkpoint says."""
        self.on_offline: Callable[[list[UnifiedLog]], None] | None = None
        self._ports = ports
        self._tasks = tasks
        self._config = config
        self._files = OpenFiles(ports.disk, max_open_files)
        self._directories: list[LogDirectory] = []
        self._logs: dict[LogKey, UnifiedLog] = {}
        self._moving: set[LogKey] = set()
        self._in_use: dict[LogKey, UnifiedLog] = {}  # the logs whose topic's settings are known
        self._moved = Signal(ports.clock)
        self._unread = ""
        self._is_open = False
        self._maintenance = LogMaintenance(ports, tasks, config, self._directories, self._in_use)

    def open(self, on_locked: Callable[[list[str]], object] = lambda paths: None) -> None:
        """Lock the directories and recover their logs. Raises `StartupError`."""
        try:
            self._open(on_locked)
        except BaseException:
            self.abort()
            raise

    def start(self) -> None:
        self._files.may_block = False
        self._maintenance.start()

    @property
    def directory_ids(self) -> list[bytes]:
        return [directory.id for directory in self._usable()]

    @property
    def directory_stamps(self) -> list[str]:
        return sorted(directory.stamp for directory in self._usable())

    def get(self, topic_id: bytes, partition: int) -> UnifiedLog | None:
        return self._logs.get((topic_id, partition))

    def logs(self) -> list[UnifiedLog]:
        return list(self._logs.values())

    def identify(self, topic_ids: Mapping[str, bytes], deleted: Container[str] = ()) -> None:
        """Deal with the folders whose topic id is damaged, given the id of each topic by its name
        and the names of those that were `deleted` while the node was down."""
        by_folder = {**{each.hex(): each for each in topic_ids.values()}, **topic_ids}
        config = TopicConfig.resolve(self._config(), {})
        for directory in self._usable():
            before = set(directory.logs)
            try:
                with self._files.blocking():  # a repair is part of the start
                    directory.identify(by_folder, deleted, self._logs, config)
            except OSError as error:
                self._unread = f"Cannot use the data directory {directory.path!r}: {error}"
                directory.io.refusal(error, fatal=True)
            for key in before.difference(directory.logs):
                del self._logs[key]
            self._logs.update(directory.logs)

    def get_or_create(
        self, topic: str, topic_id: bytes, partition: int, config: TopicConfig, *, new: bool = False
    ) -> UnifiedLog:
        """`new` says that the replica cannot be in a directory which could not be read."""
        log = self.get(topic_id, partition)
        if log is None:
            usable = self._usable()
            if not usable or (self._unread and not new):
                message = self._unread or "No data directory can be used"
                raise KafkaError(ErrorCode.KAFKA_STORAGE_ERROR, message)
            for directory in () if new else usable:
                directory.check_links(topic, topic_id, partition)
            directory = min(usable, key=lambda directory: len(directory.logs))
            log = self._logs[topic_id, partition] = directory.add(
                topic, topic_id, partition, config
            )
        log.topic, log.config = topic, config
        log.check_usable()
        log.resume_flushing()
        self._in_use[topic_id, partition] = log
        return log

    def delete(self, topic_id: bytes, partition: int) -> None:
        log = self._logs.pop((topic_id, partition), None)
        if log is not None:
            self._in_use.pop((topic_id, partition), None)
            self._home_of(log).delete(log)
            self._maintenance.checkpoint_soon()

    def set_aside(self, log: UnifiedLog, reason: str) -> None:
        """As `delete`, but the folder stays, under a name that is never loaded."""
        home = self._home_of(log)
        del self._logs[log.topic_id, log.partition]
        self._in_use.pop((log.topic_id, log.partition), None)
        try:
            home.set_aside(log, reason)
        except OSError as error:
            home.io.refusal(error)
        self._maintenance.checkpoint_soon()

    async def move(self, log: UnifiedLog, path: str) -> None:
        """Move a log to another of the directories. It stays in use, as the same object."""
        from tinybroker.log.storage.moving import LogMove

        path, key = normal_path(path), (log.topic_id, log.partition)
        target = next((each for each in self._directories if each.path == path), None)
        if target is None:
            raise KafkaError(ErrorCode.LOG_DIR_NOT_FOUND, f"{path!r} is not one of log.dirs")
        await self._moved.until(lambda: key not in self._moving)
        log.check_usable()
        if target.io.error is not None:
            raise KafkaError(ErrorCode.KAFKA_STORAGE_ERROR, target.io.error)
        if key not in target.logs:
            self._moving.add(key)
            try:
                await LogMove(log, self._home_of(log), target).run()
            finally:
                self._moving.remove(key)
                self._moved.notify()
                self._maintenance.checkpoint_soon()

    def describe(self) -> list[DirectoryReport]:
        reports = []
        for directory in self._directories:
            io, space = directory.io, (-1, -1)
            if io.error is None:
                try:
                    space = io.disk.space(directory.path)
                except OSError as error:
                    io.refusal(error)
            logs = list(directory.logs.values())
            reports.append(DirectoryReport(directory.path, io.error, *space, logs))
        return reports

    def roll_all(self) -> None:
        for log in self._in_use.values():
            with suppress(KafkaError):
                log.roll()

    async def checkpoint(self) -> None:
        """Write the recovery points and high watermarks now."""
        await self._maintenance.checkpoint()

    async def catch_up(self) -> None:
        """Do all the retention, expiry and compaction that is due now."""
        await self._maintenance.catch_up()

    async def compact(self, topic: str) -> None:
        """Compact all that a topic's logs allow, whatever their dirty ratio."""
        await self._maintenance.compact(
            [log for log in self._in_use.values() if log.topic == topic]
        )

    async def close(self, broker_epoch: int) -> None:
        """Flush, and mark the stop as clean. An epoch of -1 keeps that of the last run."""
        try:
            await self._maintenance.stop()
            logs = iter(self.logs())
            for flushing in [self._tasks.spawn(_finish(logs)) for _ in range(_PARALLEL_FLUSHES)]:
                await flushing
            epoch = broker_epoch if broker_epoch >= 0 else self.previous_broker_epoch
            await self.checkpoint()
            if all(log.flushed_offset >= log.log_end_offset for log in self.logs()):
                for directory in self._usable():
                    with suppress(KafkaError):
                        await directory.mark_clean(epoch)
        finally:
            self.abort()

    def abort(self) -> None:
        """Close the files and locks, and write nothing."""
        self._is_open = False
        for directory in self._directories:
            directory.release()

    def _open(self, on_locked: Callable[[list[str]], object]) -> None:
        config = self._config()
        paths = [normal_path(path) for path in config.log_dirs]
        for path in paths:
            if paths.count(path) > 1:
                raise StartupError(f"log.dirs names {path!r} more than once")
            self._directories.append(
                LogDirectory(self._ports, self._tasks, path, self._files, self._went_offline)
            )
        default_config = TopicConfig.resolve(config, {})
        self._for_usable(LogDirectory.claim)
        on_locked([directory.path for directory in self._usable()])
        self._for_usable(lambda directory: directory.load(default_config))
        self._for_usable(lambda directory: directory.recover_moves(self._directories))
        for directory in self._directories:
            for key, log in directory.logs.items():
                if key not in self._logs or _is_newer(log, self._logs[key]):
                    self._logs[key] = log
        self._for_usable(lambda directory: directory.set_superseded_aside(self._logs))
        for directory in self._directories:  # one that has failed leaves its copies where they are
            directory.logs = {k: log for k, log in directory.logs.items() if self._logs[k] is log}
        if not self._unread:
            self._for_usable(lambda directory: directory.note_siblings(self._directories))
        self.intact = not self._unread and all(each.intact for each in self._directories)
        epochs = {directory.clean_broker_epoch for directory in self._directories}
        if self.intact and len(epochs) == 1:
            self.previous_broker_epoch = epochs.pop()
        self._is_open = True

    def _for_usable(self, step: Callable[[LogDirectory], None]) -> None:
        for directory in self._usable():
            try:
                step(directory)
            except (OSError, KafkaError) as error:
                self._unread = f"Cannot use the data directory {directory.path!r}: {error}"
                passes = isinstance(error, OSError) and is_shortage(error)  # so it fails nothing
                if passes or self._usable() in ([], [directory]):
                    raise StartupError(self._unread) from None
                if isinstance(error, OSError):
                    directory.io.refusal(error, fatal=True)

    def _home_of(self, log: UnifiedLog) -> LogDirectory:
        return next(
            each for each in self._directories if (log.topic_id, log.partition) in each.logs
        )

    def _usable(self) -> list[LogDirectory]:
        return [directory for directory in self._directories if directory.io.error is None]

    def _went_offline(self, logs: list[UnifiedLog]) -> None:
        def report() -> None:
            if not self._is_open:
                return
            if not self._usable():
                self._tasks.crash(StartupError(str(self._directories[-1].io.error)))
            elif self.on_offline is not None:
                self.on_offline(logs)

        if self._is_open:
            self._tasks.soon(report)


def _is_newer(log: UnifiedLog, other: UnifiedLog) -> bool:
    """Of two copies of a partition. A directory that has failed cannot delete the one it has."""
    if (log.error is None) != (other.error is None):
        return log.error is None
    epoch, other_epoch = log.last_batch_epoch, other.last_batch_epoch
    if epoch != other_epoch and NO_EPOCH not in (epoch, other_epoch):
        return epoch > other_epoch
    end, other_end = log.log_end_offset, other.log_end_offset
    return (end, log.log_start_offset) > (other_end, other.log_start_offset)


async def _finish(logs: Iterator[UnifiedLog]) -> None:
    for log in logs:
        await log.changes.emptied()
        with suppress(KafkaError):
            log.save()
            await log.flush()
            await log.changes.emptied()
            log.close("The node is stopping")
