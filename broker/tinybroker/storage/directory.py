"""One data directory: its lock, format version, id, checkpoint and logs."""

import logging
import re
from collections.abc import Callable
from functools import partial

from tinybroker.config.topic import TopicConfig
from tinybroker.errors import StartupError
from tinybroker.ports import Ports
from tinybroker.ports.disk import Lock
from tinybroker.ports.tasks import Tasks
from tinybroker.storage.checkpoint import Checkpoint, LogKey
from tinybroker.storage.files import (
    make_dirs_durably,
    read_file,
    seal,
    unseal,
    write_atomically,
    write_from,
)
from tinybroker.storage.folders import (
    INCOMING_FILE,
    METADATA_FILE,
    decode_metadata,
    encode_metadata,
    folder_names,
    parse_folder_name,
)
from tinybroker.storage.log import Log
from tinybroker.storage.open_files import OpenFiles
from tinybroker.storage.readable_log import Marks
from tinybroker.storage.volume import Volume

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1

_NO_MARKS = Marks()
_TRASH_NAME = re.compile(r"[0-9a-f]{16}-delete")


class Directory:
    def __init__(
        self,
        ports: Ports,
        tasks: Tasks,
        path: str,
        files: OpenFiles,
        on_offline: Callable[[list[Log]], None],
    ) -> None:
        self.path = path
        self.volume = Volume(ports, tasks, path, files, self._fail)
        self.logs: dict[LogKey, Log] = {}
        self.id = b""
        self.intact = False
        """Whether it was there before, and holds all that its checkpoint says."""
        self.clean_broker_epoch = -1
        self._disk = ports.disk
        self._on_offline = on_offline
        self._checkpoint = Checkpoint(ports.disk, f"{path}/log-checkpoint")
        self._marker_path = f"{path}/clean-shutdown"
        self._lock: Lock | None = None
        self._loading = True
        self._names: set[str] = set()  # those that are taken, in lower case

    def claim(self) -> None:
        """Lock the directory, and make sure that it is ours to use. Nothing in it is changed."""
        disk, path = self._disk, self.path
        make_dirs_durably(disk, path)
        try:
            self._lock = disk.lock(f"{path}/.lock")
        except BlockingIOError:
            raise StartupError(f"The data directory {path!r} is in use by another node") from None
        version = read_file(disk, f"{path}/format-version")
        if version is None:
            if disk.exists(f"{path}/meta.properties"):
                raise StartupError(
                    f"The data directory {path!r} belongs to Apache Kafka; use an empty one"
                )
        elif not re.fullmatch(rb"\s*[1-9][0-9]{0,8}\s*", version):
            raise StartupError(f"{path + '/format-version'!r} does not hold a version number")
        elif int(version) > FORMAT_VERSION:
            raise StartupError(
                f"The data directory {path!r} has format version {int(version)}, but this release "
                f"reads only up to {FORMAT_VERSION}; upgrade tinybroker"
            )

    def load(self, config: TopicConfig) -> None:
        """Recover every log. Each has `config` until the store is told its topic's."""
        disk, path = self._disk, self.path
        stored_id = unseal(read_file(disk, f"{path}/directory-id"))
        self.intact = stored_id is not None
        if not disk.exists(f"{path}/format-version"):
            write_atomically(disk, f"{path}/format-version", b"%d\n" % FORMAT_VERSION)
        if stored_id is None:
            stored_id = self.volume.ports.random.randbytes(16).hex().encode() + b"\n"
            write_atomically(disk, f"{path}/directory-id", seal(stored_id))
        self.id = bytes.fromhex(stored_id.decode())
        self.intact &= self._checkpoint.load()
        marker = read_file(disk, self._marker_path)
        if marker is not None:
            self.clean_broker_epoch = int(unseal(marker) or -1)
            disk.remove(self._marker_path)
            disk.sync_dir(path)
        claimed = self._checkpoint.durable
        for name in disk.list_dir(path):
            self._names.add(name.lower())
            if _TRASH_NAME.fullmatch(name):
                self.volume.discard(f"{path}/{name}")
            elif (parsed := parse_folder_name(name)) and disk.is_dir(f"{path}/{name}"):
                self._load_log(name, *parsed, config, claimed)
        for key, marks in claimed.items():
            log = self.logs.get(key)
            if log is None or log.log_end_offset < marks.high_watermark:
                self.intact = False
        self._loading = False

    def note_siblings(self, directories: "list[Directory]") -> None:
        """Remember the node's other directories, so that dropping one from `log.dirs` shows."""
        ids = sorted(f"{other.id.hex()}\n" for other in directories if other is not self)
        path, content = f"{self.path}/other-directories", "".join(ids).encode()
        if (read_file(self._disk, path) or b"") != content:
            self.intact = False
            write_atomically(self._disk, path, content)

    def add(self, topic: str, topic_id: bytes, index: int, config: TopicConfig) -> Log:
        path = self.free_path(topic, topic_id, index)
        log = Log(self.volume, self, path, config, topic=topic, topic_id=topic_id, index=index)
        self.logs[topic_id, index] = log
        return log

    def delete(self, log: Log) -> None:
        del self.logs[log.topic_id, log.index]
        log.close("The partition has been deleted")
        if self.volume.error is None:
            try:
                self.remove_folder(log.path)
            except OSError as error:
                self.volume.refusal(error)

    def free_path(self, topic: str, topic_id: bytes, index: int) -> str:
        """Reserve a name for a partition's folder."""
        names = folder_names(topic, topic_id, index)
        name = next((name for name in names if name.lower() not in self._names), None)
        name = name or f"{self._random_name()}-{index}"
        self._names.add(name.lower())
        return f"{self.path}/{name}"

    def trash_path(self) -> str:
        """A new name that marks a folder as rubbish."""
        return f"{self.path}/{self._random_name()}-delete"

    def remove_folder(self, path: str) -> None:
        self.volume.files.close_under(path)
        if self._disk.exists(path):
            trash = self.trash_path()
            self._disk.rename(path, trash)
            self.volume.discard(trash)
        self._names.discard(path.rpartition("/")[2].lower())

    def expect(self, log: Log) -> None:
        """Checkpoint a log that is about to move here."""
        entries = {**self._entries(), (log.topic_id, log.index): log.marks}
        self._checkpoint.write(self._checkpoint.begin(entries), entries)

    def settle_moves(self, others: "list[Directory]") -> None:
        """Undo or finish the moves to this directory that a crash interrupted."""
        for key, log in list(self.logs.items()):
            if not self._disk.exists(f"{log.path}/{INCOMING_FILE}"):
                continue
            if any(key in other.logs for other in others if other is not self):
                self.delete(log)
                self._disk.sync_dir(self.path)
            else:
                for other in others:
                    if other.volume.error is None:
                        self._disk.sync_dir(other.path)
                self._disk.remove(f"{log.path}/{INCOMING_FILE}")
                self._disk.sync_dir(log.path)

    def set_superseded_aside(self, kept: dict[LogKey, Log]) -> None:
        """Give up each log of which another directory holds the copy that is `kept`."""
        for key, log in list(self.logs.items()):
            if kept[key] is log:
                continue
            self.intact = False  # it may have had records that the other copy lacks
            del self.logs[key]
            log.close("Another data directory has a newer copy")
            stray = self._make_stray(log.path.rpartition("/")[2])
            self._disk.sync_dir(self.path)
            logger.warning(
                "%r holds a newer copy of the partition in %r, which is moved to %r",
                kept[key].path,
                log.path,
                stray,
            )

    async def checkpoint(self) -> None:
        """Write the logs' marks off the loop, if they have changed. Raises `KafkaError`."""
        entries = self._entries()
        if self.volume.error is None and not self._checkpoint.is_current(entries):
            write = partial(self._checkpoint.write, self._checkpoint.begin(entries), entries)
            await self._in_worker(write)

    async def mark_clean(self, broker_epoch: int) -> None:
        marker = b"%d\n" % broker_epoch
        await self._in_worker(
            partial(write_atomically, self._disk, self._marker_path, seal(marker))
        )

    def release(self) -> None:
        for log in self.logs.values():
            log.close("The node has stopped")
        self.volume.close("The node has stopped")
        if self._lock is not None:
            self._lock.close()
            self._lock = None

    def create_folder(self, log: Log) -> None:
        self.lower_checkpoint(log)  # it may still describe a replica that was here before
        path, content = f"{log.path}/{METADATA_FILE}", encode_metadata(log.topic_id)
        self._disk.make_dirs(log.path)
        if read_file(self._disk, path) != content:
            write_from(self._disk, path, 0, [content])

    def lower_checkpoint(self, log: Log) -> None:
        if self._checkpoint.is_ahead_of((log.topic_id, log.index), log.marks):
            self._write_checkpoint()

    def flushed(self, log: Log) -> None:
        """The next periodic checkpoint will have it."""

    def went_offline(self, log: Log) -> None:
        logger.error("%s; the partition is offline on this node", log.error)
        self._on_offline([log])

    def _load_log(
        self, name: str, topic: str, index: int, config: TopicConfig, claimed: dict[LogKey, Marks]
    ) -> None:
        path = f"{self.path}/{name}"
        topic_id = decode_metadata(read_file(self._disk, f"{path}/{METADATA_FILE}"))
        if topic_id is None:
            self._set_aside(name)
            return
        if (topic_id, index) in self.logs:
            twin = self.logs[topic_id, index].path
            raise StartupError(f"{twin!r} and {path!r} hold the same partition; remove one")
        log = Log(self.volume, self, path, config, topic=topic, topic_id=topic_id, index=index)
        self.logs[topic_id, index] = log
        marks = claimed.get((topic_id, index), _NO_MARKS)
        log.recover(marks, same_boot=self._checkpoint.same_boot)
        if log.error is not None:
            self.intact = False
            logger.error("%s; the partition is offline on this node", log.error)

    def _set_aside(self, name: str) -> None:
        """A directory without a topic id: its first flush never came, or it is not ours."""
        disk, path = self._disk, f"{self.path}/{name}"
        names = disk.list_dir(path)
        if names in ([], [METADATA_FILE]):
            disk.remove_tree(path)
            self._names.discard(name.lower())
        elif any(re.fullmatch(r"[0-9]{20}\.log", name) for name in names):
            stray = self._make_stray(name)
            logger.warning("%r has no sound %s, so it is moved to %r", path, METADATA_FILE, stray)

    def _make_stray(self, name: str) -> str:
        """Give a folder a name under which it is neither loaded nor deleted."""
        path, stray = f"{self.path}/{name}", f"{self.path}/{name[:200]}.{self._random_name()}-stray"
        self.volume.files.close_under(path)
        self._disk.rename(path, stray)
        self._names.discard(name.lower())
        return stray

    def _entries(self) -> dict[LogKey, Marks]:
        # While logs are being loaded, those still to come must keep their entries.
        entries = dict(self._checkpoint.durable) if self._loading else {}
        for key, log in self.logs.items():
            marks = log.marks
            if marks != _NO_MARKS or key in entries:
                entries[key] = marks
        return entries

    def _write_checkpoint(self) -> None:
        entries = self._entries()
        self._checkpoint.write(self._checkpoint.begin(entries), entries)

    async def _in_worker(self, work: Callable[[], None]) -> None:
        try:
            await self.volume.ports.workers.run(work)
        except OSError as error:
            raise self.volume.refusal(error) from None

    def _random_name(self) -> str:
        return self.volume.ports.random.randbytes(8).hex()

    def _fail(self, message: str) -> None:
        for log in self.logs.values():
            log.close(message)
        self._on_offline(list(self.logs.values()))
