"""One data directory: its lock, format version, id, checkpoint and logs."""

import asyncio
import logging
import re
from collections.abc import Callable, Container, Iterable, Mapping
from contextlib import suppress
from functools import partial
from operator import ne

from tinybroker.config.topic import TopicConfig
from tinybroker.errors import StartupError
from tinybroker.log.storage.checkpoint import CheckpointEntry, CheckpointFile, LogKey
from tinybroker.log.storage.directory_io import DirectoryIO, OpenFiles
from tinybroker.log.storage.files import (
    INCOMING_FILE,
    METADATA_FILE,
    make_dirs_durably,
    read_file,
    seal,
    unseal,
    write_atomically,
    write_from,
)
from tinybroker.log.storage.folder_names import folder_names, parse_folder_name
from tinybroker.log.storage.folders import (
    DELETED,
    TRASH_NAME,
    PartitionFolders,
    decode_metadata,
    encode_metadata,
)
from tinybroker.log.storage.unified_log import UnifiedLog
from tinybroker.ports import Ports
from tinybroker.ports.disk import Disk, Lock
from tinybroker.ports.tasks import Tasks
from tinybroker_protocol.errors import ErrorCode, KafkaError

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1

_EMPTY_ENTRY = CheckpointEntry()
_MAX_DAMAGED_ID_BYTES = 4  # two random ids are this alike about once in 10**25


class LogDirectory:
    """One of `log.dirs`, with a folder for each partition. One node at a time has its lock."""

    def __init__(
        self,
        ports: Ports,
        tasks: Tasks,
        path: str,
        files: OpenFiles,
        on_offline: Callable[[list[UnifiedLog]], None],
    ) -> None:
        self.path = path
        self.io = DirectoryIO(ports, tasks, path, files, self._fail)
        self.folders = PartitionFolders(self.io, ports.disk, path)
        self.logs: dict[LogKey, UnifiedLog] = {}
        self.id = b""
        self.stamp = ""
        """Tells it from a copy, which has the same `id`."""
        self.intact = False
        """Whether it was there before, and nothing is missing. If not, it has a new `id`."""
        self.clean_broker_epoch = -1
        self._disk = ports.disk
        self._on_offline = on_offline
        self._checkpoint_path = f"{path}/log-checkpoint"
        self._checkpoint = CheckpointFile(ports.disk, self._checkpoint_path)
        self._marker_path = f"{path}/clean-shutdown"
        self._lock: Lock | None = None
        self._loading = True
        self._checkpointing = asyncio.Lock()
        self._unidentified: dict[str, tuple[str, int]] = {}  # folders with no readable topic id
        self._unmatched: dict[LogKey, CheckpointEntry] = {}  # entries that no folder was found for
        self.broken_links: dict[str, str] = {}
        """The name of each partition's folder that is a link to nothing, and where it leads."""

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
        """Recover every log. Each has `config` until `LogManager` is told its topic's."""
        disk, path = self._disk, self.path
        stored_id = self._read_sealed(f"{path}/directory-id")
        self.intact = stored_id is not None
        if not disk.exists(f"{path}/format-version"):
            write_atomically(disk, f"{path}/format-version", b"%d\n" % FORMAT_VERSION)
        if stored_id is None:
            self._take_new_id()
        else:
            self.id = bytes.fromhex(stored_id.decode())
            self.stamp = disk.file_stamp(f"{path}/directory-id")
        marked = disk.exists(self._marker_path)
        if disk.exists(self._checkpoint_path):
            self.folders.counted.add(self._checkpoint_path)
        if not self._checkpoint.load() or (marked and not self.folders.counted):
            self._note_loss()
        if marked:
            self.clean_broker_epoch = int(self._read_sealed(self._marker_path) or -1)
            disk.remove(self._marker_path)
            disk.sync_dir(path)
        claimed = self._checkpoint.durable
        for name in disk.list_dir(path):
            self.folders.names.add(name.lower())
            if TRASH_NAME.fullmatch(name):
                self.io.discard(f"{path}/{name}")
            elif (parsed := parse_folder_name(name)) and disk.is_dir(f"{path}/{name}"):
                self._load_log(name, *parsed, config, claimed)
            elif parsed and (target := disk.link_target(f"{path}/{name}")) is not None:
                self.broken_links[name] = target
        self._unmatched = {key: entry for key, entry in claimed.items() if key not in self.logs}
        # A folder is made with its first segment, so one without any is as good as gone.
        self.folders.counted.update(
            log.path for log in self.logs.values() if disk.exists(log.segments.all[0].path)
        )
        # After a clean stop the checkpoint names every log, and the count may not have been synced.
        count = 0 if marked else self.folders.stored_count()
        if len(self.folders.counted) < count or any(map(self._is_short, claimed)):
            self._note_loss()
        self._loading = False
        self.folders.begin_storing_count()

    def identify(
        self,
        topic_ids: Mapping[str, bytes],
        deleted: Container[str],
        known: Container[LogKey],
        config: TopicConfig,
    ) -> None:
        """Repair each `partition.metadata` that is damaged, or else set its folder aside.

        The file has no checksum, and the folder's name may be that of a deleted topic too. It is
        taken for today's topic if the file nearly has its id, if the checkpoint has the id and no
        other folder does, or if neither a deletion nor a power loss has come in between.
        """
        for key, log in list(self.logs.items()):
            topic_id = topic_ids.get(log.topic)
            if topic_id and _is_near(topic_id, key[0]) and (topic_id, key[1]) not in known:
                del self.logs[key]
                log.close(f"Its {METADATA_FILE} is damaged")
                self._repair(log.path.rpartition("/")[2], log.topic, (topic_id, key[1]), config)
        for name, (topic, partition) in list(self._unidentified.items()):
            key = topic_ids.get(topic, b""), partition
            undisturbed = self._checkpoint.same_boot and topic in topic_ids and topic not in deleted
            if (undisturbed or key in self._unmatched) and not (key in known or key in self.logs):
                self._repair(name, topic, key, config)
            else:
                self._give_up_on(name)
            del self._unidentified[name]
        self._unmatched = {}

    def check_links(self, topic: str, topic_id: bytes, partition: int) -> None:
        """Refuse to make a log anew whose folder may be on a volume that is not there."""
        for name in folder_names(topic, topic_id, partition):
            if name in self.broken_links:
                raise KafkaError(
                    ErrorCode.KAFKA_STORAGE_ERROR,
                    f"{self.path + '/' + name!r} is a link to {self.broken_links[name]!r}, "
                    "which is missing; restore that, or remove the link",
                )

    def note_siblings(self, directories: "list[LogDirectory]") -> None:
        """Remember the node's other directories, so that dropping one from `log.dirs` shows."""
        ids = sorted(f"{other.id.hex()}\n" for other in directories if other is not self)
        path, content = f"{self.path}/other-directories", "".join(ids).encode()
        if (read_file(self._disk, path) or b"") != content:
            if self.intact:
                logger.info("The other data directories are not those that %r lists", path)
            self.intact = False
            write_atomically(self._disk, path, content)

    def add(self, topic: str, topic_id: bytes, partition: int, config: TopicConfig) -> UnifiedLog:
        path = self.folders.free_path(topic, topic_id, partition)
        log = UnifiedLog(
            self.io, self, path, config, topic=topic, topic_id=topic_id, partition=partition
        )
        self.logs[topic_id, partition] = log
        return log

    def delete(self, log: UnifiedLog) -> None:
        del self.logs[log.topic_id, log.partition]
        log.close("The partition has been deleted")
        if self.io.error is None:
            try:
                self.folders.remove(log.path)
            except OSError as error:
                self.io.refusal(error)
        self.folders.hold_name(log)

    def set_aside(self, log: UnifiedLog, reason: str) -> None:
        """Give up a log but keep its files. Raises `OSError`."""
        del self.logs[log.topic_id, log.partition]
        log.close(f"The partition has been set aside: {reason}")
        if self.io.error is None and self._disk.exists(log.path):
            stray = self.folders.make_stray(log.path.rpartition("/")[2])
            self._disk.sync_dir(self.path)
            logger.warning("%r is moved to %r: %s", log.path, stray, reason)

    def expect(self, log: UnifiedLog) -> None:
        """Checkpoint a log that is about to move here."""
        entries = {**self._entries(), (log.topic_id, log.partition): log.checkpoint_entry}
        self._checkpoint.write(self._checkpoint.begin(entries), entries)

    def recover_moves(self, others: "list[LogDirectory]") -> None:
        """Undo or finish the moves to this directory that a crash interrupted."""
        for key, log in list(self.logs.items()):
            if not self._disk.exists(f"{log.path}/{INCOMING_FILE}"):
                continue
            if any(key in other.logs for other in others if other is not self):
                self.delete(log)
                self._disk.sync_dir(self.path)
            else:
                for other in others:
                    if other.io.error is None:
                        self._disk.sync_dir(other.path)
                self._disk.remove(f"{log.path}/{INCOMING_FILE}")
                self._disk.sync_dir(log.path)

    def set_superseded_aside(self, kept: dict[LogKey, UnifiedLog]) -> None:
        """Give up each log of which another directory holds the copy that is `kept`."""
        for key, log in list(self.logs.items()):
            if kept[key] is not log:
                self._note_loss()  # it may have had records that the other copy lacks
                self.set_aside(log, f"{kept[key].path!r} holds a newer copy of the partition")

    async def checkpoint(self) -> None:
        """Write the checkpoint off the loop, if it has changed. Raises `KafkaError`."""
        async with self._checkpointing:
            with self.io.reporting_errors():
                await self._write_checkpoint_if_changed()

    async def _write_checkpoint_if_changed(self) -> None:
        entries = self._entries()
        if self.io.error is None and not self._checkpoint.is_current(entries):
            write = partial(self._checkpoint.write, self._checkpoint.begin(entries), entries)
            await self.io.ports.workers.run(write)
            self.folders.count(self._checkpoint_path)

    async def mark_clean(self, broker_epoch: int) -> None:
        marker = b"%d\n" % broker_epoch
        await self._in_worker(
            partial(write_atomically, self._disk, self._marker_path, seal(marker))
        )

    def release(self) -> None:
        for log in self.logs.values():
            log.close("The node has stopped")
        self.io.close("The node has stopped")
        if self._lock is not None:
            self._lock.close()
            self._lock = None

    def create_folder(self, log: UnifiedLog) -> None:
        self.lower_checkpoint_now(log)  # nothing is left to do if the log has been prepared
        path, content = f"{log.path}/{METADATA_FILE}", encode_metadata(log.topic_id)
        self._disk.make_dirs(log.path)
        if not self._disk.exists(path) or self._disk.file_size(path) != len(content):
            write_from(self._disk, path, 0, [content])
        self.folders.count(log.path)

    def checkpoint_is_ahead(self, log: UnifiedLog) -> bool:
        return self._checkpoint.is_ahead_of((log.topic_id, log.partition), log.checkpoint_entry)

    async def lower_checkpoint(self, log: UnifiedLog) -> None:
        """All the logs that ask during one write share the next."""
        if self.checkpoint_is_ahead(log):
            async with self._checkpointing:
                if self.checkpoint_is_ahead(log):
                    await self._write_checkpoint_if_changed()

    def lower_checkpoint_now(self, log: UnifiedLog) -> None:
        if self.checkpoint_is_ahead(log):
            if self._loading:
                self._note_loss()
            self._write_checkpoint()

    def flushed(self, log: UnifiedLog) -> None:
        """The next periodic checkpoint will have it."""

    def went_offline(self, log: UnifiedLog) -> None:
        logger.error("%s; the partition is offline on this node", log.error)
        self._give_up_id()
        self._on_offline([log])

    def _load_log(
        self,
        name: str,
        topic: str,
        partition: int,
        config: TopicConfig,
        claimed: dict[LogKey, CheckpointEntry],
    ) -> None:
        path = f"{self.path}/{name}"
        metadata = read_file(self._disk, f"{path}/{METADATA_FILE}")
        if metadata is not None and metadata.startswith(DELETED):
            self.io.tasks.spawn(self.folders.remove_once_free(path))
            return
        topic_id = decode_metadata(metadata)
        if topic_id is None:
            self._note_unidentified(name, topic, partition)
            return
        if (topic_id, partition) in self.logs:
            twin = self.logs[topic_id, partition].path
            raise StartupError(f"{twin!r} and {path!r} hold the same partition; remove one")
        log = UnifiedLog(
            self.io, self, path, config, topic=topic, topic_id=topic_id, partition=partition
        )
        self.logs[topic_id, partition] = log
        entry = claimed.get((topic_id, partition), _EMPTY_ENTRY)
        # A folder that is loaded late may have lain unread since before the machine went down.
        log.recover(entry, same_boot=self._checkpoint.same_boot and self._loading)
        if log.error is not None:
            self._note_loss()
            logger.error("%s; the partition is offline on this node", log.error)

    def _is_short(self, key: LogKey) -> bool:
        """Whether a log that the checkpoint names is missing, or lacks committed records."""
        log = self.logs.get(key)
        return log is None or log.log_end_offset < self._checkpoint.durable[key].high_watermark

    def _note_loss(self) -> None:
        """Call before anything changes what shows the loss.

        The controller trusts a node only with the directories that it last registered. So a new id
        tells of the loss until the controller has acted on it, however often the node restarts.
        """
        if self.intact:
            logger.info("%r may have lost records, and so takes a new id", self.path)
            self._take_new_id()
            self.intact = False

    def _give_up_id(self) -> None:
        """After a fault, which the controller may not hear of before the node restarts."""
        if not self._loading:
            with suppress(OSError):
                self._disk.remove(f"{self.path}/directory-id")

    def _read_sealed(self, path: str) -> bytes | None:
        sealed = read_file(self._disk, path)
        content = unseal(sealed)
        if content is None and sealed is not None:
            logger.warning("%r is damaged, so this node counts as having lost records", path)
        return content

    def _take_new_id(self) -> None:
        self.id = self.io.ports.random.randbytes(16)
        content = seal(self.id.hex().encode() + b"\n")
        write_atomically(self._disk, f"{self.path}/directory-id", content)
        self.stamp = self._disk.file_stamp(f"{self.path}/directory-id")

    def _repair(self, name: str, topic: str, key: LogKey, config: TopicConfig) -> None:
        folder = f"{self.path}/{name}"
        path = f"{folder}/{METADATA_FILE}"
        logger.warning("%r is damaged, and is written again for the topic %r", path, topic)
        if self._disk.link_target(path) is not None:
            self._disk.remove(path)
        write_from(self._disk, path, 0, [encode_metadata(key[0])])
        self._load_log(name, topic, key[1], config, self._unmatched)
        self.folders.count(folder)

    def _note_unidentified(self, name: str, topic: str, partition: int) -> None:
        """A folder without a topic id: it is damaged, was never flushed, or is not ours."""
        disk, path = self._disk, f"{self.path}/{name}"
        names = disk.list_dir(path)
        if names in ([], [METADATA_FILE]):
            if disk.link_target(path) is None:
                disk.remove_tree(path)
            self.folders.names.discard(name.lower())
        elif any(re.fullmatch(r"[0-9]{20}\.log", name) for name in names):
            checkpoint = self._checkpoint
            if checkpoint.same_boot or any(key[1] == partition for key in checkpoint.durable):
                self._unidentified[name] = topic, partition
            else:
                self._give_up_on(name)

    def _give_up_on(self, name: str) -> None:
        path, stray = f"{self.path}/{name}", self.folders.make_stray(name)
        logger.warning("%r has no sound %s, so it is moved to %r", path, METADATA_FILE, stray)

    def _entries(self) -> dict[LogKey, CheckpointEntry]:
        # While logs are being loaded, those still to come must keep their entries.
        entries = dict(self._checkpoint.durable) if self._loading else {}
        if self._unidentified:
            entries |= self._unmatched
        for key, log in self.logs.items():
            entry = log.checkpoint_entry
            if entry != _EMPTY_ENTRY or key in entries:
                entries[key] = entry
        return entries

    def _write_checkpoint(self) -> None:
        entries = self._entries()
        self._checkpoint.write(self._checkpoint.begin(entries), entries)

    async def _in_worker(self, work: Callable[[], None]) -> None:
        with self.io.reporting_errors():
            await self.io.ports.workers.run(work)

    def _fail(self, message: str) -> None:
        self._give_up_id()
        for log in self.logs.values():
            log.close(message)
        self._on_offline(list(self.logs.values()))


def holds_logs(disk: Disk, path: str) -> bool:
    """Whether a data directory has a partition's folder."""
    return any(parse_folder_name(name) for name in disk.list_dir(path))


def was_used_elsewhere(disk: Disk, path: str, others: Iterable[str]) -> bool:
    """Whether a data directory has logs, and was last used beside none of `others`."""
    listed = (read_file(disk, f"{path}/other-directories") or b"").split()
    stored = (unseal(read_file(disk, f"{other}/directory-id")) for other in others)
    ids = {each.strip() for each in stored if each}
    return bool(listed and ids) and ids.isdisjoint(listed) and holds_logs(disk, path)


def _is_near(topic_id: bytes, other: bytes) -> bool:
    return 0 < sum(map(ne, topic_id, other)) <= _MAX_DAMAGED_ID_BYTES
